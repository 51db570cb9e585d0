//! What each format's fields become.

mod allure;
mod cucumber;
mod json_reports;
mod junit;
mod manual;
mod sdods;
mod spellings;
mod tancat;
mod trx;

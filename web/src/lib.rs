//! Pages and reports, rendered from one set of auto-escaping templates.
//!
//! A template asks the [`Api`] for what it shows, so a page, a report and a script all get the same answers.

mod api;
mod files;
mod filters;
mod functions;
mod packet;
mod pages;
mod pixels;
mod site;

pub use api::{Api, Parameters};
pub use packet::file_name;
pub use pages::{page_routes, sign_in_page};
pub use site::Site;

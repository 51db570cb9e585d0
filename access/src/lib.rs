//! Who is asking, and whether the request may pass at all.
//!
//! The [`Guard`] gives each request its [`Rights`](testlake_proto::Rights). The lake then shows it only those projects.

mod guard;
mod oidc;
mod origin;
mod pace;
mod sign_in;
mod tokens;

pub use guard::{Guard, Policy};
pub use oidc::ProviderSettings;
pub use tokens::Token;

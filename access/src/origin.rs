//! Keeping other sites' pages from using a visitor's browser against this server.

use std::net::IpAddr;

use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{Uri, header};
use testlake_proto::{Problem, ProblemKind};

pub(crate) fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

fn host(request: &Parts) -> Option<Authority> {
    request.uri.authority().cloned().or_else(|| request.headers.get(header::HOST)?.as_bytes().try_into().ok())
}

/// A site can point its own name at 127.0.0.1, and then read the answers.
pub(crate) fn check_host(request: &Parts) -> Result<(), Problem> {
    let refusal = "without authentication, this server answers only to localhost; see `testlake token create`";
    let is_local = host(request).is_some_and(|host| is_loopback(host.host()));
    is_local.then_some(()).ok_or_else(|| ProblemKind::Forbidden.because(refusal))
}

/// Programs send neither header.
pub(crate) fn check_site(request: &Parts) -> Result<(), Problem> {
    let is_own = match (request.headers.get("sec-fetch-site"), request.headers.get(header::ORIGIN)) {
        _ if request.method.is_safe() => true,
        (Some(site), _) => site == "same-origin" || site == "none",
        (None, Some(origin)) => {
            let origin = Uri::try_from(origin.as_bytes()).ok().filter(|origin| origin.scheme().is_some());
            origin.is_some_and(|origin| origin.authority().cloned() == host(request))
        }
        (None, None) => true,
    };
    is_own.then_some(()).ok_or_else(|| ProblemKind::Forbidden.because("a page of another site may not write here"))
}

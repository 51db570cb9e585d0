//! The socket that a server listens on, and when it refuses to.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::time::Duration;

use axum::Router;
use axum::response::IntoResponse;
use axum_server::accept::NoDelayAcceptor;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use axum_server::{Handle, Server};
use testlake_access::Guard;
use testlake_proto::{Problem, ProblemKind};
use tokio_util::sync::CancellationToken;
use tower_http::catch_panic::CatchPanicLayer;

use crate::operator::Requests;

const FIRST_REQUEST_WITHIN: Duration = Duration::from_secs(10);
/// Longer than proxies keep an idle connection, so that they close it first.
const NEXT_REQUEST_WITHIN: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub(crate) struct Listen {
    /// The address and port; port 0 takes a free one. Any but loopback needs authentication and TLS
    #[arg(long = "listen", env = "TESTLAKE_LISTEN", default_value = "127.0.0.1:7357", value_name = "ADDR")]
    address: String,
    /// The certificate chain, as PEM
    #[arg(long, env = "TESTLAKE_TLS_CERT", requires = "tls_key", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// Its private key, as PEM
    #[arg(long, env = "TESTLAKE_TLS_KEY", requires = "tls_cert", value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// Listen beyond loopback without TLS, since a proxy in front has it
    #[arg(long, env = "TESTLAKE_PLAIN_HTTP")]
    plain_http: bool,
}

pub(crate) struct Listener {
    socket: TcpListener,
    tls: Option<RustlsConfig>,
    guard: Guard,
    pub(crate) url: String,
}

fn refusal(address: &str, cause: impl std::fmt::Display) -> Problem {
    ProblemKind::BadInput.because(format!("cannot listen on {address}: {cause}"))
}

pub(crate) async fn resolve(address: &str) -> Result<SocketAddr, Problem> {
    let found = tokio::net::lookup_host(address).await.map_err(|cause| refusal(address, cause))?;
    found.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| refusal(address, "the name has no address"))
}

impl Listen {
    pub(crate) async fn bind(&self, guard: Guard) -> Result<Listener, Problem> {
        let (address, is_guarded) = (resolve(&self.address).await?, guard.requires_authentication().await?);
        if !address.ip().is_loopback() && !is_guarded {
            let advice = "beyond loopback it needs authentication; run `testlake token create`, or set up OIDC";
            return Err(refusal(&self.address, advice));
        } else if !address.ip().is_loopback() && self.tls_cert.is_none() && !self.plain_http {
            let advice = "beyond loopback it needs TLS; give --tls-cert and --tls-key, or --plain-http behind a proxy that has it";
            return Err(refusal(&self.address, advice));
        }
        let mut tls = None;
        if let Some((cert, key)) = self.tls_cert.as_ref().zip(self.tls_key.as_ref()) {
            let unusable = |cause| format!("cannot use {} and {} for TLS: {cause}", cert.display(), key.display());
            tls = Some(
                RustlsConfig::from_pem_file(cert, key)
                    .await
                    .map_err(|cause| ProblemKind::BadInput.because(unusable(cause)))?,
            );
        }
        let bound = async {
            let socket = tokio::net::TcpListener::bind(address).await?.into_std()?;
            let url = format!("{}://{}", if tls.is_some() { "https" } else { "http" }, socket.local_addr()?);
            Ok(Listener { socket, tls, guard, url })
        };
        bound.await.map_err(|cause: io::Error| {
            refusal(&self.address, format!("{cause}; choose another address with --listen"))
        })
    }
}

impl Listener {
    /// After `stop`, requests under way have `patience` to finish.
    pub(crate) async fn serve(
        self,
        routes: Router,
        has_pages: bool,
        requests: Requests,
        stop: CancellationToken,
        patience: Duration,
    ) -> Result<(), Problem> {
        let routes = routes
            .fallback(async || ProblemKind::NotFound.because("there is no such route in this server's roles"))
            .method_not_allowed_fallback(async || {
                ProblemKind::WrongMethod.because("this route takes another method; see the Allow header")
            })
            .layer(CatchPanicLayer::custom(|_| {
                ProblemKind::Internal.because("the request failed; the server's log says where").into_response()
            }));
        let service =
            requests.count(self.guard.protect(routes, has_pages)?).into_make_service_with_connect_info::<SocketAddr>();
        let (failed, handle) = (|cause| ProblemKind::Internal.because(cause), Handle::new());
        let socket = tokio::net::TcpListener::from_std(self.socket).map_err(failed)?;
        let mut server = Server::<SocketAddr>::from_listener(socket)
            .handle(handle.clone())
            .first_request_timeout(FIRST_REQUEST_WITHIN);
        server.http_builder().http1().header_read_timeout(NEXT_REQUEST_WITHIN);
        tokio::spawn(async move {
            stop.cancelled().await;
            handle.graceful_shutdown(Some(patience));
        });
        println!("listening on {}", self.url);
        match self.tls {
            Some(tls) => server.acceptor(RustlsAcceptor::new(tls).acceptor(NoDelayAcceptor)).serve(service).await,
            None => server.acceptor(NoDelayAcceptor).serve(service).await,
        }
        .map_err(failed)
    }
}

//! The answers that pages and reports are made from.

use std::sync::Arc;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::http::Request;
use testlake_ingest::GatewayClient;
use testlake_proto::{Problem, ProblemKind, Rights};
use testlake_query::{Queries, query_routes};
use testlake_web::{Api, Site};
use tokio::runtime::Handle;
use tower_service::Service;

use crate::place::Place;

/// The routes of this process, without a socket.
struct Local(Router, Handle, Rights);

struct Remote(GatewayClient, Handle);

impl Api for Local {
    fn get(&self, address: &str) -> Result<Bytes, Problem> {
        let request = Request::get(address)
            .extension(self.2.clone())
            .body(Body::empty())
            .map_err(|cause| ProblemKind::BadInput.because(cause))?;
        self.1.block_on(async {
            let Ok(response) = self.0.clone().call(request).await;
            let status = response.status();
            let body = axum::body::to_bytes(response.into_body(), usize::MAX)
                .await
                .map_err(|cause| ProblemKind::Internal.because(cause))?;
            if status.is_success() { Ok(body) } else { Err(Problem::from_response(status, &body, "the query service")) }
        })
    }
}

impl Api for Remote {
    fn get(&self, address: &str) -> Result<Bytes, Problem> {
        self.1.block_on(async {
            self.0.send_patiently(self.0.get(address)).await?.bytes().await.map_err(|cause| self.0.unavailable(cause))
        })
    }
}

pub(crate) fn local_site(queries: Queries) -> impl Fn(Rights) -> Site {
    let routes = query_routes(queries);
    move |rights| {
        let viewer = rights.holder.clone();
        Site::new(Arc::new(Local(routes.clone(), Handle::current(), rights)), viewer)
    }
}

pub(crate) async fn site(place: &Place) -> Result<Site, Problem> {
    Ok(match place.client()? {
        Some(server) => Site::new(Arc::new(Remote(server, Handle::current())), None),
        None => local_site(Queries::new(place.open_lake().await?)?)(Rights::ALL),
    })
}

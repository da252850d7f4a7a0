//! Serves the API `agents.tenantflow.dev`, by which the command asks the agents.
//!
//! It is an aggregated API: the API server authenticates the caller and passes the request on. `caller`
//! finds out who that is and what they may read, `answers` gathers the agents' answers, and the leader
//! keeps the APIService through `registration`.

mod answers;
mod caller;
mod registration;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri, header::CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use kube::Client;
use serde_json::json;
use tenantflow_report::api::{GROUP, Query, ROOT, VERSION, read_parameter};
use tokio::sync::watch;

use super::agents::Agents;
use super::rollout::Nodes;
use crate::cached::Cached;
use crate::certificate::Certificate;
use crate::http::{self, ClientCertificate};
use caller::FrontProxy;
pub use registration::register;

/// The most queries that one user may have open. Each can hold a connection to every node.
const QUERIES_PER_USER: usize = 16;

pub struct Api {
    client: Client,
    certificate: Certificate,
    agents: Arc<Agents>,
    nodes: watch::Receiver<Nodes>,
    front_proxy: Cached<Arc<FrontProxy>>,
    /// Each open query holds a copy of its user's entry.
    open: Mutex<HashMap<String, Arc<()>>>,
}

/// A refusal, in the form in which kubectl shows its message.
struct Status(StatusCode, String);

impl Status {
    fn unavailable(message: impl Into<String>) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, message.into())
    }
}

impl IntoResponse for Status {
    fn into_response(self) -> Response {
        let Self(code, message) = self;
        let reason = code.canonical_reason().unwrap_or_default().replace(' ', "");
        let status = json!({
            "apiVersion": "v1", "kind": "Status", "status": "Failure",
            "code": code.as_u16(), "reason": reason, "message": message,
        });
        (code, as_json(status.to_string().into())).into_response()
    }
}

fn as_json(body: Body) -> Response {
    ([(CONTENT_TYPE, "application/json")], body).into_response()
}

impl Api {
    pub fn new(
        client: Client,
        certificate: Certificate,
        agents: Arc<Agents>,
        nodes: watch::Receiver<Nodes>,
    ) -> Self {
        Self {
            client,
            certificate,
            agents,
            nodes,
            front_proxy: Cached::default(),
            open: Mutex::default(),
        }
    }

    pub async fn serve(self: Arc<Self>, port: u16) {
        let acceptor = || {
            let api = self.clone();
            async move { Some(api.front_proxy().await?.acceptor.clone()) }
        };
        let routes = Router::new()
            .route(ROOT, get(discovery))
            .route(&format!("{ROOT}/{{resource}}"), get(query))
            .with_state(self.clone());
        http::serve_tls(http::bind_patiently(port).await, acceptor, routes).await;
    }

    async fn front_proxy(&self) -> Option<Arc<FrontProxy>> {
        let fetch = async { Ok(FrontProxy::read(&self.client, &self.certificate).await?.into()) };
        self.front_proxy.get("how the API server shows itself", fetch).await
    }

    /// Counts a query as open for as long as the result lives.
    fn admit(&self, user: &str) -> Result<Arc<()>, Status> {
        let mut open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        open.retain(|_, entry| Arc::strong_count(entry) > 1);
        let entry = open.entry(user.to_owned()).or_default();
        if Arc::strong_count(entry) > QUERIES_PER_USER {
            let message = format!("{user} has {QUERIES_PER_USER} queries open already");
            return Err(Status(StatusCode::TOO_MANY_REQUESTS, message));
        }
        Ok(entry.clone())
    }
}

/// It lists no resource, because tools that list everything in a cluster would find no objects here.
async fn discovery() -> Response {
    let list = json!({
        "apiVersion": "v1", "kind": "APIResourceList", "groupVersion": format!("{GROUP}/{VERSION}"), "resources": [],
    });
    as_json(list.to_string().into())
}

async fn query(
    State(api): State<Arc<Api>>,
    Extension(certificate): Extension<ClientCertificate>,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response, Status> {
    let caller =
        api.front_proxy().await.and_then(|proxy| proxy.caller(&certificate, &headers, &api.client));
    let caller = caller
        .ok_or_else(|| Status(StatusCode::UNAUTHORIZED, "only the API server may ask".into()))?;
    let query = read_parameter(uri.query().unwrap_or_default(), "query");
    let query: Query = query.map_err(|cause| {
        Status(
            StatusCode::BAD_REQUEST,
            format!("{cause}; use the `tenantflow` command of the controller's version"),
        )
    })?;
    // The API server has checked the caller's right to the resource in the path.
    if uri.path() != format!("{ROOT}/{}", query.resource()) {
        return Err(Status(
            StatusCode::BAD_REQUEST,
            format!("that query is for {}", query.resource()),
        ));
    }
    let open = api.admit(caller.name())?;
    if !api.agents.state.read().await.is_whole {
        return Err(Status::unavailable("the controller is still listing the cluster"));
    }
    api.answer(query, caller, open).await.map(as_json)
}

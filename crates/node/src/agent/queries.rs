//! Answers the controller's queries, and serves the metrics to other hosts.
//!
//! Only a client with the agents' certificate gets this far. The controller has checked its caller's
//! rights, and says which namespaces that caller may read. The event loop only hands out copies of its
//! state, and the work on them runs on another thread.

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, Uri};
use axum::routing::get;
use kube::{Api, Client};
use serde_json::json;
use tenantflow::backend::Bridge;
use tenantflow_report::api::{Explained, Filter, Query, ROOT, read_parameter};
use tenantflow_report::counters::Counter;
use tenantflow_report::explain::Question;
use tenantflow_report::{Readable, Rule};
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{Mutex, oneshot, watch};
use tokio::task::spawn_blocking;

use super::denials::DenialLog;
use super::event_loop::EventLoop;
use super::health::Health;
use super::input::{ENDING, Inbox, Input, inspect};
use super::settings::Settings;
use crate::agent_api::{IN_FORCE_PATH, InForce, SECRET};
use crate::cached::Cached;
use crate::certificate::Certificate;
use crate::http;

pub struct Queries {
    pub settings: Settings,
    pub inbox: Inbox,
    pub bridge: Bridge,
    pub denials: Arc<DenialLog>,
    pub in_force: watch::Receiver<InForce>,
    /// Held while a tenant's query runs, and for as long again.
    pub tenants_turn: Arc<Mutex<()>>,
}

type Shared = State<Arc<Queries>>;

impl Queries {
    pub async fn serve(self, client: Client, health: Arc<Health>) {
        let secrets = Api::namespaced(client, &self.settings.namespace);
        let cached = Arc::new(Cached::default());
        let acceptor = || {
            let (secrets, cached) = (secrets.clone(), cached.clone());
            let fetch = async move {
                let certificate = Certificate::of(secrets.get(SECRET).await?)?;
                certificate.acceptor(Some(&certificate.pem.0))
            };
            async move { cached.get("the agents' certificate", fetch).await }
        };
        let listener = http::bind_patiently(self.settings.api_port).await;
        let routes = Router::new()
            .route(&format!("{ROOT}/{{resource}}"), get(answer))
            .route(IN_FORCE_PATH, get(in_force))
            .with_state(Arc::new(self));
        http::serve_tls(listener, acceptor, routes.merge(health.routes())).await;
    }

    async fn counters(&self, namespace: Option<String>) -> Result<Vec<Counter>, String> {
        let read = self.bridge.counters().await.map_err(|error| error.to_string())?;
        let shares =
            namespace.as_ref().map(|namespace| self.denials.counts().of_platform(namespace));
        let named = inspect(&self.inbox, move |state| {
            let all = read.iter().map(|counter| Counter::new(counter, state.compiler()));
            let is_wanted = |counter: &Counter| {
                namespace.is_none()
                    || counter.policy().is_some_and(|policy| policy.namespace == namespace)
            };
            // A rule may have moved in its policy, or have gone, since its last packet.
            let shares = shares.into_iter().flatten().filter_map(|(cookie, share)| {
                Some(Counter { rule: Some(Rule::from(&state.compiler().rule(cookie)?)), ..share })
            });
            all.filter(is_wanted).chain(shares).collect()
        });
        named.await
    }

    fn denials(&self, namespace: Option<String>) -> Body {
        let mut denials = self.denials.lines.subscribe();
        http::lines(async move |lines| {
            loop {
                match denials.recv().await {
                    Ok(denial) if namespace.is_none() || denial.namespace == namespace => {
                        let _ = lines.send(json!(*denial).to_string()).await;
                    }
                    // The log is a sample, and a slow reader gets less of it.
                    Ok(_) | Err(RecvError::Lagged(_)) => {}
                    Err(RecvError::Closed) => return,
                }
            }
        })
    }

    async fn explain(&self, question: Question, readable: Readable) -> Result<Explained, String> {
        let snapshot = inspect(&self.inbox, EventLoop::snapshot).await??;
        let explained = spawn_blocking(move || {
            let (node, stale) = (snapshot.node.clone(), snapshot.stale.clone());
            let mut manifests = snapshot.into_manifests();
            readable.forget_answers(&mut manifests.cluster);
            let outcome = question.answer(&manifests, &readable);
            let outcome = outcome.map_err(|errors| errors.into_iter().map(Into::into).collect());
            Explained { node, stale, outcome }
        });
        explained.await.map_err(|error| error.to_string())
    }

    async fn snapshot(&self) -> Result<String, String> {
        let (reply, answer) = oneshot::channel();
        let _ = self.inbox.send(Input::Dump(reply)).await;
        let dump = answer.await.map_err(|_| ENDING)??;
        let text = spawn_blocking(move || dump.into_json()).await;
        text.map_err(|error| error.to_string())?.map_err(|error| error.to_string())
    }

    async fn answer(&self, query: Query, readable: Readable) -> Result<Body, String> {
        Ok(match query {
            Query::Counters(Filter { namespace, .. }) => {
                json!(self.counters(namespace).await?).to_string().into()
            }
            Query::Denials(_) if self.settings.log_denials == 0 => {
                return Err("it runs with --log-denials 0".into());
            }
            Query::Denials(Filter { namespace, .. }) => self.denials(namespace),
            Query::Explanation(question) => {
                json!(self.explain(question, readable).await?).to_string().into()
            }
            Query::Snapshot { .. } => self.snapshot().await?.into(),
            Query::Rollout { .. } | Query::Nodes => {
                return Err("only the controller answers that".into());
            }
        })
    }
}

async fn answer(State(queries): Shared, uri: Uri) -> Result<Body, (StatusCode, String)> {
    let parameters = uri.query().unwrap_or_default();
    let bad = |cause| (StatusCode::BAD_REQUEST, cause);
    let query: Query = read_parameter(parameters, "query").map_err(bad)?;
    let readable: Readable = read_parameter(parameters, "readable").map_err(bad)?;
    let turn = match readable {
        Readable::All => None,
        Readable::Only(_) => Some(queries.tenants_turn.clone().lock_owned().await),
    };
    // A caller that hangs up must not end its turn early, so the work has a task of its own.
    let (reply, outcome) = oneshot::channel();
    tokio::spawn(async move {
        let start = Instant::now();
        let _ = reply.send(queries.answer(query, readable).await);
        tokio::time::sleep(start.elapsed()).await;
        drop(turn);
    });
    let outcome = outcome.await.unwrap_or_else(|_| Err(ENDING.to_owned()));
    outcome.map_err(|reason| (StatusCode::SERVICE_UNAVAILABLE, reason))
}

async fn in_force(queries: Shared) -> Body {
    let mut in_force = queries.in_force.clone();
    in_force.mark_changed();
    http::lines(async move |lines| {
        while in_force.changed().await.is_ok() {
            let line = json!(*in_force.borrow_and_update()).to_string();
            let _ = lines.send(line).await;
        }
    })
}

//! The validating webhook, which tells a pod's author at once what the compiler would refuse.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::{Request, Response, StatusCode};
use kube::api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::{Api, Client};
use serde::Deserialize;
use serde_json::{Value, json};
use tenantflow::model::provider::{self, NETWORKS_ANNOTATION};
use tenantflow::model::{NAME_LABEL, Pod};
use tokio::net::TcpListener;
use tokio::sync::RwLock;
use tokio_rustls::TlsAcceptor;

use super::NAME;
use super::certificate::Certificate;
use super::settings::Settings;
use super::state::State;
use crate::http::{self, TEXT};

const CONFIGURATION: &str = "tenantflow-attachments";
const PATH: &str = "/validate";
/// An update has two objects, each of 3 MB at most.
const LARGEST_REVIEW: usize = 8 << 20;
const PATIENCE: Duration = Duration::from_secs(10);

/// How the API server reaches the webhook.
pub struct Registration(Value);

impl Registration {
    pub fn new(settings: &Settings, certificate: &Certificate) -> Self {
        let mut config = match &settings.webhook_url {
            Some(url) => json!({"url": url.to_string()}),
            None => {
                json!({"service": {"namespace": settings.namespace, "name": NAME, "path": PATH}})
            }
        };
        config["caBundle"] = json!(certificate.pem);
        Self(config)
    }

    /// Has the API server ask only about pods of these namespaces that have a new annotation. So a
    /// webhook that is dead blocks no others.
    pub async fn scope(&self, client: &Client, namespaces: &BTreeSet<String>) -> kube::Result<()> {
        let kind = GroupVersionKind::gvk(
            "admissionregistration.k8s.io",
            "v1",
            "ValidatingWebhookConfiguration",
        );
        let api = Api::<DynamicObject>::all_with(client.clone(), &ApiResource::from_gvk(&kind));
        if namespaces.is_empty() {
            return match api.delete(CONFIGURATION, &DeleteParams::default()).await {
                Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
                outcome => outcome.map(drop),
            };
        }
        let [new, old] = ["object", "oldObject"]
            .map(|it| format!("{it}.metadata.?annotations[?'{NETWORKS_ANNOTATION}'].orValue('')"));
        let configuration = json!({
            "apiVersion": kind.api_version(), "kind": kind.kind, "metadata": {"name": CONFIGURATION},
            "webhooks": [{
                "name": "attachments.tenantflow.dev",
                "clientConfig": self.0,
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "failurePolicy": "Fail",
                "timeoutSeconds": 5,
                "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE", "UPDATE"]}],
                "namespaceSelector": {"matchExpressions": [{"key": NAME_LABEL, "operator": "In", "values": namespaces}]},
                "matchConditions": [{"name": "asks", "expression": format!("{new} != '' && (oldObject == null || {new} != {old})")}],
            }],
        });
        api.patch(CONFIGURATION, &PatchParams::apply(NAME).force(), &Patch::Apply(configuration))
            .await
            .map(drop)
    }
}

pub async fn serve(listener: TcpListener, tls: TlsAcceptor, state: Arc<RwLock<State>>) {
    loop {
        let (stream, tls, state) = (http::accept(&listener).await, tls.clone(), state.clone());
        tokio::spawn(async move {
            let Ok(Ok(stream)) = tokio::time::timeout(PATIENCE, tls.accept(stream)).await else {
                return;
            };
            let service = hyper::service::service_fn(|request| async {
                Ok::<_, Infallible>(answer(request, &state).await)
            });
            http::converse(stream, service).await;
        });
    }
}

async fn answer(request: Request<Incoming>, state: &RwLock<State>) -> Response<Full<Bytes>> {
    let (head, body) = request.into_parts();
    let body = tokio::time::timeout(PATIENCE, Limited::new(body, LARGEST_REVIEW).collect()).await;
    let (body, state) =
        (body.ok().and_then(Result::ok).map(|it| it.to_bytes()), state.read().await);
    // What it last knew will do, as the agents refuse by themselves.
    match (
        head.uri.path(),
        state.watched.currency().or_else(|it| state.is_whole.then_some(()).ok_or(it)),
    ) {
        ("/healthz", _) | ("/readyz", Ok(())) => {
            http::page(StatusCode::OK, TEXT, "ok\n".to_owned())
        }
        (_, Err(reason)) => http::page(StatusCode::SERVICE_UNAVAILABLE, TEXT, reason + "\n"),
        _ => match body
            .context("the body is too long or too slow")
            .and_then(|it| review(&it, &state))
        {
            Ok(review) => http::page(StatusCode::OK, "application/json", review.to_string()),
            Err(error) => http::page(
                StatusCode::BAD_REQUEST,
                TEXT,
                format!("expected an AdmissionReview: {error:#}\n"),
            ),
        },
    }
}

fn review(body: &[u8], state: &State) -> Result<Value> {
    #[derive(Deserialize)]
    struct Review {
        request: Asked,
    }
    #[derive(Deserialize)]
    struct Asked {
        uid: String,
        namespace: String,
        object: Manifest,
    }
    #[derive(Deserialize)]
    struct Manifest {
        metadata: Annotated,
    }
    #[derive(Deserialize)]
    struct Annotated {
        #[serde(default)]
        annotations: std::collections::HashMap<String, Box<str>>,
    }
    let Asked { uid, namespace, mut object } = serde_json::from_slice::<Review>(body)?.request;
    let mut pod = Pod::new(namespace, "");
    pod.networks = object.metadata.annotations.remove(NETWORKS_ANNOTATION);
    let refusals =
        Vec::from_iter(provider::refusals(&state.cluster, &pod).into_iter().map(|mut refusal| {
            refusal.object = None;
            refusal.to_string()
        }));
    let mut response = json!({"uid": uid, "allowed": refusals.is_empty()});
    if !refusals.is_empty() {
        response["status"] = json!({"code": 403, "message": refusals.join("; ")});
    }
    Ok(
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}),
    )
}

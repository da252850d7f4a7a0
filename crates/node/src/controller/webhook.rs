//! Serves the validating webhooks. One tells a pod's author at once that an attachment would be refused, and `admission`
//! has the one for policy.
//!
//! The first is a convenience, not a guard: the agents refuse the same attachments by themselves. So it answers
//! from what it last knew, even while its watches are broken.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::body::{Body, to_bytes};
use axum::http::{StatusCode, header::CONTENT_TYPE};
use axum::response::IntoResponse;
use axum::{Extension, Router, extract, routing::any};
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use kube::api::{DeleteParams, ObjectMeta, Patch, PatchParams};
use kube::core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview};
use kube::{Api, Client, ResourceExt};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};
use tenantflow::model::provider::{self, NETWORKS_ANNOTATION};
use tenantflow::model::{Cluster, NAME_LABEL, Pod};
use tokio::sync::RwLock;

use super::admission::{self, Admitted};
use super::settings::{NAME, Settings};
use super::state::State;
use crate::certificate::Certificate;
use crate::http::PATIENCE;
use tenantflow::kube::{Health, tolerate};

const CONFIGURATION: &str = "tenantflow-attachments";
const PATH: &str = "/validate";
/// An update has two objects, each of 3 MB at most.
const LARGEST_REVIEW: usize = 8 << 20;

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

    /// Has the API server ask about all policy, but only about the pods of these namespaces that have
    /// a new annotation. So a webhook that is dead blocks no others.
    pub async fn scope(&self, client: &Client, namespaces: &BTreeSet<String>) -> kube::Result<()> {
        let api = Api::<ValidatingWebhookConfiguration>::all(client.clone());
        self.apply(&api, admission::CONFIGURATION, admission::webhook()).await?;
        if namespaces.is_empty() {
            return tolerate(404, api.delete(CONFIGURATION, &DeleteParams::default()).await)
                .map(drop);
        }
        let [new, old] = ["object", "oldObject"].map(|pod| {
            format!("{pod}.metadata.?annotations[?'{NETWORKS_ANNOTATION}'].orValue('')")
        });
        let webhook = json!({
            "name": "attachments.tenantflow.dev",
            "sideEffects": "None",
            "failurePolicy": "Fail",
            "timeoutSeconds": 5,
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE", "UPDATE"]}],
            "namespaceSelector": {"matchExpressions": [{"key": NAME_LABEL, "operator": "In", "values": namespaces}]},
            "matchConditions": [{"name": "asks", "expression": format!("{new} != '' && (oldObject == null || {new} != {old})")}],
        });
        self.apply(&api, CONFIGURATION, webhook).await
    }

    async fn apply(
        &self,
        api: &Api<ValidatingWebhookConfiguration>,
        name: &str,
        mut webhook: Value,
    ) -> kube::Result<()> {
        webhook["clientConfig"] = self.0.clone();
        webhook["admissionReviewVersions"] = json!(["v1"]);
        let configuration = json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": name}, "webhooks": [webhook],
        });
        let parameters = PatchParams::apply(NAME).force();
        api.patch(name, &parameters, &Patch::Apply(configuration)).await.map(drop)
    }
}

type Shared = extract::State<Arc<RwLock<State>>>;

/// Any path but those of the health checks takes a review, as `--webhook-url` may name any.
pub fn routes(state: Arc<RwLock<State>>) -> Router {
    let ready = async |state: Shared| Health::page(readiness(&*state.read().await));
    let routes = Router::new().route("/healthz", any("ok\n")).route("/readyz", any(ready));
    routes.fallback(validate).layer(Extension(Arc::new(Admitted::default()))).with_state(state)
}

fn readiness(state: &State) -> Result<(), String> {
    if state.is_whole { Ok(()) } else { state.current.clone() }
}

async fn validate(
    state: Shared,
    admitted: Extension<Arc<Admitted>>,
    body: Body,
) -> Result<impl IntoResponse, (StatusCode, String)> {
    let body = tokio::time::timeout(PATIENCE, to_bytes(body, LARGEST_REVIEW)).await;
    let body = body.ok().and_then(Result::ok).context("the body is too long or too slow");
    Health::page(readiness(&*state.read().await))?;
    let answer = async { review(&body?, &state, &admitted).await }.await.map_err(|error| {
        (StatusCode::BAD_REQUEST, format!("expected an AdmissionReview: {error:#}\n"))
    })?;
    Ok(([(CONTENT_TYPE, "application/json")], answer))
}

/// A pod of which only the annotations are parsed. Its `managedFields` may nest deeper than a parser goes.
#[derive(Deserialize, kube::Resource)]
#[resource(inherit = k8s_openapi::api::core::v1::Pod)]
struct AnnotatedPod {
    #[serde(deserialize_with = "annotations")]
    metadata: ObjectMeta,
}

fn annotations<'de, D: Deserializer<'de>>(metadata: D) -> Result<ObjectMeta, D::Error> {
    #[derive(Deserialize)]
    struct Metadata {
        annotations: Option<std::collections::BTreeMap<String, String>>,
    }
    let Metadata { annotations } = Metadata::deserialize(metadata)?;
    Ok(ObjectMeta { annotations, ..ObjectMeta::default() })
}

async fn review(body: &[u8], state: &RwLock<State>, admitted: &Admitted) -> Result<String> {
    #[derive(Deserialize)]
    struct OfPolicy<'a> {
        #[serde(borrow)]
        request: admission::Request<'a>,
    }
    let review: AdmissionReview<AnnotatedPod> = serde_json::from_slice(body)?;
    let request: AdmissionRequest<_> = review.try_into()?;
    let mut response = AdmissionResponse::from(&request);
    let [refusals, warnings] = match request.kind.group.is_empty() {
        true => [attachment_refusals(request, &state.read().await.cluster)?, Vec::new()],
        false => admitted.review(&serde_json::from_slice::<OfPolicy>(body)?.request, state).await,
    };
    response.warnings = Some(warnings).filter(|all| !all.is_empty());
    if !refusals.is_empty() {
        response = response.deny(refusals.join("; "));
        response.result.code = StatusCode::FORBIDDEN.as_u16();
    }
    Ok(serde_json::to_string(&response.into_review())?)
}

fn attachment_refusals(
    request: AdmissionRequest<AnnotatedPod>,
    cluster: &Cluster,
) -> Result<Vec<String>> {
    let mut pod = Pod::new(request.namespace.context("it has no namespace")?, "");
    let object = request.object.context("it has no object")?;
    pod.networks = object.annotations().get(NETWORKS_ANNOTATION).map(|text| text.as_str().into());
    let refusals = provider::refusals(cluster, &pod).into_iter().map(|mut refusal| {
        refusal.object = None;
        refusal.to_string()
    });
    Ok(refusals.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_pod_is_judged_by_its_annotation_however_deep_its_other_fields_nest() {
        let (state, admitted) = (RwLock::new(State::new("")), Admitted::default());
        let deep = r#"{"f:a":"#.repeat(150) + "{}" + &"}".repeat(150);
        for (networks, code) in [("", Value::Null), ("[{", json!(403))] {
            let metadata = json!({
                "annotations": {NETWORKS_ANNOTATION: networks}, "managedFields": [{"fieldsV1": "DEEP"}],
            });
            let request = json!({
                "uid": "7", "namespace": "shop", "operation": "CREATE", "userInfo": {},
                "kind": {"group": "", "version": "v1", "kind": "Pod"},
                "resource": {"group": "", "version": "v1", "resource": "pods"},
                "object": {"metadata": metadata},
            });
            let body = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request});
            let body = body.to_string().replace(r#""DEEP""#, &deep);
            let answer = review(body.as_bytes(), &state, &admitted).await.unwrap();
            let response = &serde_json::from_str::<Value>(&answer).unwrap()["response"];
            assert_eq!(response["uid"], "7");
            assert_eq!(response["allowed"], code.is_null());
            assert_eq!(response["status"]["code"], code);
        }
        assert!(review(b"{}", &state, &admitted).await.is_err());
    }
}

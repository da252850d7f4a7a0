//! Finds out who is asking, and what they may read.
//!
//! The API server names the caller in headers, which count only on a connection with its own client
//! certificate. Whoever may list a namespace's pods and NetworkPolicies may read what the agents know of it.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result};
use axum::http::{HeaderMap, StatusCode};
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::PostParams;
use kube::{Api, Client};
use percent_encoding::percent_decode_str;
use tenantflow_report::Readable;
use tenantflow_report::api::GROUP;
use tokio_rustls::TlsAcceptor;

use super::Status;
use crate::certificate::Certificate;
use crate::http::ClientCertificate;

const CONFIG_MAP: &str = "extension-apiserver-authentication";

/// How the API server shows itself and its caller to an aggregated API.
pub struct FrontProxy {
    /// It takes only certificates from the authority that signs the API server's.
    pub acceptor: TlsAcceptor,
    /// The common names that such a certificate may have. If there are none, any will do.
    names: Vec<String>,
    user_headers: Vec<String>,
    uid_headers: Vec<String>,
    group_headers: Vec<String>,
    extra_prefixes: Vec<String>,
}

impl FrontProxy {
    pub async fn read(client: &Client, own: &Certificate) -> Result<Self> {
        let config_maps = Api::<ConfigMap>::namespaced(client.clone(), "kube-system");
        let data = config_maps.get(CONFIG_MAP).await?.data.unwrap_or_default();
        let authorities = data.get("requestheader-client-ca-file");
        let authorities =
            authorities.context("the API server has no --requestheader-client-ca-file")?;
        let list = |key: &str| -> Result<Vec<String>> {
            let text = data.get(&format!("requestheader-{key}")).map_or("null", String::as_str);
            Ok(serde_json::from_str::<Option<_>>(text)?.unwrap_or_default())
        };
        Ok(Self {
            acceptor: own.acceptor(Some(authorities.as_bytes()))?,
            names: list("allowed-names")?,
            user_headers: list("username-headers")?,
            uid_headers: list("uid-headers")?,
            group_headers: list("group-headers")?,
            extra_prefixes: list("extra-headers-prefix")?,
        })
    }

    /// `None` unless the request comes from the API server, and names a user.
    pub fn caller(
        &self,
        certificate: &ClientCertificate,
        headers: &HeaderMap,
        client: &Client,
    ) -> Option<Caller> {
        let (_, certificate) = x509_parser::parse_x509_certificate(certificate.0.as_ref()?).ok()?;
        let name =
            certificate.subject().iter_common_name().last().and_then(|name| name.as_str().ok());
        if !self.names.is_empty() && !self.names.iter().any(|allowed| Some(&**allowed) == name) {
            return None;
        }
        let text =
            |value: &axum::http::HeaderValue| String::from_utf8(value.as_bytes().to_vec()).ok();
        let values = |names: &[String]| {
            Vec::from_iter(
                names.iter().flat_map(|name| headers.get_all(name.as_str())).filter_map(text),
            )
        };
        let mut extra = BTreeMap::<_, Vec<_>>::new();
        for (name, value) in headers {
            let mut keys = self
                .extra_prefixes
                .iter()
                .filter_map(|prefix| name.as_str().strip_prefix(&prefix.to_lowercase()));
            if let Some(key) = keys.next() {
                extra
                    .entry(percent_decode_str(key).decode_utf8_lossy().into_owned())
                    .or_default()
                    .extend(text(value));
            }
        }
        let subject = SubjectAccessReviewSpec {
            user: Some(values(&self.user_headers).into_iter().next()?),
            uid: values(&self.uid_headers).into_iter().next(),
            groups: Some(values(&self.group_headers)),
            extra: Some(extra),
            ..SubjectAccessReviewSpec::default()
        };
        Some(Caller { reviews: Api::all(client.clone()), subject, known: HashMap::new() })
    }
}

pub struct Caller {
    reviews: Api<SubjectAccessReview>,
    subject: SubjectAccessReviewSpec,
    /// The answers so far, by namespace. They last for one query.
    known: HashMap<Option<String>, bool>,
}

impl Caller {
    pub fn name(&self) -> &str {
        self.subject.user.as_deref().unwrap_or_default()
    }

    async fn may_list(
        &self,
        group: &str,
        resource: &str,
        namespace: Option<&str>,
    ) -> Result<bool, Status> {
        let attributes = ResourceAttributes {
            verb: Some("list".to_owned()),
            group: Some(group.to_owned()),
            resource: Some(resource.to_owned()),
            namespace: namespace.map(str::to_owned),
            ..ResourceAttributes::default()
        };
        let spec = SubjectAccessReviewSpec {
            resource_attributes: Some(attributes),
            ..self.subject.clone()
        };
        let review = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
        let review = self.reviews.create(&PostParams::default(), &review).await;
        let review = review
            .map_err(|error| Status::unavailable(format!("cannot check your rights: {error}")))?;
        Ok(review.status.is_some_and(|status| status.allowed))
    }

    /// `None` stands for all namespaces.
    pub async fn may_read(&mut self, namespace: Option<&str>) -> Result<bool, Status> {
        let key = namespace.map(str::to_owned);
        if let Some(&known) = self.known.get(&key) {
            return Ok(known);
        }
        let may = self.may_list("", "pods", namespace).await?
            && self.may_list("networking.k8s.io", "networkpolicies", namespace).await?;
        self.known.insert(key, may);
        Ok(may)
    }

    /// Those of `namespaces` that the caller may read, or all there are.
    pub async fn readable(
        &mut self,
        namespaces: impl IntoIterator<Item = String>,
    ) -> Result<Readable, Status> {
        if self.may_read(None).await? {
            return Ok(Readable::All);
        }
        let mut readable = Vec::new();
        for namespace in namespaces {
            if self.may_read(Some(&namespace)).await? {
                readable.push(namespace);
            }
        }
        Ok(Readable::Only(readable.into_iter().collect()))
    }

    /// Refuses a caller who may not read `namespace`.
    pub async fn require(&mut self, namespace: Option<&str>) -> Result<Readable, Status> {
        let readable = self.readable(namespace.map(str::to_owned)).await?;
        match namespace {
            _ if readable == Readable::All => Ok(readable),
            Some(name) if readable.has(name) => Ok(readable),
            Some(name) => {
                Err(self.forbid(&format!("pods and networkpolicies in the namespace {name:?}")))
            }
            None => {
                Err(self.forbid("pods and networkpolicies in all namespaces; name yours with -n"))
            }
        }
    }

    /// A snapshot has all objects of the cluster, so it takes a right of its own.
    pub async fn require_snapshots(&self) -> Result<(), Status> {
        match self.may_list(GROUP, "snapshots", None).await? {
            true => Ok(()),
            false => Err(self.forbid(&format!("snapshots.{GROUP}"))),
        }
    }

    fn forbid(&self, what: &str) -> Status {
        Status(StatusCode::FORBIDDEN, format!("user {:?} may not list {what}", self.name()))
    }
}

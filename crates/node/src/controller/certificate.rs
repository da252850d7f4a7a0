//! The webhook's self-signed certificate.
//!
//! All replicas read it from one Secret, so the API server trusts whichever of them answers.

use std::sync::Arc;

use anyhow::{Context, Result};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::PostParams;
use kube::{Api, Client};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};

use super::settings::{NAME, Settings};
use crate::api::tolerate;

pub struct Certificate {
    pub pem: ByteString,
    key: ByteString,
}

/// Returns the Secret's certificate, after making a new one if that is for another host.
pub async fn obtain(client: &Client, settings: &Settings) -> Result<Certificate> {
    let api = Api::<Secret>::namespaced(client.clone(), &settings.namespace);
    let host = ByteString(settings.host().into());
    loop {
        let mut secret = api.get_opt(NAME).await?.unwrap_or_default();
        let mut data = secret.data.take().unwrap_or_default();
        if data.get("host") == Some(&host) {
            let mut take =
                |key| data.remove(key).with_context(|| format!("the Secret {NAME} lacks {key}"));
            return Ok(Certificate { pem: take("tls.crt")?, key: take("tls.key")? });
        }
        let made = rcgen::generate_simple_self_signed([settings.host()])?;
        let entries = [
            ("host", settings.host()),
            ("tls.crt", made.cert.pem()),
            ("tls.key", made.signing_key.serialize_pem()),
        ];
        let entries = entries.map(|(key, text)| (key.to_owned(), ByteString(text.into())));
        secret.data = Some(entries.into());
        let written = match secret.metadata.name.replace(NAME.to_owned()) {
            Some(_) => api.replace(NAME, &PostParams::default(), &secret).await,
            None => api.create(&PostParams::default(), &secret).await,
        };
        // After a conflict, another replica was first, and the next round reads what it wrote.
        tolerate(409, written)?;
    }
}

impl Certificate {
    pub fn acceptor(&self) -> Result<TlsAcceptor> {
        let chain = vec![CertificateDer::from_pem_slice(&self.pem.0)?];
        let key = PrivateKeyDer::from_pem_slice(&self.key.0)?;
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but kube uses it too")]
        let config =
            ServerConfig::builder_with_provider(Arc::new(crypto::ring::default_provider()));
        let config = config.with_safe_default_protocol_versions()?.with_no_client_auth();
        Ok(Arc::new(config.with_single_cert(chain, key)?).into())
    }
}

//! The webhook's certificate. It signs itself, and all replicas have it from one Secret.

use std::collections::BTreeMap;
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

use super::NAME;
use super::settings::Settings;

pub struct Certificate {
    pub pem: ByteString,
    key: ByteString,
}

/// The Secret's, unless that is for another host.
pub async fn obtain(client: &Client, settings: &Settings) -> Result<Certificate> {
    let (api, host) = (
        Api::<Secret>::namespaced(client.clone(), &settings.namespace),
        ByteString(settings.host().into()),
    );
    loop {
        let mut secret = api.get_opt(NAME).await?.unwrap_or_default();
        let mut data = secret.data.take().unwrap_or_default();
        if data.get("host") == Some(&host) {
            let [pem, key] = ["tls.crt", "tls.key"]
                .map(|it| data.remove(it).with_context(|| format!("the Secret {NAME} lacks {it}")));
            return Ok(Certificate { pem: pem?, key: key? });
        }
        let made = rcgen::generate_simple_self_signed([settings.host()])?;
        let entries = [
            ("host", settings.host()),
            ("tls.crt", made.cert.pem()),
            ("tls.key", made.signing_key.serialize_pem()),
        ];
        secret.data = Some(BTreeMap::from(
            entries.map(|(key, text)| (key.to_owned(), ByteString(text.into()))),
        ));
        let written = match secret.metadata.name.replace(NAME.to_owned()) {
            Some(_) => api.replace(NAME, &PostParams::default(), &secret).await,
            None => api.create(&PostParams::default(), &secret).await,
        };
        match written {
            // Another replica was first.
            Err(kube::Error::Api(status)) if status.code == 409 => {}
            written => drop(written?),
        }
    }
}

impl Certificate {
    pub fn acceptor(&self) -> Result<TlsAcceptor> {
        let (chain, key) = (
            vec![CertificateDer::from_pem_slice(&self.pem.0)?],
            PrivateKeyDer::from_pem_slice(&self.key.0)?,
        );
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but kube uses it too")]
        let config =
            ServerConfig::builder_with_provider(Arc::new(crypto::ring::default_provider()));
        let config = config
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)?;
        Ok(Arc::new(config).into())
    }
}

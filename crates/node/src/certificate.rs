//! Self-signed certificates, each kept in a Secret.
//!
//! All replicas of the controller read their own from one Secret, so the API server trusts whichever of
//! them answers. A second Secret serves both ends of the connections to the agents.

use std::sync::Arc;

use anyhow::{Context, Result};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::PostParams;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};

use tenantflow::kube::tolerate;

pub struct Certificate {
    pub pem: ByteString,
    key: ByteString,
}

impl Certificate {
    /// Returns the Secret's certificate, after making a new one if that is for other hosts.
    pub async fn obtain(secrets: &Api<Secret>, name: &str, hosts: &[String]) -> Result<Self> {
        let host = ByteString(hosts.join(",").into());
        loop {
            let mut secret = secrets.get_opt(name).await?.unwrap_or_default();
            if secret.data.as_ref().and_then(|data| data.get("host")) == Some(&host) {
                return Self::of(secret);
            }
            let made = rcgen::generate_simple_self_signed(hosts)?;
            let entries = [
                ("host", hosts.join(",")),
                ("tls.crt", made.cert.pem()),
                ("tls.key", made.signing_key.serialize_pem()),
            ];
            let entries = entries.map(|(key, text)| (key.to_owned(), ByteString(text.into())));
            secret.data = Some(entries.into());
            let written = match secret.metadata.name.replace(name.to_owned()) {
                Some(_) => secrets.replace(name, &PostParams::default(), &secret).await,
                None => secrets.create(&PostParams::default(), &secret).await,
            };
            // After a conflict, another replica was first, and the next round reads what it wrote.
            tolerate(409, written)?;
        }
    }

    pub fn of(secret: Secret) -> Result<Self> {
        let name = secret.metadata.name.unwrap_or_default();
        let mut data = secret.data.unwrap_or_default();
        let mut take =
            |key| data.remove(key).with_context(|| format!("the Secret {name} lacks {key}"));
        Ok(Self { pem: take("tls.crt")?, key: take("tls.key")? })
    }

    /// With `authorities` in PEM, each client needs a certificate that one of them has signed.
    pub fn acceptor(&self, authorities: Option<&[u8]>) -> Result<TlsAcceptor> {
        let clients = match authorities {
            Some(pem) => {
                WebPkiClientVerifier::builder_with_provider(roots(pem)?.into(), provider())
                    .build()?
            }
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let (chain, key) = self.parse()?;
        let config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?;
        Ok(Arc::new(config.with_client_cert_verifier(clients).with_single_cert(chain, key)?).into())
    }

    /// For a client that shows this certificate, and takes no other from the server.
    pub fn client_config(&self) -> Result<ClientConfig> {
        let (chain, key) = self.parse()?;
        let config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?;
        Ok(config.with_root_certificates(roots(&self.pem.0)?).with_client_auth_cert(chain, key)?)
    }

    fn parse(&self) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
        Ok((
            vec![CertificateDer::from_pem_slice(&self.pem.0)?],
            PrivateKeyDer::from_pem_slice(&self.key.0)?,
        ))
    }
}

fn roots(pem: &[u8]) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(pem) {
        roots.add(certificate?)?;
    }
    Ok(roots)
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but kube uses it too")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

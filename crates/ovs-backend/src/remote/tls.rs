//! TLS as Open vSwitch does it.
//!
//! Both ends show a certificate, and each accepts any that the authority signed. Neither looks at
//! the certificate's names.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::client::verify_server_cert_signed_by_trust_anchor;
use tokio_rustls::rustls::crypto::{self, WebPkiSupportedAlgorithms};
use tokio_rustls::rustls::pki_types::pem::{self, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{
    ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};

use super::{ConnectError, TlsFiles};

const KEY: &str = "private key";
const CERTIFICATE: &str = "certificate";
const AUTHORITY: &str = "CA certificate";

pub(super) fn connector(files: &TlsFiles) -> Result<TlsConnector, ConnectError> {
    let TlsFiles { private_key, certificate, ca_cert } = files;
    let key = PrivateKeyDer::from_pem_file(private_key);
    let key = key.map_err(|error| unreadable(private_key, KEY, error))?;
    let chain = certificates(certificate, CERTIFICATE)?;
    let mut roots = RootCertStore::empty();
    for root in certificates(ca_cert, AUTHORITY)? {
        roots.add(root).map_err(|error| unusable(ca_cert, AUTHORITY, error))?;
    }

    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but kube uses it too")]
    let provider = crypto::ring::default_provider();
    let verifier = SignedBy { roots, algorithms: provider.signature_verification_algorithms };
    let config = ClientConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()
        .and_then(|builder| {
            let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
            builder.with_client_auth_cert(chain, key)
        });
    #[expect(clippy::wildcard_enum_match_arm, reason = "any other error is about the key")]
    config.map(|config| Arc::new(config).into()).map_err(|error| match error {
        Error::InvalidCertificate(error) => unusable(certificate, CERTIFICATE, error),
        Error::InconsistentKeys(_) => {
            unusable(private_key, KEY, format!("it is not the key of {}", certificate.display()))
        }
        error => unusable(private_key, KEY, error),
    })
}

fn certificates(
    path: &Path,
    role: &'static str,
) -> Result<Vec<CertificateDer<'static>>, ConnectError> {
    CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .and_then(|all| if all.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(all) })
        .map_err(|error| unreadable(path, role, error))
}

fn unreadable(path: &Path, role: &'static str, error: pem::Error) -> ConnectError {
    #[expect(clippy::wildcard_enum_match_arm, reason = "the other errors explain themselves")]
    match error {
        pem::Error::Io(error) => unusable(path, role, error),
        pem::Error::NoItemsFound => unusable(path, role, "it holds none in unencrypted PEM form"),
        error => unusable(path, role, error),
    }
}

fn unusable(path: &Path, role: &'static str, reason: impl Display) -> ConnectError {
    ConnectError::TlsFile { path: path.to_owned(), role, reason: reason.to_string() }
}

/// Makes every usual check but that of the name: `ovs-pki` does not put addresses in certificates.
#[derive(Debug)]
struct SignedBy {
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for SignedBy {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let certificate = ParsedCertificate::try_from(certificate)?;
        let Self { roots, algorithms } = self;
        verify_server_cert_signed_by_trust_anchor(
            &certificate,
            roots,
            intermediates,
            now,
            algorithms.all,
        )?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

//! TLS, with certificates made as Open vSwitch's users make them.

use tenantflow_ovs_backend::ovsdb::{Client, Error};
use tenantflow_ovs_backend::{ConnectError, Remote, TlsFiles};
use tenantflow_testkit::ovs::Sandbox;

use crate::support::*;

/// `ovs-pki` makes two authorities. This one signs servers here, and the other signs clients.
const SERVER_CA: &str = "pki/controllerca/cacert.pem";
const CLIENT_CA: &str = "pki/switchca/cacert.pem";

struct Server {
    sandbox: Sandbox,
    remote: Remote,
}

impl Server {
    /// `signing` is the `ovs-pki` command that makes its certificate.
    fn start(signing: &str, options: &[&str]) -> Self {
        let (mut sandbox, _) = database();
        sandbox.kill("db");
        sandbox.pki(&["init", "req server", signing, "req+sign client switch"]);
        let args = ["db.db", "--remote=pssl:0:127.0.0.1", "-C", CLIENT_CA];
        let identity = ["-p", "server-privkey.pem", "-c", "server-cert.pem"];
        sandbox.start("tls", "ovsdb-server", &[&args, &identity, options].concat());
        let port = sandbox.chosen_port("tls");
        Self { sandbox, remote: format!("ssl:127.0.0.1:{port}").parse().unwrap() }
    }

    fn client(&self, files: [&str; 3]) -> Client {
        let [key, certificate, ca] = files.map(|file| self.sandbox.directory().join(file));
        client(self.remote.clone().with_tls(TlsFiles::new(key, certificate, ca)))
    }

    fn trusting(&self, ca: &str) -> Client {
        self.client(["client-privkey.pem", "client-cert.pem", ca])
    }
}

#[tokio::test]
async fn a_server_is_trusted_for_its_authority_and_not_its_name() {
    for options in [&[][..], &["--ssl-protocols=TLSv1.2"]] {
        let mut server = Server::start("sign server controller", options);
        let (client, large) = (server.trusting(SERVER_CA), "a".repeat(1 << 20));
        client.transact(SCHEMA, [insert(&large)]).await.unwrap();
        assert!(labels(&client).await == [large]);

        let error = fails(server.trusting(CLIENT_CA).echo().await, "UnknownIssuer");
        assert!(matches!(error, Error::Connect(ConnectError::Handshake(..))));

        let mut monitor = client.monitor(SCHEMA, queues()).await.unwrap();
        monitor.next().await.unwrap();
        server.sandbox.kill("tls");
        fails(monitor.next().await, "lost the connection");
    }
}

#[tokio::test]
async fn a_self_signed_server_is_its_own_authority() {
    let server = Server::start("self-sign server", &[]);
    assert!(labels(&server.trusting("server-cert.pem")).await.is_empty());
    fails(server.trusting(SERVER_CA).echo().await, "UnknownIssuer");
}

#[tokio::test]
async fn a_client_with_the_wrong_files_learns_which() {
    let server = Server::start("sign server controller", &[]);
    let (key, certificate) = ("client-privkey.pem", "client-cert.pem");
    for (files, message) in [
        (["missing.pem", certificate, SERVER_CA], "missing.pem as the private key"),
        ([key, key, SERVER_CA], "as the certificate: it holds none"),
        ([key, certificate, key], "as the CA certificate: it holds none"),
        (["server-privkey.pem", certificate, SERVER_CA], "it is not the key of"),
    ] {
        fails(server.client(files).echo().await, message);
    }

    // The server's refusal comes after the handshake, as an alert or as a reset.
    let stranger = server.client(["server-privkey.pem", "server-cert.pem", SERVER_CA]);
    let error = stranger.transact(SCHEMA, [insert("a")]).await.unwrap_err();
    assert!(matches!(error, Error::Connect(_) | Error::Disconnected { .. }), "{error}");
    assert!(labels(&server.trusting(SERVER_CA)).await.is_empty());
}

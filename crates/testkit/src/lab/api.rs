//! Runs a real kube-apiserver and etcd, with no controllers and no kubelet.
//!
//! Tests play those parts themselves, by kubectl. They can also freeze, kill and restore the server.

use std::fs;
use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::Duration;

use serde_json::{Value, json};

use super::{HUB, Netns, SERVICE_RANGES, until};
use crate::ovs::{Sandbox, succeed};

const SERVER: &str = "apiserver";
const STORE: &str = "etcd";
const ADMIN_TOKEN: &str = "admin-token";
/// Each probe of a starting server is a run of kubectl, which takes CPU from that server.
const PROBE_INTERVAL: Duration = Duration::from_millis(250);

/// The control plane, in the namespace that joins the nodes. That is also the outside world.
#[derive(Debug)]
pub struct ApiServer {
    sandbox: Sandbox,
    /// Its namespace.
    pub netns: Netns,
}

/// A command for a program on `PATH`.
fn program(name: &str) -> Command {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found =
        std::env::split_paths(&path).map(|folder| folder.join(name)).find(|file| file.is_file());
    let found = found.unwrap_or_else(|| panic!("{name} is not on PATH; scripts/test installs it"));
    let mut command = Command::new(found);
    // Go's programs otherwise spend much of their short lives here in collecting garbage.
    command.env("GOGC", "400");
    command
}

impl ApiServer {
    /// Does not wait for it.
    pub(super) fn start(netns: Netns) -> Self {
        let mut sandbox = Sandbox::default();
        let directory = sandbox.directory().to_owned();
        let command = |name, arguments: &str| {
            let mut command = program(name);
            command.current_dir(&directory).args(arguments.split_whitespace());
            command
        };
        succeed(&mut command("openssl", "genrsa -out accounts.key 2048"));
        // The API server shows the first certificate to aggregated APIs, which must refuse the other.
        let front_proxy = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj";
        succeed(&mut command(
            "openssl",
            &format!("{front_proxy} /CN=authority -keyout proxy-ca.key -out proxy-ca.crt"),
        ));
        for name in ["front-proxy", "other"] {
            let signed = "-CA proxy-ca.crt -CAkey proxy-ca.key -addext basicConstraints=CA:FALSE";
            succeed(&mut command(
                "openssl",
                &format!("{front_proxy} /CN={name} -keyout {name}.key -out {name}.crt {signed}"),
            ));
        }
        let tokens = format!("{ADMIN_TOKEN},admin,1,system:masters\n");
        fs::write(directory.join("tokens.csv"), tokens).expect("cannot write a file");
        let etcd = "--data-dir etcd --unsafe-no-fsync --listen-client-urls http://127.0.0.1:2379 \
                    --advertise-client-urls http://127.0.0.1:2379 --listen-peer-urls http://127.0.0.1:2380";
        let server = format!(
            "--etcd-servers=http://127.0.0.1:2379 --cert-dir=certs --advertise-address={} \
             --endpoint-reconciler-type=none --service-cluster-ip-range={SERVICE_RANGES} \
             --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key \
             --service-account-issuer=lab --token-auth-file=tokens.csv --authorization-mode=RBAC \
             --disable-admission-plugins=ServiceAccount --allow-privileged \
             --proxy-client-cert-file=front-proxy.crt --proxy-client-key-file=front-proxy.key \
             --requestheader-client-ca-file=proxy-ca.crt --requestheader-allowed-names=front-proxy \
             --requestheader-username-headers=X-Remote-User --requestheader-group-headers=X-Remote-Group \
             --requestheader-extra-headers-prefix=X-Remote-Extra-",
            HUB[0]
        );
        netns.enter(|| {
            sandbox.spawn(STORE, command("etcd", etcd));
            sandbox.spawn(SERVER, command("kube-apiserver", &server));
        });
        let api = Self { sandbox, netns };
        api.write_kubeconfig("admin", ADMIN_TOKEN);
        api
    }

    pub(super) fn await_ready(&mut self) {
        until("the API server is ready", || {
            std::thread::sleep(PROBE_INTERVAL);
            self.sandbox.assert_running();
            self.try_kubectl("get --raw /readyz --request-timeout=5s", "").status.success()
        });
    }

    /// The file with which a user reaches it. `admin` may do anything.
    pub fn kubeconfig(&self, user: &str) -> PathBuf {
        self.sandbox.directory().join(format!("{user}.kubeconfig"))
    }

    /// The folder of its files, among them the certificates `front-proxy.crt` and `other.crt`.
    pub fn directory(&self) -> &Path {
        self.sandbox.directory()
    }

    /// Gives a user the token of a new service account, which may read one namespace's pods and policies.
    pub fn add_reader(&self, user: &str, namespace: &str) {
        let metadata = json!({"namespace": namespace, "name": user});
        let rbac = "rbac.authorization.k8s.io";
        let rules = [("", "pods"), ("networking.k8s.io", "networkpolicies")].map(|(group, resource)| {
            json!({"apiGroups": [group], "resources": [resource], "verbs": ["get", "list"]})
        });
        self.apply_all([
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}),
            json!({"apiVersion": format!("{rbac}/v1"), "kind": "Role", "metadata": metadata, "rules": rules}),
            json!({
                "apiVersion": format!("{rbac}/v1"), "kind": "RoleBinding", "metadata": metadata,
                "roleRef": {"apiGroup": rbac, "kind": "Role", "name": user},
                "subjects": [{"kind": "ServiceAccount", "namespace": namespace, "name": user}, {"kind": "User", "name": user}],
            }),
        ]);
        self.write_kubeconfig(
            user,
            self.kubectl(&format!("create token {user} -n {namespace} --duration=24h"), "").trim(),
        );
        let file = self.kubeconfig(user);
        self.kubectl(
            &format!(
                "config set-context lab --namespace={namespace} --kubeconfig={}",
                file.display()
            ),
            "",
        );
    }

    pub(super) fn write_kubeconfig(&self, user: &str, token: &str) {
        let authority = self.sandbox.directory().join("certs/apiserver.crt");
        let cluster = json!({"server": format!("https://{}:6443", HUB[0]), "certificate-authority": authority});
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": user}}],
        });
        fs::write(self.kubeconfig(user), config.to_string()).expect("cannot write a file");
    }

    /// Starts `kubectl proxy`, and returns where in the hub it takes plain HTTP as this user.
    pub fn proxy(&mut self, user: &str) -> SocketAddr {
        let address = SocketAddr::from(([127, 0, 0, 1], 8001));
        let mut command = program("kubectl");
        command.args(["proxy", "--accept-hosts=.*"]).env("KUBECONFIG", self.kubeconfig(user));
        self.netns.enter(|| {
            self.sandbox.spawn("proxy", command);
            until("the proxy listens", || TcpStream::connect(address).is_ok());
        });
        address
    }

    /// Has this user's programs use another URL, from their next start.
    pub fn redirect(&self, user: &str, url: &str) {
        let text = fs::read(self.kubeconfig(user)).expect("cannot read a file");
        let mut config: Value = serde_json::from_slice(&text).expect("we wrote it");
        config["clusters"][0]["cluster"]["server"] = url.into();
        fs::write(self.kubeconfig(user), config.to_string()).expect("cannot write a file");
    }

    /// Runs kubectl as `admin`, with arguments that hold no spaces.
    pub fn try_kubectl(&self, arguments: &str, input: &str) -> Output {
        let mut command = program("kubectl");
        command.args(arguments.split(' ')).env("KUBECONFIG", self.kubeconfig("admin"));
        command.env("KUBECACHEDIR", self.sandbox.directory().join("cache"));
        self.netns.enter(|| feed(&mut command, input))
    }

    /// The same, where it must succeed. Returns what it printed.
    pub fn kubectl(&self, arguments: &str, input: &str) -> String {
        let output = self.try_kubectl(arguments, input);
        assert!(
            output.status.success(),
            "kubectl {arguments}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    /// `kubectl apply`.
    pub fn apply(&self, manifests: impl ToString) {
        self.kubectl("apply -f -", &manifests.to_string());
    }

    /// Applies several objects in one run of kubectl. For a `List`, it would download the server's
    /// whole OpenAPI document, whereas the server itself validates these.
    pub fn apply_all(&self, objects: impl IntoIterator<Item = Value>) {
        self.apply(String::from_iter(objects.into_iter().map(|object| format!("{object}\n"))));
    }

    /// Applies CRDs, and returns once their kinds are served.
    fn define(&self, definitions: impl IntoIterator<Item = Value>) {
        self.apply_all(definitions);
        // `kubectl wait` would ask for each in turn.
        let query = r#"get crd -o jsonpath={.items[*].status.conditions[?(@.type=="Established")].status};{.items[*].kind}"#;
        until("the CRDs are served", || {
            let output = self.try_kubectl(query, "");
            let text = String::from_utf8_lossy(&output.stdout);
            let count = |word| text.matches(word).count();
            output.status.success() && count("True") == count("CustomResourceDefinition")
        });
    }

    /// Defines the kinds of `policy.networking.k8s.io` and of SMI. Unlike upstream's CRDs, these take any `spec`.
    pub fn define_cluster_policies(&self) {
        let conditions = json!({
            "type": "array", "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"],
            "items": {
                "type": "object", "required": ["type"], "properties": {"type": {"type": "string"}},
                "x-kubernetes-preserve-unknown-fields": true,
            },
        });
        let schema = json!({"type": "object", "properties": {
            "spec": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
            "status": {"type": "object", "properties": {"conditions": conditions}},
        }});
        let kinds = [
            ("policy.networking.k8s.io", "v1alpha1", "AdminNetworkPolicy"),
            ("policy.networking.k8s.io", "v1alpha1", "BaselineAdminNetworkPolicy"),
            ("policy.networking.k8s.io", "v1alpha2", "ClusterNetworkPolicy"),
            ("access.smi-spec.io", "v1alpha3", "TrafficTarget"),
            ("specs.smi-spec.io", "v1alpha4", "TCPRoute"),
            ("specs.smi-spec.io", "v1alpha4", "UDPRoute"),
            ("specs.smi-spec.io", "v1alpha4", "HTTPRouteGroup"),
        ];
        let definitions = kinds.map(|(group, version, kind)| {
            let plural = kind.to_lowercase().replace("policy", "policie") + "s";
            let scope = if group.ends_with("smi-spec.io") { "Namespaced" } else { "Cluster" };
            json!({
                "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
                "metadata": {
                    "name": format!("{plural}.{group}"),
                    "annotations": {"api-approved.kubernetes.io": "unapproved, for tests"},
                },
                "spec": {
                    "group": group, "scope": scope,
                    "names": {"kind": kind, "plural": plural},
                    "versions": [{
                        "name": version, "served": true, "storage": true,
                        "schema": {"openAPIV3Schema": schema}, "subresources": {"status": {}},
                    }],
                },
            })
        });
        self.define(definitions);
    }

    /// Ends the server as a crash would. etcd stays.
    pub fn kill(&mut self) {
        self.sandbox.kill(SERVER);
    }

    /// Stops the server in its tracks. Its connections stay open.
    pub fn freeze(&mut self) {
        self.sandbox.pause(SERVER);
    }

    /// Lets it go on, and returns once it is ready.
    pub fn thaw(&mut self) {
        self.sandbox.resume(SERVER);
        self.await_ready();
    }

    /// Copies etcd's data.
    pub fn back_up(&mut self) {
        self.sandbox.pause(STORE);
        succeed(
            Command::new("cp").current_dir(self.sandbox.directory()).args(["-a", STORE, "backup"]),
        );
        self.sandbox.resume(STORE);
    }

    /// Restarts both programs on that copy, whose versions are older than those that clients have.
    pub fn restore(&mut self) {
        self.kill();
        self.sandbox.kill(STORE);
        let [data, backup] = [STORE, "backup"].map(|name| self.sandbox.directory().join(name));
        fs::remove_dir_all(&data).and_then(|()| fs::rename(backup, data)).expect("cannot restore");
        self.netns.enter(|| self.sandbox.respawn(STORE));
        self.restart();
    }

    /// Starts it again, and returns once it is ready.
    pub fn restart(&mut self) {
        self.netns.enter(|| self.sandbox.respawn(SERVER));
        self.await_ready();
    }
}

/// Runs a command with this on its standard input.
pub(super) fn feed(command: &mut Command, input: &str) -> Output {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child =
        command.spawn().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    // One that ends without reading says why.
    let _ = child.stdin.take().expect("it is piped").write_all(input.as_bytes());
    child.wait_with_output().expect("cannot wait for a child")
}

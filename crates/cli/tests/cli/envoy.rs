//! These tests run what `envoy` prints in a real Envoy, and send it requests with curl and real
//! client certificates. Each Envoy has a network namespace of its own.

use std::io::{BufRead, BufReader};
use std::net::{TcpListener, TcpStream};
use std::time::UNIX_EPOCH;

use tenantflow::compile::envoy::program_size;
use tenantflow::model::evaluate::{Connection, Evaluator, Request, Service};
use tenantflow::model::read::Reader;
use tenantflow::model::{DEFAULT_NETWORK, Object, Pattern, Pod, Protocol};
use tenantflow_testkit::generate::{self, Random};
use tenantflow_testkit::lab::{Netns, until};
use tenantflow_testkit::ovs::{Sandbox, succeed};

use super::*;

const APPLICATION: u16 = 19_000;

/// An authority, the certificates that it has signed, and an application that admits everything.
struct Mesh {
    scratch: Scratch,
    netns: Netns,
}

/// A request to one port, with the name of the client's certificate.
#[derive(Debug)]
struct Call(String, u16, Request);

impl Mesh {
    fn new() -> Self {
        let mesh = Self { scratch: Scratch::new(), netns: Netns::default() };
        mesh.certify("ca", "URI:spiffe://cluster.local", None);
        mesh.certify("tls", "IP:127.0.0.1", Some("ca"));
        let listener = mesh.netns.enter(|| TcpListener::bind(("127.0.0.1", APPLICATION))).unwrap();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
                let _ = stream.write_all(
                    b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 0\r\n\r\n",
                );
            }
        });
        mesh
    }

    fn certify(&self, name: &str, identity: &str, authority: Option<&str>) -> String {
        let signed = authority
            .map(|ca| format!("-CA {ca}.crt -CAkey {ca}.key -addext basicConstraints=CA:FALSE"));
        let arguments = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 2 -subj /CN={name} \
             -keyout {name}.key -out {name}.crt -addext subjectAltName={identity} {}",
            signed.unwrap_or_default()
        );
        if !self.scratch.0.path().join(format!("{name}.crt")).exists() {
            succeed(
                Command::new("openssl")
                    .args(arguments.split_whitespace())
                    .current_dir(&self.scratch.0),
            );
        }
        name.to_owned()
    }

    fn client(&self, namespace: &str, account: &str) -> String {
        let identity = format!("URI:spiffe://cluster.local/ns/{namespace}/sa/{account}");
        self.certify(&format!("{namespace}.{account}"), &identity, Some("ca"))
    }

    /// What `tenantflow envoy` prints for a sidecar on these ports.
    fn configuration(&self, arguments: &str, ports: &[u16]) -> Value {
        let sidecar =
            String::from_iter(ports.iter().map(|port| format!(" --sidecar {port}:{APPLICATION}")));
        run(&format!(
            "envoy {arguments}{sidecar} --certificates {}",
            self.scratch.0.path().display()
        ))
        .exits(0)
        .json()
    }

    fn start(&self, configuration: &Value, port: u16) -> Sandbox {
        let (mut sandbox, mut envoy) = (Sandbox::default(), Command::new("envoy"));
        envoy.args([
            "--concurrency",
            "1",
            "--disable-hot-restart",
            "-c",
            &self.scratch.file("envoy.json", configuration),
        ]);
        self.netns.enter(|| sandbox.spawn("envoy", envoy));
        until("Envoy listens", || {
            sandbox.assert_running();
            self.netns.enter(|| TcpStream::connect(("127.0.0.1", port))).is_ok()
        });
        sandbox
    }

    /// The status of each answer, or 0 if there was none.
    fn statuses(&self, calls: &[Call]) -> Vec<u16> {
        let transfers = calls.iter().map(|Call(client, port, Request { method, path, headers, .. })| {
            let headers = String::from_iter(headers.iter().map(|(name, value)| format!("header \"{name}: {value}\"\n")));
            let identity = if client.is_empty() { String::new() } else { format!("cert {client}.crt\nkey {client}.key\n") };
            format!(
                "url https://127.0.0.1:{port}/\nrequest {method}\nrequest-target {path:?}\n{headers}{identity}\
                 cacert ca.crt\nnoproxy *\nhttp1.1\noutput /dev/null\nwrite-out \"%{{http_code}} \"\n"
            )
        });
        let file = self.scratch.file("calls", Vec::from_iter(transfers).join("next\n"));
        let mut curl = Command::new("curl");
        curl.args(["--disable", "--silent", "--config", &file]).current_dir(&self.scratch.0);
        let run = Run::from(self.netns.enter(|| curl.output()).unwrap());
        let statuses =
            Vec::from_iter(run.out.split_whitespace().map(|status| status.parse().unwrap()));
        assert_eq!(statuses.len(), calls.len(), "{run:?}");
        statuses
    }
}

const TARGET: &str = "-f ../delegation/cluster.yaml -f ../delegation/target.yaml";

#[test]
fn envoy_agrees_with_explain_on_hostile_paths_and_wants_a_certificate() {
    let mesh = Mesh::new();
    let _envoy = mesh.start(&mesh.configuration(&format!("{TARGET} shop/api"), &[8080]), 8080);
    let web = mesh.client("shop", "web");
    let get = |client: &str, path: &str| Call(client.to_owned(), 8080, Request::new("GET", path));

    let hostile = [
        "/items/../admin",
        "/items/%2e%2e/admin",
        "/items/..%2Fadmin",
        "/items/..;/admin",
        "/items\\..\\admin",
        "/items//",
        "/items/%252e%252e/admin",
        "/items/..%00/admin",
        "/items/a%5Fb",
        "/items/a%2db",
    ];
    assert_eq!(mesh.statuses(&hostile.map(|path| get(&web, path))), [403; 10]);
    let ordinary =
        ["/items/9%25", "/items/a%20b", "/items/..a/.well-known", "/items?next=//x/../%2F"];
    assert_eq!(mesh.statuses(&ordinary.map(|path| get(&web, path))), [200; 4]);
    let forged = mesh.certify("forged", "URI:spiffe://cluster.local/ns/shop/sa/web", None);
    let foreign = mesh.certify("foreign", "URI:spiffe://example.org/ns/shop/sa/web", Some("ca"));
    let strangers = ["", &forged, &foreign, &mesh.client("shop", "api")];
    assert_eq!(mesh.statuses(&strangers.map(|client| get(client, "/items"))), [0, 0, 0, 403]);

    let pieces = [
        "/", "/", "/", "/7", "items", "admin", ".", "..", ";", "?", "%2e", "%2E", "%2f", "%5C",
        "\\", "%61", "%5f", "%20", "%25", "%7e", "%", "%+3", "%40",
    ];
    let rng = &mut Random::seeded(1);
    let calls = Vec::from_iter((0..200).map(|_| {
        let path = rng.pick(&["/items", "/items", "/items/", "/"]).to_owned()
            + &rng.several(0, 4, |rng| rng.pick(&pieces)).concat();
        Call(web.clone(), 8080, Request::new(rng.pick(&["GET", "GET", "GET", "POST"]), path))
    }));
    let statuses = mesh.statuses(&calls);
    for (Call(.., Request { method, path, .. }), status) in calls.iter().zip(&statuses) {
        let explained = run(&format!(
            "explain {TARGET} shop/web shop/api tcp/8080 --method {method} --path {path}"
        ));
        assert_eq!([200, 403][explained.status.unwrap() as usize], *status, "{method} {path}");
    }
    assert!(
        [200, 403].iter().all(|one| statuses.iter().filter(|status| *status == one).count() > 40)
    );
}

#[test]
fn envoy_agrees_with_the_evaluator_on_generated_clusters() {
    let (mesh, ports, mut counts) = (Mesh::new(), [80, 81, 53, 443, 8080, 9], [0; 2]);
    for seed in 0..12 {
        let (mut cluster, rng) = (generate::cluster(seed), &mut Random::seeded(seed));
        cluster.extend(rng.several(20, 30, generate::traffic_target));
        // An object that is marked as unreadable loses more when it is read from a file.
        let manifests = lines(cluster.objects().map(Object::to_manifest));
        let (mut reader, now) = (Reader::default(), cluster.now().unwrap_or(UNIX_EPOCH));
        reader.set_now(now);
        reader.read("cluster", manifests.as_bytes());
        let cluster = reader.finish().cluster;
        let evaluator = Evaluator::new(&cluster);
        let held = evaluator.held().into_iter().filter(|&(network, ..)| network == DEFAULT_NETWORK);
        let pods: Vec<(_, &Pod)> = held.map(|(_, address, pod)| (address, pod)).collect();
        let Some(&(server, pod)) = pods.iter().find(|(_, pod)| pod.has_proxy) else { continue };
        let file = mesh.scratch.file("cluster.json", &manifests);
        let now = jiff::Timestamp::try_from(now).unwrap();
        let arguments =
            format!("-f {file} --keep-going --now {now} {}/{}", pod.namespace, pod.name);
        let _envoy = mesh.start(&mesh.configuration(&arguments, &ports), 8080);

        let (calls, wanted): (Vec<_>, Vec<_>) = rng
            .several(60, 60, |rng| {
                let path = rng.pick(&[
                    "/api",
                    "/API/1",
                    "/api/1/x",
                    "/api/../x",
                    "/x/api",
                    "/metrics?a",
                    "/",
                ]);
                let mut request = Request::new(rng.pick(&["GET", "POST", "PUT"]), path);
                request.headers = ["x-team", "host"]
                    .map(|name| (name.to_owned(), rng.pick(&["red", "rose", "blues"]).to_owned()))
                    .into();
                let ((address, client), port) = (rng.pick(&pods), rng.pick(&ports));
                let connection =
                    Connection::new(address, server, Service::Port(Protocol::Tcp, port));
                let denies = evaluator.request(&connection, &request).denies();
                counts[usize::from(denies)] += 1;
                (
                    Call(mesh.client(&client.namespace, client.account()), port, request),
                    if denies { 403 } else { 200 },
                )
            })
            .into_iter()
            .unzip();
        for ((call, status), wanted) in calls.iter().zip(mesh.statuses(&calls)).zip(wanted) {
            assert_eq!(status, wanted, "seed {seed}: {call:?}");
        }
    }
    assert!(counts.iter().all(|&count| count > 60), "a lopsided sample: {counts:?}");
}

fn expression(rng: &mut Random, depth: usize) -> String {
    let atoms = [
        "/",
        "api",
        "k",
        "é",
        ".",
        "[^/]",
        "[a-z]",
        "[0-9a-fA-F]",
        "[a-z0-9_-]",
        "[^a-z]",
        r"\d",
        r"\w",
        r"\S",
        "[s-z]",
    ];
    let parts = rng.several(1, 4, |rng| {
        let atom = match rng.below(if depth == 0 { 1 } else { 4 }) {
            0..3 => rng.pick(&atoms).to_owned(),
            _ => {
                let choices = rng.several(1, 3, |rng| {
                    if rng.one_in(8) { String::new() } else { expression(rng, depth - 1) }
                });
                format!("({}{})", rng.pick(&["", "?:", "?i:"]), choices.join("|"))
            }
        };
        atom + rng.pick(&["", "", "", "", "*", "+", "?", "{2}", "{1,3}", "{2,}", "*?", "$"])
    });
    parts.concat()
}

#[test]
fn an_expression_that_envoy_would_refuse_for_its_size_is_refused_first() {
    let mesh = Mesh::new();
    let with_paths = |paths: &[String]| {
        let matches =
            Value::from_iter(paths.iter().map(|path| json!({"name": "read", "pathRegex": path})));
        let target = example("../delegation/target.yaml");
        let (start, _) = target.rsplit_once("spec:").unwrap();
        let file = mesh
            .scratch
            .file("target.yaml", format!("{start}spec: {}", json!({"matches": matches})));
        format!("-f ../delegation/cluster.yaml -f {file} shop/api")
    };
    let validate = |configuration: &Value| {
        let mut envoy = Command::new("envoy");
        envoy.args(["--mode", "validate", "-c", &mesh.scratch.file("envoy.json", configuration)]);
        Run::from(mesh.netns.enter(|| envoy.output()).unwrap())
    };
    let uuid =
        "/orders/[0-9a-fA-F]{8}-[0-9a-fA-F]{4}-[0-9a-fA-F]{4}-[0-9a-fA-F]{4}-[0-9a-fA-F]{12}";
    validate(&mesh.configuration(&with_paths(&[uuid.to_owned()]), &[8080])).exits(0);
    let large = with_paths(&["/[a-z]{120}".to_owned()]);
    run(&format!("envoy {large}")).refuses("Envoy accepts 100").reports("HTTPRouteGroup shop/api");
    let mut raised = mesh.configuration(&format!("{large} --max-program-size 200"), &[8080]);
    validate(&raised).exits(0);
    raised["layered_runtime"].take();
    validate(&raised).exits(1).reports("RE2 program size");

    // With the lowest level for warnings, Envoy says how large each program is.
    let mut paths = Random::seeded(2).several(400, 400, |rng| expression(rng, 2));
    paths.retain(|path| path.parse::<Pattern>().is_ok());
    let mut configuration =
        mesh.configuration(&format!("{} --max-program-size 1000000", with_paths(&paths)), &[8080]);
    configuration["layered_runtime"]["layers"][0]["static_layer"]["re2.max_program_size.warn_level"] =
        1.into();
    let log = validate(&configuration).exits(0).err;
    let sizes = log
        .lines()
        .filter_map(|line| line.split_once("regex '")?.1.split_once("' RE2 program size of "));
    let sizes = Vec::from_iter(sizes.map(|(expression, rest)| {
        (expression, rest.split(' ').next().unwrap().parse::<u64>().unwrap())
    }));
    assert!(
        sizes.len() >= paths.len() && paths.len() > 300,
        "{} sizes for {} paths",
        sizes.len(),
        paths.len()
    );
    for (expression, size) in sizes {
        assert!(
            program_size(expression) >= Some(size),
            "{expression} takes {size}, not {:?}",
            program_size(expression)
        );
    }
}

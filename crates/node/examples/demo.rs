//! Brings a cluster of two nodes up, gives you a shell in it, and takes it down when that ends.
//! `scripts/demo` runs it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use tenantflow_testkit::lab::{Lab, Netns};

const TOUR: &str = r#"
  call shop/web shop/db              a connection to port 80; `call shop/web shop/db 5432` for another
  call blog/web 10.96.0.20 8080      through the Service, to shop/db
  kubectl apply -f examples/two-tenants/manifests/policy.yaml
  kubectl wait tenantdefinition/default --for condition=tenantflow.dev/InForce
  call blog/web shop/db              now denied: blog is another tenant
  call shop/web shop/db 5432         allowed by the NetworkPolicy
  inside shop/web ip route           any command, in a pod or a node
  inside node-1 ovs-ofctl -O OpenFlow15 dump-flows br-tenantflow
  kubectl tenantflow explain blog/web shop/db tcp/80
  kubectl tenantflow stats -n shop --as alice
                                     alice may read only the namespace shop
  kubectl tenantflow verify
  snapshot node-1                    all that a node's agent knows
  exit                               takes it all down
"#;

fn main() -> std::io::Result<()> {
    let this = std::env::current_exe()?;
    let programs =
        this.ancestors().nth(2).expect("cargo puts examples in a folder beside the programs");
    eprintln!("Starting an API server and two nodes, in network namespaces of their own...");
    let lab = Lab::without_agents(programs, false).with_agents("");
    lab.define_kinds();
    lab.add_namespaces(&[("shop", "red"), ("blog", "blue")]);
    let containers = serde_json::json!([{"name": "main", "image": "none", "ports": [{"name": "postgres", "containerPort": 5432}]}]);
    let pods = [(0, "shop/web"), (1, "shop/db"), (1, "blog/web")]
        .map(|(node, name)| (name, lab.run_with(node, name, containers.clone())));
    lab.expose(20, &pods[1].1.addresses);
    lab.api.add_reader("alice", "shop");
    let _controller = lab.run_controller();

    let enter = |name: &str, netns: &Netns, setting: String| {
        format!("{name}) shift; {setting} exec nsenter --net={} \"$@\";;\n", netns.path().display())
    };
    let mut places = String::new();
    let mut addresses = String::new();
    let mut states = String::new();
    for (name, pod) in &pods {
        places += &enter(name, &pod.netns, String::new());
        addresses += &format!("{name}) to={};;\n", pod.addresses[0]);
    }
    for node in &lab.nodes {
        places += &enter(
            &node.name,
            &node.netns,
            format!("OVS_RUNDIR={}", node.sandbox.directory().display()),
        );
        states += &format!(
            "{}) exec tenantflow-agent snapshot --state-dir {};;\n",
            node.name,
            node.state().display()
        );
    }
    let unknown = "*) echo \"there is no $1 here\" >&2; exit 2;;\nesac";
    let call = r#"inside "$1" timeout 2 bash -c 'exec 3<>"/dev/tcp/$0/$1"; echo >&3; read -r name client <&3
  echo "$name answered, and saw the client $client"' "$to" "${3:-80}" || { echo "no answer"; exit 1; }"#;
    let tools = tempfile::tempdir()?;
    std::os::unix::fs::symlink(
        programs.join("tenantflow"),
        tools.path().join("kubectl-tenantflow"),
    )?;
    script(tools.path(), "inside", format!("case $1 in\n{places}{unknown}"))?;
    script(tools.path(), "snapshot", format!("case $1 in\n{states}{unknown}"))?;
    script(tools.path(), "call", format!("case $2 in\n{addresses}*) to=$2;;\nesac\n{call}"))?;

    eprintln!(
        "{}\nThe shell that follows is in the cluster's network. Try:\n{TOUR}",
        lab.api.kubectl("get pods -A -o wide", "")
    );
    let path = std::env::var("PATH").unwrap_or_default();
    let mut shell = Command::new("bash");
    shell.arg("--norc").env("PS1", "demo$ ").env("KUBECONFIG", lab.api.kubeconfig("admin"));
    shell.env("KUBECACHEDIR", tools.path().join("cache"));
    shell
        .env("PATH", format!("{}:{}:{path}:/usr/sbin", tools.path().display(), programs.display()));
    lab.api.netns.enter(|| shell.status())?;
    eprintln!("Taking the cluster down.");
    Ok(())
}

fn script(folder: &Path, name: &str, text: String) -> std::io::Result<()> {
    fs::write(folder.join(name), format!("#!/bin/sh\n{text}\n"))?;
    fs::set_permissions(folder.join(name), fs::Permissions::from_mode(0o755))
}

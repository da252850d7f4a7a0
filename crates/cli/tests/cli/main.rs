//! These tests run the binary as a user does, in `examples/two-tenants`. This file has the helpers
//! that start it, check its output and make small manifests.

mod apply;
mod apply_ovn;
mod bridge;
mod check;
mod compile;
mod delegation;
mod diagnostics;
mod docs;
mod domain_names;
mod envoy;
mod folders;
mod graph;
mod lints;
mod manual;
mod observe;
mod pipes;
mod ports;
mod provider;
mod repository;
mod stream;
mod suggest;
mod verdicts;
mod verify;

use std::collections::BTreeSet;
use std::fs;
use std::io::{Seek, Write};
use std::process::{Command, Output};

use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;

const BINARY: &str = env!("CARGO_BIN_EXE_tenantflow");
const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/two-tenants");

/// The binary with these arguments, which hold no spaces.
fn command(arguments: &str) -> Command {
    let mut command = Command::new(BINARY);
    command.args(arguments.split(' ')).current_dir(EXAMPLE);
    command
}

fn run(arguments: &str) -> Run {
    feed(arguments, "")
}

fn feed(arguments: &str, stdin: impl AsRef<[u8]>) -> Run {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(stdin.as_ref()).and_then(|()| file.rewind()).unwrap();
    command(arguments).stdin(file).output().unwrap().into()
}

#[derive(Debug)]
struct Run {
    status: Option<i32>,
    out: String,
    err: String,
}

impl From<Output> for Run {
    fn from(output: Output) -> Self {
        let [out, err] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { status: output.status.code(), out, err }
    }
}

impl Run {
    #[track_caller]
    fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{:.2000}\n{:.2000}", self.err, self.out);
        self
    }

    #[track_caller]
    fn prints(self, text: &str) -> Self {
        assert!(self.out.contains(text), "no {text:?} in:\n{:.4000}", self.out);
        self
    }

    #[track_caller]
    fn reports(self, text: &str) -> Self {
        assert!(self.err.contains(text), "no {text:?} in:\n{:.4000}", self.err);
        self
    }

    /// Status 0 and no diagnostic.
    #[track_caller]
    fn succeeds(self) -> Self {
        assert_eq!(self.err, "");
        self.exits(0)
    }

    /// Status 2, this diagnostic, and no result.
    #[track_caller]
    fn refuses(self, text: &str) -> Self {
        assert_eq!(self.out, "");
        self.exits(2).reports(text)
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap()
    }

    fn flows(&self) -> BTreeSet<String> {
        self.out.lines().filter(|line| !line.starts_with('#')).map(str::to_owned).collect()
    }
}

/// A folder for a test's own files.
struct Scratch(TempDir);

impl Scratch {
    fn new() -> Self {
        // Arguments are split at spaces, and `TMPDIR` may have some.
        Self(TempDir::new_in("/tmp").unwrap())
    }

    /// Writes a file, and returns its path.
    fn file(&self, name: &str, content: impl ToString) -> String {
        let path = self.0.path().join(name);
        fs::write(&path, content.to_string()).unwrap();
        path.to_str().unwrap().to_owned()
    }
}

fn example(file: &str) -> String {
    fs::read_to_string(format!("{EXAMPLE}/{file}")).unwrap()
}

/// A pod in `shop`, with the label `app: web`.
fn pod(name: &str, node: &str, addresses: &[&str]) -> Value {
    let addresses: Value = addresses.iter().map(|ip| json!({"ip": ip})).collect();
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"namespace": "shop", "name": name, "labels": {"app": "web"}},
        "spec": {"nodeName": node},
        "status": {"podIPs": addresses},
    })
}

/// A NetworkPolicy in `shop`.
fn policy(name: &str, spec: Value) -> Value {
    let metadata = json!({"namespace": "shop", "name": name});
    json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": metadata, "spec": spec})
}

/// An object of one of the project's own kinds. Attachments are in `shop`.
fn own(kind: &str, name: &str, spec: Value) -> Value {
    let metadata = json!({"name": name, "namespace": (kind == "PodAttachment").then_some("shop")});
    json!({"apiVersion": "tenantflow.dev/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec})
}

fn attachment(pod: &str, ofport: u16) -> Value {
    own("PodAttachment", pod, json!({"pod": pod, "ofport": ofport, "mac": "02:00:00:00:00:01"}))
}

fn lines(values: impl IntoIterator<Item = Value>) -> String {
    values.into_iter().map(|value| format!("{value}\n")).collect()
}

/// More tenant definitions than there are comparisons in any layout.
fn too_many_definitions() -> impl Iterator<Item = Value> {
    (0..9).map(|number| {
        let spec = json!({"labels": [format!("key-{number}")], "tenancyType": "Soft"});
        own("TenantDefinition", &format!("by-{number}"), spec)
    })
}

//! Copies the event loop's state, for `tenantflow-agent snapshot` and for the controller's queries.
//!
//! A copy may be out of date, and then says so. It never has only a part of the cluster.

use std::collections::BTreeSet;

use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use tenantflow::analyze::verify;
use tenantflow::backend::{Difference, Error};
use tenantflow::compile::flow::FlowTable;
use tenantflow::compile::{Compiler, Layout};
use tenantflow::model::Cluster;
use tenantflow::model::read::{self, Manifests, Reader};
use tenantflow_report::api;

use super::EventLoop;
use crate::agent::pipeline;

/// All that the node knows. It serializes as a manifest that `tenantflow -f` reads.
pub struct Snapshot {
    pub node: String,
    /// Why the node is not following the cluster.
    pub stale: Option<String>,
    time: jiff::Timestamp,
    layout: Layout,
    cluster: Cluster,
    /// A `List` of Services and EndpointSlices.
    services: Value,
}

/// A snapshot, with what the bridge had at the same moment.
pub struct Dump {
    snapshot: Snapshot,
    stage: Result<FlowTable, String>,
    difference: Difference,
}

impl EventLoop {
    pub fn compiler(&self) -> &Compiler {
        &self.compiler
    }

    /// The namespaces that have a pod on this node.
    pub fn local_namespaces(&self) -> BTreeSet<&str> {
        self.pods.namespaces().collect()
    }

    pub fn snapshot(&self) -> Result<Snapshot, String> {
        if !self.watch.is_listed() {
            self.watch.check_current()?;
        }
        Ok(Snapshot {
            node: self.settings.node.clone(),
            stale: self.watch.check_current().err(),
            time: jiff::Timestamp::now(),
            layout: pipeline::config(&self.settings).layout,
            cluster: self.compiler.cluster().clone(),
            services: json!({"apiVersion": "v1", "kind": "List", "items": self.services.manifests()}),
        })
    }

    /// The loop waits for the switch meanwhile, so that no change falls between the snapshot and the flows.
    pub(super) async fn dump(&mut self) -> Result<Dump, String> {
        let snapshot = self.snapshot()?;
        if !self.installed.is_synced {
            self.readiness()?;
        }
        let config = pipeline::config(&self.settings);
        let wanted = self.table();
        let bridge = &self.outputs.bridge;
        let (stage, difference) = tokio::join!(
            bridge.flows(|table| verify::reads_table(&config, table)),
            bridge.difference(&wanted)
        );
        let stage = match stage {
            Ok(flows) => Ok(flows),
            Err(error @ Error::Unreadable(_)) => Err(error.to_string()),
            Err(error) => return Err(error.to_string()),
        };
        Ok(Dump { snapshot, stage, difference: difference.map_err(|error| error.to_string())? })
    }
}

impl Snapshot {
    /// What a reader would make of it, without the cost of writing and reading the cluster.
    pub fn into_manifests(self) -> Manifests {
        let mut reader = Reader::default();
        reader.read("", self.services.to_string().as_bytes());
        let mut manifests = reader.finish_for_reports();
        manifests.cluster = self.cluster;
        manifests
    }
}

impl Serialize for Snapshot {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct List<'a> {
            api_version: &'static str,
            kind: &'static str,
            metadata: Value,
            items: (&'a Cluster, &'a Value),
        }
        let metadata = json!({"annotations": {
            read::Snapshot::NODE_ANNOTATION: self.node,
            read::Snapshot::LAYOUT_ANNOTATION: json!(self.layout).to_string(),
            "tenantflow.dev/time": self.time.to_string(),
            "tenantflow.dev/stale": self.stale,
        }});
        List { api_version: "v1", kind: "List", metadata, items: (&self.cluster, &self.services) }
            .serialize(serializer)
    }
}

impl Dump {
    pub fn into_json(self) -> serde_json::Result<String> {
        let Self { snapshot, stage, difference: Difference { add, replace, delete, .. } } = self;
        let (changed, originals): (Vec<_>, Vec<_>) = replace.into_iter().unzip();
        serde_json::to_string(&api::Snapshot {
            manifests: serde_json::value::to_raw_value(&snapshot)?,
            now: snapshot.cluster.now(),
            stale: snapshot.stale,
            stage: stage.map(|flows| flows.iter().map(|flow| format!("{flow}\n")).collect()),
            missing: originals.iter().chain(&add).map(ToString::to_string).collect(),
            unwanted: changed.iter().chain(&delete).map(ToString::to_string).collect(),
        })
    }
}

//! Knows this node's pods that run without a port on the bridge, in policy-only mode.
//!
//! They were started before the plugin was installed. Policy still needs their addresses, since it holds wherever they
//! talk to a pod that is policed. Each is reported until it is deleted.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, Instant, SystemTime};

use tenantflow::kube::{Manifest, Report};
use tenantflow::model::{Attachment, Code, Diagnostic, ObjectKey, Pod};

use super::state::Pods;

/// How long a pod's status may be ahead of its ports, or behind them, before the pod counts.
const GRACE: Duration = Duration::from_secs(5);
/// An API server keeps an event for an hour, so a new one comes this often.
const REPEAT_SECONDS: u64 = 1800;

/// What a running pod's status says.
pub(super) struct Status {
    addresses: Vec<IpAddr>,
    uid: Box<str>,
    is_terminating: bool,
}

impl Status {
    pub fn of(pod: &Pod, manifest: &Manifest) -> Option<Self> {
        let (addresses, uid) = (pod.addresses.clone(), manifest.metadata.uid.clone());
        (pod.is_live() && !addresses.is_empty()).then_some(Self {
            addresses,
            uid,
            is_terminating: pod.terminating,
        })
    }
}

/// Since when each pod has been without a port, and the period in which it was last reported.
#[derive(Default)]
pub struct Unpoliced(BTreeMap<ObjectKey, (Instant, Option<u64>)>);

impl Pods {
    fn without_port(&self) -> impl Iterator<Item = (&ObjectKey, &Status)> {
        let has_port = |key: &ObjectKey| {
            self.sandboxes
                .values()
                .any(|(sandbox, _)| sandbox.pod == key.name && sandbox.key() == *key)
        };
        self.statuses.iter().filter(move |(key, _)| !has_port(key))
    }

    /// Their addresses. A status lags, so an address that a port has is not among them.
    pub(super) fn unpoliced_attachments(&self) -> impl Iterator<Item = Attachment> {
        self.without_port().map(|(key, status)| {
            let mut attachment =
                Attachment::new(key.namespace.clone().unwrap_or_default(), &key.name);
            attachment.name = format!("status-{}", key.name);
            attachment.addresses =
                status.addresses.iter().copied().filter(|address| !self.has(address)).collect();
            attachment
        })
    }

    /// Whether one of them has this address.
    pub fn has_unpoliced(&self, address: &IpAddr) -> bool {
        self.without_port().any(|(_, status)| status.addresses.contains(address))
    }
}

impl Unpoliced {
    /// Returns how many there are, and the reports that are due.
    pub fn review(&mut self, pods: &Pods) -> (usize, Vec<Report>) {
        let period =
            SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() / REPEAT_SECONDS;
        let mut earlier = std::mem::take(&mut self.0);
        let (mut count, mut reports) = (0, Vec::new());
        for (key, status) in pods.without_port().filter(|(_, status)| !status.is_terminating) {
            let (since, mut reported) = earlier.remove(key).unwrap_or((Instant::now(), None));
            count += usize::from(since.elapsed() >= GRACE);
            if since.elapsed() >= GRACE && reported.replace(period) != Some(period) {
                let warning = Diagnostic::warning(
                    Code::Unpoliced,
                    "its interface does not go through tenantflow's bridge, so its own policy is not enforced",
                );
                let warning = warning
                    .with_help("delete the pod, and its successor is policed")
                    .about(key.clone(), &Default::default());
                // An event's name follows from the generation.
                reports.push(Report {
                    generation: period as i64,
                    ..Report::of(key.clone(), &status.uid, warning)
                });
            }
            self.0.insert(key.clone(), (since, reported));
        }
        (count, reports)
    }
}

//! Answers to what is asked on the agent's socket.

use std::collections::BTreeSet;
use std::mem::take;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;
use tenantflow::backend::ovsdb;
use tenantflow::model::{Kind, ObjectKey};

use crate::agent::cluster::Snapshot;
use crate::agent::provider;
use crate::protocol::{Assignment, Network, Request};

use super::Node;

/// How long a refused attachment waits, as its grant may be on its way by another watch.
const GRANT_SECONDS: u32 = 3;
/// How long a node may be unready before it turns pods away, as it is while it lists a new CRD.
const RELIST: Duration = Duration::from_secs(3);

impl Node {
    pub(super) fn answer_calls(&mut self) {
        for (request, reply, since) in take(&mut self.calls) {
            match &request {
                Request::Snapshot => reply.send(self.snapshot()),
                Request::Network => match self.network() {
                    Err(_) if since.elapsed() < RELIST => self.calls.push((request, reply, since)),
                    outcome => reply.send(outcome),
                },
                // The policy is in force only if the node is ready.
                Request::Policy { seconds, .. } => match self.readiness() {
                    Err(_) if since.elapsed().as_secs() < (*seconds).into() => {
                        self.calls.push((request, reply, since));
                    }
                    outcome => reply.send(outcome),
                },
                Request::Assignment { namespace, pod, interface, seconds } => {
                    let (pod, waited) = (
                        ObjectKey::namespaced(Kind::Pod, namespace, pod),
                        since.elapsed().as_secs(),
                    );
                    let outcome = self.readiness().and_then(|()| {
                        provider::assignment(
                            self.compiler.topology(),
                            &self.settings,
                            self.host.clone()?,
                            &pod,
                            interface,
                        )
                    });
                    let patience = match &outcome {
                        Ok(Assignment::Granted(_)) => 0,
                        Ok(Assignment::Refused(_)) => GRANT_SECONDS.min(*seconds),
                        Err(_) => *seconds,
                    };
                    if waited < patience.into() {
                        self.calls.push((request, reply, since))
                    } else {
                        reply.send(outcome)
                    }
                }
                Request::Check { port, addresses } => reply.send(self.check(port, addresses)),
                Request::Admission { port, addresses, seconds } => {
                    match self.admission(port, addresses) {
                        Err(_) if since.elapsed().as_secs() < (*seconds).into() => {
                            self.calls.push((request, reply, since));
                        }
                        outcome => reply.send(outcome),
                    }
                }
            }
        }
    }

    fn snapshot(&self) -> Result<Snapshot<'_>, String> {
        let snapshot = self.objects.snapshot(self.compiler.cluster());
        if self.objects.watched.is_listed() {
            Ok(snapshot)
        } else {
            self.objects.watched.currency().map(|()| snapshot)
        }
    }

    fn network(&self) -> Result<Network, String> {
        self.readiness()?;
        let ranges = self.objects.nodes.own()?.ranges.iter();
        Ok(Network {
            ranges: ranges.map(|&(range, gateway)| (range.to_string(), gateway)).collect(),
            services: self.service_ranges.iter().map(ToString::to_string).collect(),
            mtu: self.host.clone()?,
            userspace: self.ports.as_ref().is_some_and(ovsdb::Bridge::is_userspace),
        })
    }

    fn admission(&self, port: &str, addresses: &[IpAddr]) -> Result<(), String> {
        self.readiness()?;
        let (sandbox, _) = self.pods.admission(port, &self.compiler, &self.objects)?;
        if let Some(policy) = self.refused.policy_in(&sandbox.namespace) {
            return Err(format!("{policy} is past a limit, and not in force"));
        }
        self.check(port, addresses)
    }

    /// A pod that runs needs no API server, so with nothing listed there is nothing to hold against it.
    fn check(&self, port: &str, addresses: &[IpAddr]) -> Result<(), String> {
        if self.pipeline.is_none() {
            return Ok(());
        }
        let (sandbox, _) = self.pods.admission(port, &self.compiler, &self.objects)?;
        let is_same = BTreeSet::from_iter(addresses) == BTreeSet::from_iter(&sandbox.addresses);
        is_same
            .then_some(())
            .ok_or_else(|| format!("the port has the addresses {:?}", sandbox.addresses))
    }
}

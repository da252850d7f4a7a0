//! Answers what the plugin and `snapshot` ask on the agent's socket.
//!
//! Calls are answered after a batch is in force, so a success means that the flows are there. A call that
//! cannot succeed yet is tried again after each batch, until its time is up.

use std::collections::BTreeSet;
use std::mem::take;
use std::net::IpAddr;

use tenantflow::backend::ovsdb;
use tenantflow::model::{Kind, ObjectKey};

use super::EventLoop;
use crate::agent::provider;
use crate::protocol::{Assignment, Network, Request};

/// How long a refused attachment waits, as its grant may be on its way by another watch.
const GRANT_SECONDS: u32 = 3;
/// How long a node may be unready before it turns pods away, as it is while it lists a new CRD.
const RELIST_SECONDS: u32 = 3;

impl EventLoop {
    pub(super) fn answer_calls(&mut self) {
        for (request, caller, since) in take(&mut self.calls) {
            let may_wait = |seconds: &u32| since.elapsed().as_secs() < (*seconds).into();
            match &request {
                Request::Snapshot => caller.answer(self.snapshot()),
                Request::Check { port, addresses } => caller.answer(self.check(port, addresses)),
                Request::Network => match self.network() {
                    Err(_) if may_wait(&RELIST_SECONDS) => {
                        self.calls.push((request, caller, since))
                    }
                    outcome => caller.answer(outcome),
                },
                // The policy is in force only if the node is ready.
                Request::Policy { seconds, .. } => match self.readiness() {
                    Err(_) if may_wait(seconds) => self.calls.push((request, caller, since)),
                    outcome => caller.answer(outcome),
                },
                Request::Admission { port, addresses, seconds } => {
                    match self.admission(port, addresses) {
                        Err(_) if may_wait(seconds) => self.calls.push((request, caller, since)),
                        outcome => caller.answer(outcome),
                    }
                }
                Request::Assignment { namespace, pod, interface, seconds } => {
                    let pod = ObjectKey::namespaced(Kind::Pod, namespace, pod);
                    match self.assignment(&pod, interface) {
                        Err(_) if may_wait(seconds) => self.calls.push((request, caller, since)),
                        Ok(Assignment::Refused(_)) if may_wait(seconds.min(&GRANT_SECONDS)) => {
                            self.calls.push((request, caller, since));
                        }
                        outcome => caller.answer(outcome),
                    }
                }
            }
        }
    }

    fn network(&self) -> Result<Network, String> {
        self.readiness()?;
        let ranges = self.nodes.own()?.ranges.iter();
        Ok(Network {
            ranges: ranges.map(|&(range, gateway)| (range.to_string(), gateway)).collect(),
            services: self.services.ranges.iter().map(ToString::to_string).collect(),
            mtu: self.mtu()?,
            userspace: self.ports.as_ref().is_some_and(ovsdb::Bridge::is_userspace),
            mode: self.settings.mode,
        })
    }

    fn assignment(&self, pod: &ObjectKey, interface: &str) -> Result<Assignment, String> {
        self.readiness()?;
        let topology = self.compiler.topology();
        provider::assignment(topology, &self.settings, self.mtu()?, pod, interface)
    }

    fn admission(&self, port: &str, addresses: &[IpAddr]) -> Result<(), String> {
        self.readiness()?;
        let (sandbox, _) = self.pods.admission(port, &self.compiler)?;
        if let Some(policy) = self.refused.policy_in(&sandbox.namespace) {
            return Err(format!("{policy} is past a limit, and not in force"));
        }
        // The host's rules keep a pod from reaching anything by way of a translation that policy has not seen.
        let is_routed = |&address: &IpAddr| {
            self.host.as_ref().is_ok_and(|(_, routing)| routing.ranges.contains(&address.into()))
        };
        if self.settings.is_policy_only() && !addresses.iter().all(is_routed) {
            return Err("the host has no rules for its addresses yet".to_owned());
        }
        self.check(port, addresses)
    }

    /// CHECK succeeds until the first table is installed, so that running pods survive an outage of the
    /// API server.
    fn check(&self, port: &str, addresses: &[IpAddr]) -> Result<(), String> {
        if self.installed.pipeline.is_none() {
            return Ok(());
        }
        let (sandbox, _) = self.pods.admission(port, &self.compiler)?;
        if BTreeSet::from_iter(addresses) != BTreeSet::from_iter(&sandbox.addresses) {
            return Err(format!("the port has the addresses {:?}", sandbox.addresses));
        }
        Ok(())
    }
}

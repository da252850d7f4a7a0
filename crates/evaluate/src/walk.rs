//! The walk takes one connection through the tiers, on the client's side and on the server's.
//!
//! In each tier, the first enforced rule that matches decides. Accept and Deny end the side, and Pass
//! skips the rest of the tier. A side that no rule decides accepts. Rules that audit never change a
//! verdict: the walk only notes what they would have done.

use tenantflow_cluster::{Action, Family, Mode, Pod, Service, Side, Tier};

use crate::inventory::Holder;
use crate::tiers::TIERS;
use crate::{Connection, Evaluator, Exemption, Outcome, Peer, Rule, SideVerdict, Step, Verdict};

impl Evaluator<'_> {
    /// The verdict on `connection`. Both sides are judged, even if the first denies.
    pub fn evaluate(&self, connection: &Connection) -> Verdict {
        Verdict {
            egress: self.judge(connection, Side::Egress),
            ingress: self.judge(connection, Side::Ingress),
        }
    }

    fn judge(&self, connection: &Connection, side: Side) -> SideVerdict {
        let Connection { ref network, client, server, service, is_hairpin } = *connection;
        let (own_address, peer_address) = match side {
            Side::Egress => (client, server),
            Side::Ingress => (server, client),
        };
        let subject = match self.inventory.holder(network, own_address) {
            Holder::Pod(pod) => pod,
            Holder::UnknownPod => return SideVerdict::Exempt(Exemption::UnknownPod),
            Holder::Other => return SideVerdict::Exempt(Exemption::NotAPod),
        };
        let peer = self.peer(network, peer_address);
        let is_to_itself = peer.pod().is_some_and(|peer| std::ptr::eq(peer, subject));
        if is_to_itself && !is_hairpin {
            return SideVerdict::Exempt(Exemption::OwnAddress);
        }
        if side == Side::Ingress && self.inventory.is_node_of(subject, network, peer_address) {
            return SideVerdict::Exempt(Exemption::OwnNode);
        }
        // One family's ICMP is just another protocol in the other family.
        let service = match service {
            Service::Icmp(message) if message.family != Family::of(client) => {
                Service::Other(service.protocol_number())
            }
            Service::Port(..) | Service::Icmp(_) | Service::Other(_) => service,
        };
        let walk = Walk { evaluator: self, side, subject, peer, service, is_hairpin: is_to_itself };
        SideVerdict::Judged { pod: subject.key(), steps: walk.steps() }
    }
}

/// One side of one connection.
struct Walk<'a> {
    evaluator: &'a Evaluator<'a>,
    side: Side,
    /// The pod whose side it is.
    subject: &'a Pod,
    /// The other end.
    peer: Peer<'a>,
    service: Service,
    is_hairpin: bool,
}

impl<'a> Walk<'a> {
    /// The tiers, up to the one that decides.
    fn steps(&self) -> Vec<Step> {
        let mut steps = Vec::<Step>::new();
        for tier in TIERS {
            // Once an audit rule would have decided, no later one would have been asked.
            let audits = !steps.iter().flat_map(|step| &step.audited).any(Outcome::decides);
            if steps.push_mut(self.step(tier, audits)).outcome.decides() {
                break;
            }
        }
        steps
    }

    /// What the first enforced rule that matches does, and what the first audit rule before it would.
    fn step(&self, tier: Tier, audits: bool) -> Step {
        let mut audited = None;
        for rule in self.rules(tier).filter(|rule| self.matches(rule)) {
            match rule.mode() {
                Mode::Enforce => return Step { tier, outcome: self.outcome(rule), audited },
                // Isolation would not deny a hairpin, so there is nothing to report.
                Mode::Audit if self.is_hairpin && rule.isolates() => {}
                Mode::Audit if audits && audited.is_none() => audited = Some(self.outcome(rule)),
                Mode::Audit => {}
            }
        }
        Step { tier, outcome: Outcome::NoMatch, audited }
    }

    fn rules(&self, tier: Tier) -> impl Iterator<Item = &'a Rule<'a>> {
        let namespace = self.evaluator.inventory.namespace(self.subject);
        self.evaluator.tiers.rules(self.subject, namespace, self.side, tier)
    }

    fn matches(&self, rule: &Rule<'a>) -> bool {
        let server = match self.side {
            Side::Egress => self.peer.pod(),
            Side::Ingress => Some(self.subject),
        };
        rule.matches_service(self.service, server)
            && self.evaluator.matches_peer(rule, self.subject, self.peer)
    }

    fn outcome(&self, rule: &Rule) -> Outcome {
        match if self.is_hairpin { rule.hairpin_action() } else { rule.action } {
            Action::Accept => Outcome::Accept(rule.origin.clone()),
            Action::Pass => Outcome::Pass(rule.origin.clone()),
            Action::Deny if rule.isolates() => {
                // Every policy that isolates the pod is a cause. A budget is named only once.
                let causes = self.rules(rule.origin.tier);
                let causes = causes.filter(|other| other.isolates() && other.mode() == rule.mode());
                let mut origins = Vec::from_iter(causes.map(|cause| cause.origin.clone()));
                origins.dedup();
                Outcome::Isolated(origins)
            }
            Action::Deny => Outcome::Deny(rule.origin.clone()),
        }
    }
}

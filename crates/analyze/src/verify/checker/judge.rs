//! The judge compares what the flows do with a set of packets against what policy requires.
//!
//! Each check computes the set of the packets that break one requirement, and passes only if that is empty.
//! Otherwise the most ordinary of them becomes the counterexample.

use tenantflow_cluster::{Icmp, Side, address_bits};
use tenantflow_compile::flow::Field;
use tenantflow_compile::{Conntrack, Passage};

use super::Checker;
use super::packets::SentPackets;
use crate::packet::slot;
use crate::verify::diagram::Set;
use crate::verify::difference::{Counterexample, Fault};
use crate::verify::executor::{Effect, RunContext, Unexecutable};
use crate::verify::peers::variable;
use crate::verify::scope::Scope;
use crate::verify::value::Value;
use crate::{Packet, Tracking};

/// What policy requires of the flows behind one entry point.
struct Required {
    /// The packets that must leave. No other may.
    passes: Set,
    /// The packets that come from the pod's own node, which no ingress rule judges.
    exempt: Set,
    may_commit: Set,
    must_commit: Set,
    /// The first packets that the host forwards with the node's address.
    must_mark: Set,
    /// The first packets that the host originates.
    must_not_mark: Set,
    /// The zone that the layout gives the network, if the stage's host chooses that.
    zone: Option<Value>,
    /// The packets that go to a local pod in the standalone pipeline, and must get its MAC.
    to_pod: Set,
}

/// A fault, and some of the packets that show it.
type Violation = (Fault, Set);

/// Passes if there is no packet with this fault.
fn forbid(fault: Fault, packets: Set) -> Result<(), Violation> {
    if packets == Set::NONE { Ok(()) } else { Err((fault, packets)) }
}

impl Checker<'_> {
    /// `judges` says whether the entry point is for the egress side, and whether for the ingress side.
    pub(super) fn send(
        &mut self,
        sent: &SentPackets,
        tracking: &Tracking,
        entry_point: Passage,
        judges: [bool; 2],
    ) -> Result<(), Box<Counterexample>> {
        let scope = self.scope;
        let mut fields = sent.fields.clone();
        if scope.layout.conntrack == Conntrack::Host {
            self.executor.track(&mut fields, tracking);
            fields[slot(Field::CtZone)] = self.executor.values.free(variable(Field::CtZone), 16);
        }
        let required = self.required(sent, &fields, tracking, judges);
        let context = RunContext { is_exit: &|table| scope.is_exit(entry_point, table), tracking };
        let outcome = match self.executor.run(context, entry_point.entry, &fields, sent.packets) {
            Ok(paths) => paths.into_iter().try_for_each(|(state, (packets, _))| {
                self.check_delivery(sent, &required, entry_point, &state.effects, packets)?;
                self.check_tracking(sent, &required, &state.effects, packets)
            }),
            Err(Unexecutable(packets)) => Err((Fault::Unexecutable, packets)),
        };
        let Err((fault, packets)) = outcome else { return Ok(()) };

        let packets = self.most_ordinary(&fields, packets, *tracking == Tracking::Reply);
        let values = &self.executor.values;
        let witness = values.bdd.witness(packets);
        let is_judged = |&side: &Side| {
            judges[side as usize]
                && values.bdd.contains(sent.local[side as usize], &witness)
                && !(side == Side::Ingress && values.bdd.contains(required.exempt, &witness))
        };
        let judged = Side::ALL.into_iter().filter(is_judged).collect();
        let packet = Packet {
            slots: fields.iter().map(|&value| values.evaluate(value, &witness)).collect(),
        };
        Err(Counterexample { fault, packet, tracking: tracking.clone(), entry_point, judged }
            .into())
    }

    fn required(
        &mut self,
        sent: &SentPackets,
        fields: &[Value],
        tracking: &Tracking,
        judges: [bool; 2],
    ) -> Required {
        let Scope { layout, standalone, .. } = self.scope;
        let opens = *tracking == Tracking::New;
        let is_reply = *tracking == Tracking::Reply;
        let zone = match layout.conntrack {
            Conntrack::Stage(zone) => {
                standalone.is_none().then(|| self.executor.zone(fields, zone))
            }
            Conntrack::Host => Some(fields[slot(Field::CtZone)]),
        };
        let values = &mut self.executor.values;
        let mut from_host = Set::NONE;
        if let Some(mark) = layout.host_origin {
            from_host = values.matching(fields[slot(mark.field)], mark.value, mark.mask);
            if is_reply {
                // A reply lacks the host's mark, so the connection must not be marked as forwarded.
                let is_own =
                    values.matching(fields[slot(Field::CtMark)], 0, 1 << layout.forwarded_mark());
                from_host = values.bdd.or(from_host, is_own);
            }
        }
        let bdd = &mut values.bdd;
        let exempt = bdd.and(sent.from_node, from_host);
        let sides = [sent.allowed[0], bdd.or(sent.allowed[1], exempt)];
        let [egress, ingress] =
            [0, 1].map(|side| if judges[side] { sides[side] } else { Set::ALL });
        let passes = bdd.and(egress, ingress);
        // With an entry point for each side, the last that has a local pod commits.
        let commits = match judges {
            [true, false] => bdd.minus(Set::ALL, sent.local[1]),
            [false, true] => sent.local[1],
            _ => Set::ALL,
        };
        let node_opens = bdd.and(sent.from_node, (opens && layout.host_origin.is_some()).into());
        let forwarded = bdd.minus(node_opens, from_host);
        Required {
            passes,
            exempt,
            may_commit: if judges[0] && opens { bdd.and(sides[0], sides[1]) } else { passes },
            must_commit: bdd.and(commits, (opens && layout.conntrack != Conntrack::Host).into()),
            must_mark: bdd.and(forwarded, commits),
            must_not_mark: bdd.and(node_opens, from_host),
            zone,
            to_pod: bdd.and(sent.local[usize::from(!is_reply)], standalone.is_some().into()),
        }
    }

    /// The fields by which conntrack knows a connection.
    fn tuple(&self) -> [Field; 4] {
        let family = self.spec.family;
        [Field::source(family), Field::destination(family), Field::TcpSrc, Field::TcpDst]
    }

    /// Checks that `packets`, which all have these effects, leave once and unchanged if and only if they are allowed.
    fn check_delivery(
        &mut self,
        sent: &SentPackets,
        required: &Required,
        entry_point: Passage,
        effects: &[Effect],
        packets: Set,
    ) -> Result<(), Violation> {
        let unchanged =
            self.tuple().into_iter().chain([Field::VlanTci, Field::IpTtl, Field::EthSrc]);
        let values = &mut self.executor.values;
        let allowed = values.bdd.and(packets, required.passes);
        let is_denial = |effect: &&Effect| matches!(effect, Effect::Exit(table, _) if Some(*table) == self.scope.layout.deny);
        let leaves = |effect: &&Effect| matches!(effect, Effect::Output(..) | Effect::Exit(..));
        let leaving = Vec::from_iter(effects.iter().filter(leaves));
        if leaving.iter().all(is_denial) {
            return forbid(Fault::Denied, values.bdd.and(allowed, sent.attached));
        }
        forbid(Fault::Allowed, values.bdd.minus(packets, allowed))?;
        let (arrived, fields) = match leaving[..] {
            [Effect::Output(port, fields)] if self.scope.standalone.is_some() => {
                (values.equal_to(sent.port, (*port).into()), fields)
            }
            [Effect::Exit(table, fields)] => ((*table == entry_point.accept).into(), fields),
            _ => return forbid(Fault::Misdelivered, allowed),
        };
        let arrived = values.bdd.and(arrived, sent.attached);
        forbid(Fault::Misdelivered, values.bdd.minus(allowed, arrived))?;
        for slot in unchanged.map(slot) {
            forbid(
                Fault::Misdelivered,
                values.differing(fields[slot], sent.fields[slot], allowed),
            )?;
        }
        let to_pod = values.bdd.and(allowed, required.to_pod);
        let to_others = values.bdd.minus(allowed, to_pod);
        let mac = slot(Field::EthDst);
        forbid(Fault::Misdelivered, values.differing(fields[mac], sent.mac, to_pod))?;
        forbid(Fault::Misdelivered, values.differing(fields[mac], sent.fields[mac], to_others))
    }

    /// Checks that `packets` are tracked as they were sent, and are committed and marked as required.
    fn check_tracking(
        &mut self,
        sent: &SentPackets,
        required: &Required,
        effects: &[Effect],
        packets: Set,
    ) -> Result<(), Violation> {
        let tuple = self.tuple().map(slot);
        let values = &mut self.executor.values;
        let allowed = values.bdd.and(packets, required.passes);
        let delivered = values.bdd.and(allowed, sent.attached);
        if effects.iter().any(|effect| matches!(effect, Effect::Commit(..))) {
            forbid(Fault::Committed, values.bdd.minus(packets, required.may_commit))?;
        } else {
            forbid(Fault::Untracked, values.bdd.and(delivered, required.must_commit))?;
        }
        let mut marked = Set::NONE;
        for effect in effects {
            if let Effect::Commit(_, fields) = effect {
                let place = self.scope.layout.forwarded_mark().into();
                marked = values.bdd.or(marked, values.bit(fields[slot(Field::CtMark)], place));
            }
        }
        let marked = values.bdd.and(packets, marked);
        let to_mark = values.bdd.and(delivered, required.must_mark);
        forbid(Fault::Untracked, values.bdd.minus(to_mark, marked))?;
        forbid(Fault::Untracked, values.bdd.and(marked, required.must_not_mark))?;
        let with_ports = values.bdd.minus(packets, sent.portless);
        for effect in effects {
            let (Effect::Track(_, fields) | Effect::Commit(_, fields)) = effect else { continue };
            for slot in tuple {
                let changed = values.differing(fields[slot], sent.fields[slot], with_ports);
                forbid(Fault::Untracked, changed)?;
            }
        }
        forbid(Fault::Untracked, self.in_wrong_zone(required, effects, packets))
    }

    /// Some of the packets that are tracked in another network's zone or in another than the rest of
    /// their connection, or are committed in another than tracked them.
    fn in_wrong_zone(&mut self, required: &Required, effects: &[Effect], packets: Set) -> Set {
        let values = &mut self.executor.values;
        let mut tracked = required.zone.filter(|_| self.scope.layout.conntrack == Conntrack::Host);
        for effect in effects {
            let wrong = match *effect {
                Effect::Track(zone, _) if self.scope.layout.conntrack == Conntrack::Host => {
                    tracked.map_or(packets, |tracked| values.differing(zone, tracked, packets))
                }
                Effect::Track(zone, _) => {
                    if tracked.replace(zone).is_none() {
                        let known = self.zones.entry(zone).or_insert(Set::NONE);
                        *known = values.bdd.or(*known, packets);
                        for (&other, &known) in self.zones.iter().filter(|seen| *seen.0 != zone) {
                            let both = values.bdd.and(known, packets);
                            let split = values.differing(zone, other, both);
                            if split != Set::NONE {
                                return split;
                            }
                        }
                    }
                    let claim = |zone| self.owners.claim(zone, self.spec.network);
                    match (values.constant(zone), self.executor.zone_choices.get(&zone)) {
                        _ if required.zone == Some(zone) => Set::NONE,
                        (Some(zone), _) if claim(zone) => Set::NONE,
                        (None, Some(choices)) => {
                            let own = required.zone.and_then(|own| values.constant(own));
                            let taken = choices.iter().filter(|&&(zone, _)| {
                                own != Some(zone.into()) && !claim(zone.into())
                            });
                            let taken = Vec::from_iter(taken.map(|&(_, packets)| packets));
                            let taken = values.bdd.union(&taken);
                            values.bdd.and(taken, packets)
                        }
                        _ => packets,
                    }
                }
                Effect::Commit(zone, _) => {
                    tracked.map_or(packets, |tracked| values.differing(zone, tracked, packets))
                }
                Effect::Output(..) | Effect::Exit(..) => Set::NONE,
            };
            if wrong != Set::NONE {
                return wrong;
            }
        }
        Set::NONE
    }

    /// Narrows a set to the packets that look most like real ones.
    fn most_ordinary(&mut self, fields: &[Value], mut packets: Set, reply: bool) -> Set {
        let values = &mut self.executor.values;
        let [client, server] =
            if reply { [Field::TcpDst, Field::TcpSrc] } else { [Field::TcpSrc, Field::TcpDst] };
        let is_icmp = [1, 58].contains(&values.ones(fields[slot(Field::IpProto)]));
        let echo = Icmp::echo(self.spec.family);
        let echo = if reply { echo.reply() } else { echo };
        let mut preferred = vec![(Field::IpProto, 47), (Field::IpTtl, 64)];
        preferred.extend(match is_icmp {
            true => [(Field::IcmpCode, 0), (Field::IcmpType, echo.r#type.into())],
            false => [(client, 40_000), (server, 80)],
        });
        let preferred = preferred.into_iter().map(|(field, number)| (fields[slot(field)], number));
        let ranges = self.batch.endpoints.iter().filter(|peer| peer.range.is_some());
        let examples = ranges.map(|peer| (self.peers.address, address_bits(peer.address)));
        for (value, number) in preferred.chain(examples) {
            let having = values.equal_to(value, number);
            let narrowed = values.bdd.and(packets, having);
            packets = if narrowed == Set::NONE { packets } else { narrowed };
        }
        packets
    }
}

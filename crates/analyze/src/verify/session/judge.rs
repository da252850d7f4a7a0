//! Holds what comes of a volley against policy.

use tenantflow_compile::flow::Field;
use tenantflow_compile::{Conntrack, Passage};
use tenantflow_model::Side;
use tenantflow_model::address_bits;

use crate::packet::slot;
use crate::verify::Fault;
use crate::verify::crowd::variable;
use crate::verify::diagram::Set;
use crate::verify::machine::{Astray, Effect, Errand};
use crate::verify::value::Value;
use crate::{Packet, Tracking};

use super::volley::Volley;
use super::{Miss, Session};

/// What policy asks of a passage.
struct Wanted {
    passes: Set,
    may_commit: Set,
    must_commit: Set,
    /// The first packets that the host forwards with the node's address, and those that it originates.
    must_mark: Set,
    must_not_mark: Set,
    /// The zone that the layout gives the network, if the stage's host chooses that.
    zone: Option<Value>,
    to_pod: Set,
}

impl Session<'_> {
    /// `judges` says whether the passage is for the egress side, and whether for the ingress side.
    pub(super) fn send(
        &mut self,
        volley: &Volley,
        tracking: &Tracking,
        passage: Passage,
        judges: [bool; 2],
    ) -> Result<(), Box<Miss>> {
        let (scope, mut fields) = (self.scope, volley.fields.clone());
        if scope.layout.conntrack == Conntrack::Host {
            self.machine.track(&mut fields, tracking);
            fields[slot(Field::CtZone)] = self.machine.values.free(variable(Field::CtZone), 16);
        }
        let values = &mut self.machine.values;
        let mut marked = scope.layout.host_origin.map_or(Set::NONE, |mark| {
            values.matching(fields[slot(mark.field)], mark.value, mark.mask)
        });
        let has_exemption = scope.layout.host_origin.is_some();
        if has_exemption && *tracking == Tracking::Reply {
            let is_own =
                values.matching(fields[slot(Field::CtMark)], 0, 1 << scope.layout.forwarded_mark());
            marked = values.diagrams.or(marked, is_own);
        }
        let exempt = values.diagrams.and(volley.from_node, marked);
        let sides = [volley.allowed[0], values.diagrams.or(volley.allowed[1], exempt)];
        let [egress, ingress] =
            [0, 1].map(|side| if judges[side] { sides[side] } else { Set::ALL });
        // With a passage for each side, the last that has a local pod commits.
        let commits = match judges {
            [true, false] => values.diagrams.minus(Set::ALL, volley.local[1]),
            [false, true] => volley.local[1],
            _ => Set::ALL,
        };
        let opening = Set::from(has_exemption && *tracking == Tracking::New);
        let [from_node, commits_node] =
            [opening, commits].map(|set| values.diagrams.and(set, volley.from_node));
        let forwarded = values.diagrams.minus(from_node, marked);
        let wanted = Wanted {
            must_mark: values.diagrams.and(forwarded, commits_node),
            must_not_mark: values.diagrams.and(from_node, marked),
            passes: values.diagrams.and(egress, ingress),
            may_commit: if judges[0] && *tracking == Tracking::New {
                values.diagrams.and(sides[0], sides[1])
            } else {
                values.diagrams.and(egress, ingress)
            },
            must_commit: if *tracking == Tracking::New && scope.layout.conntrack != Conntrack::Host
            {
                commits
            } else {
                Set::NONE
            },
            zone: match scope.layout.conntrack {
                Conntrack::Stage(zone) if scope.standalone.is_none() => {
                    Some(self.machine.zone(&fields, zone))
                }
                Conntrack::Host => Some(fields[slot(Field::CtZone)]),
                _ => None,
            },
            to_pod: volley.local[usize::from(*tracking != Tracking::Reply)],
        };
        let errand = Errand { is_exit: &|table| scope.is_exit(passage, table), tracking };
        let found = match self.machine.run(errand, passage.entry, fields.clone(), volley.packets) {
            Ok(paths) => paths.into_iter().find_map(|(state, (packets, _))| {
                self.judge(volley, &wanted, passage, &state.effects, packets).err()
            }),
            Err(Astray(packets)) => Some((Fault::Astray, packets)),
        };
        let Some((fault, packets)) = found else { return Ok(()) };
        let packets = self.plainest(&fields, packets, *tracking == Tracking::Reply);
        let (values, diagrams) = (&self.machine.values, &self.machine.values.diagrams);
        let witness = diagrams.witness(packets);
        let is_judged = |side: &Side| {
            judges[*side as usize]
                && diagrams.contains(volley.local[*side as usize], &witness)
                && !(*side == Side::Ingress && diagrams.contains(exempt, &witness))
        };
        let packet =
            Packet { slots: fields.iter().map(|&it| values.evaluate(it, &witness)).collect() };
        Err(Miss {
            fault,
            packet,
            tracking: tracking.clone(),
            passage,
            judged: Side::ALL.into_iter().filter(is_judged).collect(),
        }
        .into())
    }

    fn judge(
        &mut self,
        volley: &Volley,
        wanted: &Wanted,
        passage: Passage,
        effects: &[Effect],
        packets: Set,
    ) -> Result<(), (Fault, Set)> {
        let values = &mut self.machine.values;
        let none =
            |fault, packets| if packets == Set::NONE { Ok(()) } else { Err((fault, packets)) };
        let tuple = [
            Field::source(self.terrain.family),
            Field::destination(self.terrain.family),
            Field::TcpSrc,
            Field::TcpDst,
        ];
        let allowed = values.diagrams.and(packets, wanted.passes);
        let (denied, due) =
            (values.diagrams.minus(packets, allowed), values.diagrams.and(allowed, volley.plugged));
        let is_denial = |it: &Effect| matches!(it, Effect::Exit(table, _) if Some(*table) == self.scope.layout.deny);
        let leaving = Vec::from_iter(
            effects.iter().filter(|it| matches!(it, Effect::Output(..) | Effect::Exit(..))),
        );
        if leaving.iter().all(|it| is_denial(it)) {
            none(Fault::Denied, due)?;
        } else {
            none(Fault::Allowed, denied)?;
            let (arrived, fields) = match leaving[..] {
                [Effect::Output(port, fields)] if self.scope.standalone.is_some() => {
                    (values.equal_to(volley.port, (*port).into()), fields)
                }
                [Effect::Exit(table, fields)] => ((*table == passage.accept).into(), fields),
                _ => return none(Fault::Misdelivered, allowed),
            };
            let arrived = values.diagrams.and(arrived, volley.plugged);
            none(Fault::Misdelivered, values.diagrams.minus(allowed, arrived))?;
            for field in tuple.into_iter().chain([Field::VlanTci, Field::IpTtl, Field::EthSrc]) {
                none(
                    Fault::Misdelivered,
                    values.differing(fields[slot(field)], volley.fields[slot(field)], allowed),
                )?;
            }
            let to_pod = if self.scope.standalone.is_some() {
                values.diagrams.and(allowed, wanted.to_pod)
            } else {
                Set::NONE
            };
            none(
                Fault::Misdelivered,
                values.differing(fields[slot(Field::EthDst)], volley.mac, to_pod),
            )?;
            let (as_sent, to_others) =
                (volley.fields[slot(Field::EthDst)], values.diagrams.minus(allowed, to_pod));
            none(
                Fault::Misdelivered,
                values.differing(fields[slot(Field::EthDst)], as_sent, to_others),
            )?;
        }
        if effects.iter().any(|it| matches!(it, Effect::Commit(..))) {
            none(Fault::Committed, values.diagrams.minus(packets, wanted.may_commit))?;
        } else {
            none(Fault::Untracked, values.diagrams.and(due, wanted.must_commit))?;
        }
        let mut marked = Set::NONE;
        for effect in effects {
            if let Effect::Commit(_, fields) = effect {
                let bit = values
                    .bit(fields[slot(Field::CtMark)], self.scope.layout.forwarded_mark().into());
                marked = values.diagrams.or(marked, bit);
            }
        }
        let (to_mark, marked) =
            (values.diagrams.and(due, wanted.must_mark), values.diagrams.and(packets, marked));
        none(Fault::Untracked, values.diagrams.minus(to_mark, marked))?;
        none(Fault::Untracked, values.diagrams.and(marked, wanted.must_not_mark))?;
        let with_ports = values.diagrams.minus(packets, volley.portless);
        for effect in effects {
            if let Effect::Track(_, fields) | Effect::Commit(_, fields) = effect {
                for slot in tuple.map(slot) {
                    none(
                        Fault::Untracked,
                        values.differing(fields[slot], volley.fields[slot], with_ports),
                    )?;
                }
            }
        }
        none(Fault::Untracked, self.in_wrong_zone(wanted, effects, packets))
    }

    /// Some of the packets that are tracked in another network's zone or in another than the rest of
    /// their connection, or are committed in another than tracked them.
    fn in_wrong_zone(&mut self, wanted: &Wanted, effects: &[Effect], packets: Set) -> Set {
        let values = &mut self.machine.values;
        let mut tracked = wanted.zone.filter(|_| self.scope.layout.conntrack == Conntrack::Host);
        for effect in effects {
            let wrong = match *effect {
                Effect::Track(zone, _) if self.scope.layout.conntrack == Conntrack::Host => {
                    tracked.map_or(packets, |tracked| values.differing(zone, tracked, packets))
                }
                Effect::Track(zone, _) => {
                    if tracked.replace(zone).is_none() {
                        let known = self.zones.entry(zone).or_insert(Set::NONE);
                        *known = values.diagrams.or(*known, packets);
                        for (&other, &known) in self.zones.iter().filter(|seen| *seen.0 != zone) {
                            let both = values.diagrams.and(known, packets);
                            let split = values.differing(zone, other, both);
                            if split != Set::NONE {
                                return split;
                            }
                        }
                    }
                    let claim = |zone| self.owners.claim(zone, self.terrain.network);
                    match (values.constant(zone), self.machine.zone_choices.get(&zone)) {
                        _ if wanted.zone == Some(zone) => Set::NONE,
                        (Some(zone), _) if claim(zone) => Set::NONE,
                        (None, Some(choices)) => {
                            let own = wanted.zone.and_then(|own| values.constant(own));
                            let taken = choices.iter().filter(|&&(zone, _)| {
                                own != Some(zone.into()) && !claim(zone.into())
                            });
                            let taken = values
                                .diagrams
                                .union(&Vec::from_iter(taken.map(|choice| choice.1)));
                            values.diagrams.and(taken, packets)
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
    fn plainest(&mut self, fields: &[Value], mut packets: Set, reply: bool) -> Set {
        let [client, server] =
            if reply { [Field::TcpDst, Field::TcpSrc] } else { [Field::TcpSrc, Field::TcpDst] };
        let echo = (Field::Icmpv6Type, 128 + u128::from(reply));
        let wishes = [
            (Field::IpProto, 47),
            (Field::IpTtl, 64),
            (client, 40_000),
            (Field::Icmpv6Code, 0),
            (server, 80),
            echo,
        ];
        let is_icmp = [1, 58].contains(&self.machine.values.ones(fields[slot(Field::IpProto)]));
        let wishes = wishes
            .into_iter()
            .filter(|it| is_icmp || ![Field::Icmpv6Type, Field::Icmpv6Code].contains(&it.0));
        let examples =
            self.terrain.lanes[self.crowd.lanes.clone()].iter().filter(|it| it.range.is_some());
        let examples = examples.map(|it| (self.crowd.address, address_bits(it.address)));
        for (value, number) in
            wishes.map(|(field, number)| (fields[slot(field)], number)).chain(examples)
        {
            let wished = self.machine.values.equal_to(value, number);
            packets = Some(self.machine.values.diagrams.and(packets, wished))
                .filter(|&it| it != Set::NONE)
                .unwrap_or(packets);
        }
        packets
    }
}

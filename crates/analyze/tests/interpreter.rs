//! The interpreter on small tables whose behaviour ovs-actions(7) and ovs-fields(7) fix.

use Action::{Commit, Output, Pop, Push, Resubmit, Track};
use tenantflow_analyze::{Interpreter, Packet, RunError, Tracking};
use tenantflow_cluster::{Cidr, Family};
use tenantflow_compile::flow::{
    Action, CtState, Field, Flow, FlowTable, Match, Register, Subfield, Term, Zone,
};
use tenantflow_evaluate::Connection;

const A: Register = Register::ALL[0];
const B: Register = Register::ALL[1];
const C: Register = Register::ALL[15];
const CLIENT: u128 = 0x0a00_0001;

fn flow(table: u8, priority: u16, matches: Match, actions: &[Action]) -> Flow {
    Flow::new(table, priority, matches, actions).unwrap()
}

fn always(table: u8, actions: &[Action]) -> Flow {
    flow(table, 0, Match::any(), actions)
}

fn is(field: impl Into<Subfield>, value: u128) -> Match {
    Match::any().exact(field, value)
}

fn clause(id: u32, clause: u8) -> Action {
    Action::Conjunction { id, clause, clauses: 2 }
}

fn table(flows: impl IntoIterator<Item = Flow>) -> FlowTable {
    let mut table = FlowTable::default();
    flows.into_iter().for_each(|flow| table.insert(flow).unwrap());
    table
}

fn udp() -> Packet {
    let (client, server) = ("10.0.0.1".parse().unwrap(), "10.0.0.2".parse().unwrap());
    Packet::ip(client, server, 17).unwrap().with_ports(40000, 53)
}

fn registers(a: u128, b: u128) -> Packet {
    udp().with(A, a).with(B, b)
}

fn ports(flows: &FlowTable, packet: Packet) -> Result<Vec<u16>, RunError> {
    let trace = Interpreter::new(flows).run(0, packet, &Tracking::New)?;
    Ok(trace.outputs.iter().map(|output| output.port).collect())
}

/// The packet as it reaches table 9.
fn at_exit(flows: &FlowTable, packet: Packet, tracking: &Tracking) -> Packet {
    let mut trace = Interpreter::new(flows).with_exits([9]).run(0, packet, tracking).unwrap();
    assert_eq!(trace.exits.len(), 1, "{trace}");
    trace.exits.remove(0).packet
}

#[test]
fn the_highest_priority_wins_across_masks() {
    let prefix = |text: &str| {
        Match::ip(Family::V4).with(Term::prefix(Field::Ipv4Src, text.parse::<Cidr>().unwrap()))
    };
    let flows = table([
        flow(0, 1, prefix("10.0.0.1/32"), &[Output(1)]),
        flow(0, 2, prefix("10.0.0.0/8"), &[Output(2)]),
        flow(0, 3, prefix("10.0.0.2/31"), &[Output(3)]),
    ]);
    assert_eq!(ports(&flows, udp()), Ok(vec![2]));
    assert_eq!(ports(&flows, udp().with(Field::Ipv4Src, CLIENT + 2)), Ok(vec![3]));
    assert_eq!(ports(&flows, udp().with(Field::Ipv4Src, 1)), Ok(vec![]));
}

#[test]
fn a_conjunction_needs_all_clauses_at_one_priority() {
    let flows = table([
        flow(0, 5, is(A, 1), &[clause(7, 1)]),
        flow(0, 5, is(B, 1), &[clause(7, 2)]),
        flow(0, 4, is(B, 2), &[clause(7, 2)]),
        flow(0, 5, is(Field::ConjId, 7), &[Output(1)]),
        // This hides behind the clause that has its match.
        flow(0, 3, is(A, 1), &[Output(2)]),
    ]);
    assert_eq!(ports(&flows, registers(1, 1)), Ok(vec![1]));
    assert_eq!(ports(&flows, registers(1, 2)), Ok(vec![2]));
    assert_eq!(ports(&flows, registers(0, 1)), Ok(vec![]));
}

#[test]
fn a_conj_id_flow_competes_at_its_own_priority() {
    let flows = table([
        flow(0, 9, is(A, 1), &[clause(7, 1)]),
        flow(0, 9, is(B, 1), &[clause(7, 2)]),
        flow(0, 5, is(C, 1), &[Output(2)]),
        flow(0, 1, is(Field::ConjId, 7), &[Output(1)]),
    ]);
    assert_eq!(ports(&flows, registers(1, 1)), Ok(vec![1]));
    assert_eq!(ports(&flows, registers(1, 1).with(C, 1)), Ok(vec![2]));
}

#[test]
fn one_flow_cannot_be_both_clauses() {
    let both = flow(0, 5, is(A, 1), &[clause(7, 1), clause(7, 2)]);
    let flows = table([both, flow(0, 5, is(Field::ConjId, 7), &[Output(1)])]);
    assert_eq!(ports(&flows, registers(1, 0)), Ok(vec![]));
}

#[test]
fn a_tie_between_different_actions_is_an_error() {
    let plain = table([flow(0, 5, is(A, 1), &[Output(1)]), flow(0, 5, is(B, 1), &[Output(2)])]);
    assert_eq!(ports(&plain, registers(1, 0)), Ok(vec![1]));
    assert!(matches!(ports(&plain, registers(1, 1)), Err(RunError::Ambiguous(..))));

    let conjunctive = table([
        flow(0, 5, is(A, 1), &[clause(7, 1), clause(8, 1)]),
        flow(0, 5, is(B, 1), &[clause(7, 2), clause(8, 2)]),
        flow(0, 5, is(Field::ConjId, 7), &[Output(1)]),
        flow(0, 5, is(Field::ConjId, 8), &[Output(2)]),
    ]);
    assert!(matches!(ports(&conjunctive, registers(1, 1)), Err(RunError::Ambiguous(..))));
}

#[test]
fn a_tie_that_only_names_another_rule_is_listed() {
    let rule = |register, id: u32| {
        flow(0, 5, is(register, 1), &[Action::set(C, id.into()), Output(1)]).with_cookie(id.into())
    };
    let flows = table([rule(A, 11), rule(B, 12)]);
    let trace = Interpreter::new(&flows).run(0, registers(1, 1), &Tracking::New).unwrap();
    assert_eq!((trace.hits[0].flow.cookie(), trace.hits[0].ties[0].cookie()), (11, 12));
}

#[test]
fn resubmit_returns_and_output_skips_the_input_port() {
    let flows = table([
        always(0, &[Output(1), Resubmit(1), Resubmit(2), Output(3), Output(4)]),
        always(1, &[Output(2)]),
    ]);
    assert_eq!(ports(&flows, udp().with(Field::InPort, 3)), Ok(vec![1, 2, 4]));
}

#[test]
fn resubmits_nest_64_deep_unless_they_go_forward() {
    let countdown = |from: u128| {
        let step = |n| flow(0, 1, is(A, n), &[Action::set(A, n - 1), Resubmit(0)]);
        ports(&table((1..=from).map(step).chain([always(0, &[Output(1)])])), registers(from, 0))
    };
    assert_eq!(countdown(64), Ok(vec![1]));
    assert!(matches!(countdown(65), Err(RunError::Limit { limit: 64, .. })));

    let chain = (0..250).map(|n| always(n, &[Resubmit(n + 1)]));
    assert_eq!(ports(&table(chain.chain([always(250, &[Output(1)])])), udp()), Ok(vec![1]));
}

#[test]
fn a_pass_has_4096_resubmits() {
    let calls = |extra: usize| {
        let first = [vec![Resubmit(1); 64], vec![Resubmit(2); extra], vec![Output(1)]].concat();
        ports(&table([always(0, &first), always(1, &vec![Resubmit(2); 63]), always(2, &[])]), udp())
    };
    assert_eq!(calls(0), Ok(vec![1]));
    assert!(matches!(calls(1), Err(RunError::Limit { limit: 4096, .. })));
}

#[test]
fn the_stack_swaps_and_survives_tracking() {
    let track = Track { zone: Zone::Fixed(1), table: 1 };
    let flows = table([
        flow(0, 0, Match::ip(Family::V4), &[Push(A.into()), Push(B.into()), track]),
        always(1, &[Pop(A.into()), Pop(B.into()), Resubmit(9)]),
    ]);
    let packet = at_exit(&flows, registers(1, 2), &Tracking::New);
    assert_eq!((packet.get(A), packet.get(B)), (2, 1));
    let underflow = table([always(0, &[Pop(A.into())])]);
    assert!(matches!(ports(&underflow, udp()), Err(RunError::StackUnderflow(_))));
}

#[test]
fn related_alone_hides_the_parent_from_move_but_not_from_push() {
    let related = Term::masked(Field::CtState, CtState::RELATED, CtState::RELATED);
    let from = Field::CtIpv4Src.into();
    let copies = [Action::Move { from, to: A.into() }, Push(from), Pop(B.into()), Resubmit(9)];
    let flows = table([flow(0, 0, Match::ip(Family::V4).with(related), &copies)]);
    let (client, server) = ("10.0.0.1".parse().unwrap(), "10.0.0.2".parse().unwrap());
    let parent = Connection::new(client, server, "tcp/80".parse().unwrap());
    let copied = |tracking: Tracking| {
        let packet = at_exit(&flows, udp().tracked(&tracking), &tracking);
        (packet.get(A), packet.get(B))
    };
    assert_eq!(copied(Tracking::RelatedToServer(parent.clone())), (0, CLIENT));
    assert_eq!(copied(Tracking::RelatedToClient(parent)), (CLIENT, CLIENT));
}

#[test]
fn tracking_forks_and_commit_untracks() {
    let zone = Zone::Field(Subfield::new(A, 8, 16).unwrap());
    let ip = || Match::ip(Family::V4);
    let flows = table([
        flow(0, 0, ip(), &[Track { zone, table: 1 }, Output(1)]),
        flow(1, 0, ip(), &[Output(2), Commit { zone: Zone::Fixed(5) }, Output(3)]),
    ]);
    let trace = Interpreter::new(&flows).run(0, registers(0x1234, 0), &Tracking::Reply).unwrap();
    let seen = |index: usize| {
        let packet = &trace.outputs[index].packet;
        (trace.outputs[index].port, packet.get(Field::CtState), packet.get(Field::CtTpDst))
    };
    let reply = CtState::TRACKED | CtState::ESTABLISHED | CtState::REPLY;
    assert_eq!([0, 1, 2].map(seen), [(1, 0, 0), (2, reply, 40000), (3, 0, 0)]);
    assert_eq!((trace.tracked, trace.commits), (vec![0x12], vec![5]));

    let endless = table([flow(0, 0, ip(), &[Track { zone, table: 0 }])]);
    assert!(matches!(ports(&endless, udp()), Err(RunError::Limit { limit: 6, .. })));
}

#[test]
fn only_actions_see_the_ports_of_a_first_fragment() {
    let to = Subfield::new(A, 0, 16).unwrap();
    let is_udp = || Match::protocol(Family::V4, 17);
    let flows = table([
        flow(0, 2, is_udp().exact(Field::UdpDst, 53), &[Action::set(A, 1), Resubmit(9)]),
        flow(0, 1, is_udp(), &[Action::Move { from: Field::UdpDst.into(), to }, Resubmit(9)]),
    ]);
    let copied =
        |fragment| at_exit(&flows, udp().with(Field::IpFrag, fragment), &Tracking::New).get(A);
    assert_eq!([0, 1, 3].map(copied), [1, 53, 0]);
}

#[test]
fn a_packet_displays_the_fields_of_its_protocol() {
    assert_eq!(
        udp().with(Field::InPort, 3).to_string(),
        "in_port=3,ip,nw_proto=17,nw_src=10.0.0.1,nw_dst=10.0.0.2,udp_src=40000,udp_dst=53"
    );
}

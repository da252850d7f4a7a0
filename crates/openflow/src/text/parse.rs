//! Parses flows as this crate and `ovs-ofctl dump-flows` print them.
//!
//! It knows the other names that `ovs-ofctl` has for our fields and actions, such as `tp_dst` and
//! `load`. Whatever it does not understand is an error and is never skipped, because a flow that
//! lacked a term or an action would treat packets differently.

use std::net::IpAddr;
use std::str::FromStr;

use tenantflow_net::address_bits;

use super::{CT_STATES, FRAGMENTS};
use crate::{
    Action, Family, Field, Flow, FlowError, Mac, Match, Meter, Protocol, Subfield, Term, Zone,
};

type Parsed<T> = Result<T, String>;

/// The keys before `actions=` that are no part of the match: the flow's place and cookie, and what
/// a dump says of it that has no bearing on packets.
const NOT_FIELDS: &str = "table priority cookie duration n_packets n_bytes idle_age hard_age \
    importance send_flow_rem reset_counts check_overlap no_packet_counts no_byte_counts";

/// The names of the reserved ports, from [`Action::IN_PORT`] up.
const RESERVED_PORTS: [&str; 8] =
    ["IN_PORT", "TABLE", "NORMAL", "FLOOD", "ALL", "CONTROLLER", "LOCAL", "ANY"];

/// The flags of `tcp_flags`, from the lowest bit up.
const TCP_FLAGS: [&str; 9] = ["fin", "syn", "rst", "psh", "ack", "urg", "ece", "cwr", "ns"];

/// The text of one flow, of which only the table number has been read.
///
/// A bridge may hold flows that this crate cannot express. This lets a caller pass over other
/// owners' tables, and still refuse what it does not understand in its own.
#[derive(Debug, Clone)]
pub struct FlowText<'a> {
    table: u8,
    /// What comes before the actions, as keys and values.
    options: Vec<(&'a str, &'a str)>,
    actions: &'a str,
}

impl<'a> FlowText<'a> {
    /// The flow on one line of a dump. A blank line, a `#` comment and a reply's header have none.
    pub fn from_dump_line(line: &'a str) -> Result<Option<Self>, FlowError> {
        let text = line.split_once('#').map_or(line, |(text, _comment)| text).trim();
        if text.is_empty() || text.starts_with("OFPST_FLOW ") || text.starts_with("NXST_FLOW ") {
            return Ok(None);
        }
        Self::new(text).map(Some).map_err(FlowError::Invalid)
    }

    fn new(text: &'a str) -> Parsed<Self> {
        let (head, actions) =
            text.split_once("actions=").ok_or("this is not a flow: it has no `actions=`")?;
        let words = head.split([',', ' ', '\t']).filter(|word| !word.is_empty());
        let flow = Self { table: 0, options: words.map(key_and_value).collect(), actions };
        Ok(Self { table: flow.number("table", 0)?, ..flow })
    }

    /// The table number.
    pub fn table(&self) -> u8 {
        self.table
    }

    /// Reads the rest of the flow.
    ///
    /// It refuses a time-out, and any field or action that [`Flow`] lacks. It also refuses
    /// [`Action::Translate`], [`Action::Multipath`], [`Action::Learn`] and [`Action::Controller`],
    /// which can be printed and encoded but not parsed.
    pub fn parse(&self) -> Result<Flow, FlowError> {
        let matches = self.matches().map_err(FlowError::Invalid)?;
        let actions = actions(self.actions, &matches).map_err(FlowError::Invalid)?;
        let priority = self.number("priority", 0x8000).map_err(FlowError::Invalid)?;
        let flow = Flow::new(self.table, priority, matches, actions)?;
        Ok(flow.with_cookie(self.number("cookie", 0).map_err(FlowError::Invalid)?))
    }

    fn number<T: TryFrom<u128>>(&self, key: &str, default: T) -> Parsed<T> {
        let given = self.options.iter().rfind(|(name, _)| *name == key);
        given.map_or(Ok(default), |(_, value)| number(value))
    }

    fn matches(&self) -> Parsed<Match> {
        let mut matches = Match::any();
        for &(key, value) in &self.options {
            if NOT_FIELDS.split(' ').any(|other| other == key) {
                continue;
            }
            let more = match value {
                "" => protocol(key)?,
                _ => term(field(key, &matches)?, value)?.into(),
            };
            matches = matches.and(&more);
        }
        Ok(matches)
    }
}

impl FromStr for Flow {
    type Err = FlowError;

    fn from_str(text: &str) -> Result<Self, FlowError> {
        FlowText::new(text).map_err(FlowError::Invalid)?.parse()
    }
}

impl FromStr for Field {
    type Err = FlowError;

    fn from_str(name: &str) -> Result<Self, FlowError> {
        let found = Self::all().find(|field| field.spec().name == name);
        found.ok_or_else(|| FlowError::Invalid(format!("{name:?} is not a field such as reg3")))
    }
}

impl FromStr for Subfield {
    type Err = FlowError;

    fn from_str(text: &str) -> Result<Self, FlowError> {
        let bad = || FlowError::Invalid(format!("{text:?} is not a subfield such as reg3[0..15]"));
        let (name, range) = text.split_once('[').unwrap_or((text, "]"));
        let field = name.parse::<Field>()?;
        let range = range.strip_suffix(']').ok_or_else(bad)?;
        if range.is_empty() {
            return Ok(field.into());
        }
        let (first, last) = range.split_once("..").unwrap_or((range, range));
        let [first, last] = [first, last].map(|bit| bit.parse::<u8>().map_err(|_| bad()));
        let (first, last) = (first?, last?);
        Self::new(field, first, last.checked_sub(first).ok_or_else(bad)?.saturating_add(1))
    }
}

/// Splits at the commas outside parentheses.
fn split(text: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0_isize;
    let parts = text.split(move |character| {
        depth += isize::from(character == '(') - isize::from(character == ')');
        character == ',' && depth == 0
    });
    parts.map(str::trim).filter(|part| !part.is_empty())
}

fn number<T: TryFrom<u128>>(text: &str) -> Parsed<T> {
    let parsed =
        text.strip_prefix("0x").map_or_else(|| text.parse(), |hex| u128::from_str_radix(hex, 16));
    let fitting = parsed.ok().and_then(|wide| wide.try_into().ok());
    fitting.ok_or_else(|| format!("{text:?} is not a number that fits there"))
}

/// A number whose bytes are written as `00.00.00.64`.
fn dotted(text: &str) -> Parsed<u32> {
    number(&format!("0x{}", text.replace('.', "")))
}

/// A word with no `=` has an empty value.
fn key_and_value(word: &str) -> (&str, &str) {
    word.split_once('=').unwrap_or((word, ""))
}

fn zone(text: &str, matches: &Match) -> Parsed<Zone> {
    number(text).map(Zone::Fixed).or_else(|_| subfield(text, matches).map(Zone::Field))
}

fn port(text: &str) -> Parsed<u16> {
    let reserved = RESERVED_PORTS.iter().position(|name| name.eq_ignore_ascii_case(text));
    let port = reserved.map(|index| Action::IN_PORT + index as u16).or(number(text).ok());
    port.ok_or_else(|| format!("{text:?} is not a port's number; dump with --no-names"))
}

/// A shorthand such as `arp` or `tcp6`.
fn protocol(word: &str) -> Parsed<Match> {
    let (name, family) =
        word.strip_suffix('6').map_or((word, Family::V4), |name| (name, Family::V6));
    match (name, name.parse::<Protocol>()) {
        ("ip" | "ipv", _) => Ok(Match::ip(family)),
        ("arp", _) => Ok(Match::arp()),
        ("icmp", _) => Ok(Match::icmp(family)),
        (_, Ok(protocol)) => Ok(Match::protocol(family, protocol.number())),
        (_, Err(_)) => Err(format!("the match {word:?} cannot be followed")),
    }
}

/// A field by any of its names. What `tp_dst` or `icmp_type` means depends on the match so far.
fn field(name: &str, matches: &Match) -> Parsed<Field> {
    let bare = ["NXM_NX_", "NXM_OF_", "OXM_OF_"].iter().find_map(|class| name.strip_prefix(class));
    let plain = bare.unwrap_or(name).to_ascii_lowercase();
    let ip_proto = matches.term(Field::IpProto).and_then(|term| u8::try_from(term.value).ok());
    let transport = ip_proto.and_then(Protocol::from_number).unwrap_or(Protocol::Tcp);
    let usual = match plain.split_once('_') {
        Some(("dl", rest)) => format!("eth_{rest}"),
        Some(("tp", rest)) => format!("{transport}_{rest}"),
        Some(("icmp", rest)) if ip_proto == Some(58) => format!("icmpv6_{rest}"),
        Some(("nw", "frag")) => "ip_frag".to_owned(),
        Some(("ip" | "ipv4", rest @ ("src" | "dst" | "proto" | "ttl"))) => format!("nw_{rest}"),
        _ => plain,
    };
    usual.parse().map_err(|_| format!("the field {name:?} cannot be followed"))
}

fn term(field: Field, text: &str) -> Parsed<Term> {
    let scalar = |text: &str| match (text.parse::<IpAddr>(), text.parse::<Mac>()) {
        (Ok(address), _) => Ok(address_bits(address)),
        (_, Ok(mac)) => Ok(Term::mac(Field::EthSrc, mac).value),
        _ => number(text),
    };
    let is_address = |text: &str| text.parse::<IpAddr>().is_ok();
    let is_length = |text: &str| text.parse::<u8>().is_ok_and(|length| length <= field.bits());
    let misfit = || Err(format!("{text:?} does not fit {field}"));
    let (value, mask) = match (field, text.split_once('/')) {
        (Field::InPort, _) => (port(text)?.into(), field.full_mask()),
        (Field::IpFrag, _) => {
            let form = FRAGMENTS.into_iter().find(|(name, _)| *name == text);
            form.ok_or_else(|| format!("{text:?} is no kind of fragment"))?.1
        }
        (Field::CtState, _) if text.starts_with(['+', '-']) => flags(text, &CT_STATES)?,
        (Field::TcpFlags, _) if text.starts_with(['+', '-']) => flags(text, &TCP_FLAGS)?,
        (_, Some((value, length))) if is_address(value) && is_length(length) => {
            // A shift by all 128 bits leaves no host bits.
            let hosts = field.full_mask().checked_shr(number(length)?).unwrap_or(0);
            (scalar(value)?, field.full_mask() & !hosts)
        }
        (_, Some((value, mask))) if is_address(value) != is_address(mask) => return misfit(),
        (_, Some((value, mask))) => (scalar(value)?, scalar(mask)?),
        (_, None) => (scalar(text)?, field.full_mask()),
    };
    if (value | mask) > field.full_mask() { misfit() } else { Ok(Term::masked(field, value, mask)) }
}

/// The value and mask of flags such as `+syn-ack`. Their `names` start with that of the lowest bit.
fn flags(text: &str, names: &[&str]) -> Parsed<(u128, u128)> {
    let mut signs = text.matches(['+', '-']).zip(text.split(['+', '-']).skip(1));
    signs.try_fold((0, 0), |(value, mask), (sign, name)| {
        let bit = names.iter().position(|&known| known == name);
        let bit =
            bit.ok_or_else(|| format!("{name:?} is none of the flags {}", names.join(", ")))?;
        Ok((value | u128::from(sign == "+") << bit, mask | 1 << bit))
    })
}

fn subfield(text: &str, matches: &Match) -> Parsed<Subfield> {
    let (name, range) = text.split_at(text.find('[').unwrap_or(text.len()));
    format!("{}{range}", field(name, matches)?)
        .parse()
        .map_err(|error: FlowError| error.to_string())
}

fn actions(text: &str, matches: &Match) -> Parsed<Vec<Action>> {
    let mut words = split(text);
    let mut actions = Vec::new();
    while let Some(word) = words.next() {
        if let Some(id) = word.strip_prefix("meter:") {
            let note = words.next().and_then(|note| note.strip_prefix("note:"));
            let rate = note.and_then(|bytes| bytes.strip_suffix(".00.00"));
            let rate = rate.ok_or_else(|| format!("{word:?} has no note of its rate after it"))?;
            let rate = dotted(rate)?;
            actions.push(Action::Meter(Meter::new(number(id)?, rate)));
        } else if word != "drop" && !word.starts_with("note:") {
            actions.push(action(word, matches)?);
        }
    }
    Ok(actions)
}

/// A commit with an `exec(...)` that sets one bit of `ct_mark`, or copies into `ct_label`.
fn commit_with(text: &str, zone: Zone, matches: &Match) -> Option<Action> {
    let nested =
        text.strip_prefix("exec(")?.strip_suffix(')').filter(|inner| !inner.contains('('))?;
    Action::commit_with(zone, action(nested, matches).ok()?)
}

fn action(text: &str, matches: &Match) -> Parsed<Action> {
    let unknown = || format!("the action {text:?} cannot be followed");
    let (name, rest) = text.split_once([':', '(']).unwrap_or((text, ""));
    let arguments = rest.strip_suffix(')').unwrap_or(rest);
    let arrow = || rest.split_once("->").ok_or_else(unknown);
    let options = Vec::from_iter(split(arguments).map(key_and_value));
    let option = |key| options.iter().find(|(name, _)| *name == key).map(|&(_, value)| value);
    Ok(match name {
        "output" => Action::Output(port(rest)?),
        "resubmit" => Action::Resubmit(number(arguments.strip_prefix(',').ok_or_else(unknown)?)?),
        "goto_table" => Action::Resubmit(number(rest)?),
        "set_field" => Action::SetField(term(field(arrow()?.1, matches)?, arrow()?.0)?),
        "load" => Action::set(subfield(arrow()?.1, matches)?, number(arrow()?.0)?),
        "mod_dl_src" | "mod_dl_dst" | "mod_nw_src" | "mod_nw_dst" | "mod_tp_src" | "mod_tp_dst" => {
            Action::SetField(term(field(&name[4..], matches)?, rest)?)
        }
        "move" => Action::Move {
            from: subfield(arrow()?.0, matches)?,
            to: subfield(arrow()?.1, matches)?,
        },
        "push" => Action::Push(subfield(rest, matches)?),
        "pop" => Action::Pop(subfield(rest, matches)?),
        "ct_clear" => Action::Untrack,
        "ct" => {
            let is_other = |(name, _): &&(&str, &str)| !["commit", "table", "zone"].contains(name);
            let exec = match Vec::from_iter(options.iter().filter(is_other))[..] {
                [] => None,
                [&(exec, "")] => Some(exec),
                _ => return Err(unknown()),
            };
            let zone = zone(option("zone").unwrap_or("0"), matches)?;
            match (option("commit"), option("table"), exec) {
                (Some(_), None, None) => Action::Commit { zone },
                (Some(_), None, Some(exec)) => {
                    commit_with(exec, zone, matches).ok_or_else(unknown)?
                }
                (None, Some(table), None) => Action::Track { zone, table: number(table)? },
                _ => return Err(unknown()),
            }
        }
        "conjunction" => {
            let parts = Vec::from_iter(arguments.split([',', '/']));
            let [id, clause, clauses] = parts[..] else { return Err(unknown()) };
            let (id, clause, clauses) = (number(id)?, number(clause)?, number(clauses)?);
            Action::Conjunction { id, clause, clauses }
        }
        "controller"
            if option("id").map(number) == Some(Ok(Action::LOG_CONTROLLER))
                && option("pause").is_none() =>
        {
            let (rate, id) = option("userdata").zip(option("meter_id")).ok_or_else(unknown)?;
            Action::Log(Meter::new(number(id)?, dotted(rate)?))
        }
        _ => Action::Output(port(text).map_err(|_| unknown())?),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Learn, Nat, Register};

    /// The parser matches names, so the compiler cannot tell it of a new action. This match can:
    /// decide here whether the action is parsed, and add a sample of it below.
    fn is_parsed(action: Action) -> bool {
        match action {
            Action::Output(_)
            | Action::Resubmit(_)
            | Action::SetField(_)
            | Action::Move { .. }
            | Action::Push(_)
            | Action::Pop(_)
            | Action::Track { .. }
            | Action::Commit { .. }
            | Action::Mark { .. }
            | Action::Label { .. }
            | Action::Untrack
            | Action::Conjunction { .. }
            | Action::Log(_)
            | Action::Meter(_) => true,
            Action::Translate { .. }
            | Action::Multipath { .. }
            | Action::Learn(_)
            | Action::Controller(_) => false,
        }
    }

    #[test]
    fn each_action_is_parsed_as_it_was_printed_or_is_refused() {
        let [from, to, label] =
            ["reg1[0..15]", "reg2[4..19]", "ct_label[100..115]"].map(|text| text.parse().unwrap());
        let zone = Zone::Field(from);
        let learn = Learn {
            table: 9,
            cookie: 1,
            limit: 5,
            hard_timeout: 60,
            family: Family::V4,
            matches: [None; 7],
            load: Register::ALL[2],
        };
        for action in [
            Action::Output(Action::IN_PORT),
            Action::Resubmit(3),
            Action::set(to, 5),
            Action::Move { from, to },
            Action::Push(from),
            Action::Pop(to),
            Action::Track { zone, table: 3 },
            Action::Commit { zone: Zone::Fixed(7) },
            Action::Mark { zone, bit: 31 },
            Action::Label { zone, from, to: label },
            Action::Untrack,
            Action::Conjunction { id: 9, clause: 1, clauses: 2 },
            Action::Log(Meter::new(1, 70_000)),
            Action::Meter(Meter::new(1, 70_000)),
            Action::Translate { zone, table: 3, nat: Nat::Known },
            Action::Translate { zone, table: 3, nat: Nat::Commit },
            Action::Multipath { choices: 4, to },
            Action::Learn(learn),
            Action::Controller(5),
        ] {
            let flow = Flow::new(1, 2, Match::ip(Family::V4), [action]).unwrap().with_cookie(7);
            let parsed = flow.to_string().parse::<Flow>();
            assert_eq!(parsed.ok(), is_parsed(action).then_some(flow), "{action}");
        }
    }

    #[test]
    fn a_dump_has_lines_without_flows_and_flows_that_need_not_be_read() {
        for line in ["", "  # a rule", "OFPST_FLOW reply (OF1.5) (xid=0x2):"] {
            assert!(FlowText::from_dump_line(line).unwrap().is_none(), "{line}");
        }
        let foreign = FlowText::from_dump_line(" table=7, mpls actions=dec_ttl").unwrap().unwrap();
        assert_eq!(foreign.table(), 7);
        assert_eq!(
            foreign.parse().unwrap_err().to_string(),
            "the match \"mpls\" cannot be followed"
        );
    }
}

//! Reads flows as this crate and `ovs-ofctl dump-flows` print them.

use std::net::IpAddr;
use std::str::FromStr;

use tenantflow_net::{Mac, address_bits};

use crate::{Action, Field, Flow, FlowError, Match, Meter, Subfield, Term, Zone};

type Parsed<T> = Result<T, String>;

/// What a dump says of a flow that has no bearing on packets.
const REMARKS: [&str; 11] = [
    "duration",
    "n_packets",
    "n_bytes",
    "idle_age",
    "hard_age",
    "importance",
    "send_flow_rem",
    "reset_counts",
    "check_overlap",
    "no_packet_counts",
    "no_byte_counts",
];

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
        let options = words.map(|word| word.split_once('=').unwrap_or((word, ""))).collect();
        let flow = Self { table: 0, options, actions };
        Ok(Self { table: flow.number("table", 0)?, ..flow })
    }

    /// The table number.
    pub fn table(&self) -> u8 {
        self.table
    }

    /// Reads the rest of the flow.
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
            if REMARKS.contains(&key) || ["table", "priority", "cookie"].contains(&key) {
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

/// At the commas outside parentheses.
fn split(text: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0_isize;
    let parts = text.split(move |it| {
        depth += isize::from(it == '(') - isize::from(it == ')');
        it == ',' && depth == 0
    });
    parts.map(str::trim).filter(|it| !it.is_empty())
}

fn number<T: TryFrom<u128>>(text: &str) -> Parsed<T> {
    let parsed =
        text.strip_prefix("0x").map_or_else(|| text.parse(), |hex| u128::from_str_radix(hex, 16));
    parsed
        .ok()
        .and_then(|it| it.try_into().ok())
        .ok_or_else(|| format!("{text:?} is not a number that fits there"))
}

fn port(text: &str) -> Parsed<u16> {
    let reserved = ["IN_PORT", "TABLE", "NORMAL", "FLOOD", "ALL", "CONTROLLER", "LOCAL", "ANY"]
        .into_iter()
        .zip(Action::IN_PORT..=u16::MAX);
    let named = reserved.into_iter().find(|it| it.0.eq_ignore_ascii_case(text)).map(|it| it.1);
    named
        .or(number(text).ok())
        .ok_or_else(|| format!("{text:?} is not a port's number; dump with --no-names"))
}

fn protocol(word: &str) -> Parsed<Match> {
    use tenantflow_net::Family::{V4, V6};
    let (name, family) = word.strip_suffix('6').map_or((word, V4), |name| (name, V6));
    Ok(match name {
        "ip" | "ipv" => Match::ip(family),
        "arp" => Match::any().exact(Field::EthType, Field::ARP),
        "icmp" => Match::protocol(family, if family == V4 { 1 } else { 58 }),
        _ => Match::protocol(
            family,
            name.parse::<tenantflow_net::Protocol>()
                .map_err(|_| format!("the match {word:?} cannot be followed"))?
                .number(),
        ),
    })
}

fn field(name: &str, matches: &Match) -> Parsed<Field> {
    let plain = ["NXM_NX_", "NXM_OF_", "OXM_OF_"]
        .iter()
        .find_map(|it| name.strip_prefix(it))
        .unwrap_or(name)
        .to_ascii_lowercase();
    let transport = match matches.term(Field::IpProto).map(|it| it.value) {
        Some(17) => "udp",
        Some(132) => "sctp",
        _ => "tcp",
    };
    let usual = match plain.split_once('_') {
        Some(("dl", rest)) => format!("eth_{rest}"),
        Some(("tp", rest)) => format!("{transport}_{rest}"),
        Some(("icmp", rest)) if matches.term(Field::IpProto).is_some_and(|it| it.value == 58) => {
            format!("icmpv6_{rest}")
        }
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
    let (value, mask) = match (field, text.split_once('/')) {
        (Field::InPort, _) => (port(text)?.into(), field.full_mask()),
        (Field::IpFrag, _) => {
            let forms = [
                ("no", (0, 3)),
                ("yes", (1, 1)),
                ("first", (1, 3)),
                ("later", (3, 3)),
                ("not_later", (0, 2)),
            ];
            forms
                .into_iter()
                .find(|it| it.0 == text)
                .ok_or_else(|| format!("{text:?} is no kind of fragment"))?
                .1
        }
        (Field::CtState, _) if text.starts_with(['+', '-']) => {
            flags(text, &["new", "est", "rel", "rpl", "inv", "trk", "snat", "dnat"])?
        }
        (Field::TcpFlags, _) if text.starts_with(['+', '-']) => {
            flags(text, &["fin", "syn", "rst", "psh", "ack", "urg", "ece", "cwr", "ns"])?
        }
        (_, Some((value, length)))
            if value.parse::<IpAddr>().is_ok()
                && length.parse::<u8>().is_ok_and(|it| it <= field.bits()) =>
        {
            let hosts = field.full_mask().checked_shr(number(length)?).unwrap_or(0);
            (scalar(value)?, field.full_mask() & !hosts)
        }
        (_, Some((value, mask)))
            if value.parse::<IpAddr>().is_ok() != mask.parse::<IpAddr>().is_ok() =>
        {
            return Err(format!("{text:?} does not fit {field}"));
        }
        (_, Some((value, mask))) => (scalar(value)?, scalar(mask)?),
        (_, None) => (scalar(text)?, field.full_mask()),
    };
    if (value | mask) > field.full_mask() {
        Err(format!("{text:?} does not fit {field}"))
    } else {
        Ok(Term::masked(field, value, mask))
    }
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
    format!("{}{range}", field(name, matches)?).parse().map_err(|it: FlowError| it.to_string())
}

fn actions(text: &str, matches: &Match) -> Parsed<Vec<Action>> {
    let (mut words, mut actions) = (split(text), Vec::new());
    while let Some(word) = words.next() {
        if let Some(id) = word.strip_prefix("meter:") {
            let note = words.next().and_then(|note| note.strip_prefix("note:"));
            let rate = note.and_then(|bytes| bytes.strip_suffix(".00.00"));
            let rate = rate.ok_or_else(|| format!("{word:?} has no note of its rate after it"))?;
            let rate = number(&format!("0x{}", rate.replace('.', "")))?;
            actions.push(Action::Meter(Meter::new(number(id)?, rate)));
        } else if word != "drop" && !word.starts_with("note:") {
            actions.push(action(word, matches)?);
        }
    }
    Ok(actions)
}

/// A commit with an `exec(...)` that sets one bit of `ct_mark`, or copies into `ct_label`.
fn commit_with(text: &str, zone: Zone, matches: &Match) -> Option<Action> {
    let nested = text.strip_prefix("exec(")?.strip_suffix(')').filter(|one| !one.contains('('))?;
    Action::commit_with(zone, action(nested, matches).ok()?)
}

fn action(text: &str, matches: &Match) -> Parsed<Action> {
    let unknown = || format!("the action {text:?} cannot be followed");
    let (name, rest) = text.split_once([':', '(']).unwrap_or((text, ""));
    let (arguments, arrow) =
        (rest.strip_suffix(')').unwrap_or(rest), || rest.split_once("->").ok_or_else(unknown));
    let options = Vec::from_iter(split(arguments).map(|it| it.split_once('=').unwrap_or((it, ""))));
    let option = |key| options.iter().find(|it| it.0 == key).map(|it| it.1);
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
            let mut others =
                options.iter().filter(|it| !["commit", "table", "zone"].contains(&it.0));
            let exec = match (others.next(), others.next()) {
                (None, _) => None,
                (Some(&(nested, "")), None) => Some(nested),
                _ => return Err(unknown()),
            };
            let zone = option("zone").unwrap_or("0");
            let zone = number(zone)
                .map(Zone::Fixed)
                .or_else(|_| subfield(zone, matches).map(Zone::Field))?;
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
            let [id, clause, clauses] = arguments.split([',', '/']).collect::<Vec<_>>()[..] else {
                return Err(unknown());
            };
            Action::Conjunction {
                id: number(id)?,
                clause: number(clause)?,
                clauses: number(clauses)?,
            }
        }
        "controller"
            if option("id").map(number) == Some(Ok(Action::LOG_CONTROLLER))
                && option("pause").is_none() =>
        {
            let rate = format!("0x{}", option("userdata").ok_or_else(unknown)?.replace('.', ""));
            Action::Log(Meter::new(
                number(option("meter_id").ok_or_else(unknown)?)?,
                number(&rate)?,
            ))
        }
        _ => Action::Output(port(text).map_err(|_| unknown())?),
    })
}

//! Chooses how a rule's lists of matches become flows. Short lists are multiplied out, and long
//! ones become the clauses of an Open vSwitch conjunction, which costs their sum and not their
//! product. Either shape matches exactly the same packets.

use crate::flow::Match;

/// The most distinct masks that a list may have and still be multiplied. Each distinct mask is a
/// subtable that a first packet may have to visit, and a clause shares its masks with other rules'.
const MAX_MASKS: usize = 3;

/// The longest list that is multiplied where rules share clauses. A longer one is a clause, so that
/// many rules which list the same classes or ports take a flow for each, and not for each pair.
const MAX_UNSHARED: usize = 8;

/// How a rule is written as flows.
#[derive(Debug, PartialEq)]
pub(super) enum Shape {
    /// A flow for each match.
    Plain(Vec<Match>),
    /// Two or three clauses.
    Conjunction(Vec<Vec<Match>>),
}

impl Shape {
    /// Has each clause ask for `own` too, which all of the rule's subjects meet.
    ///
    /// A switch goes through the conjunctions of every clause that a packet matches, complete or not.
    /// With this, packets of other namespaces match none.
    pub fn confine(self, own: &Match) -> Self {
        let confine = |clause| cross(clause, vec![own.clone()]);
        match self {
            Self::Plain(_) => self,
            Self::Conjunction(clauses) => {
                Self::Conjunction(clauses.into_iter().map(confine).collect())
            }
        }
    }
}

/// The shape of "one match of each list", of which each is [normalized](normalize).
///
/// No match may be in two lists: Open vSwitch would count its flow as one clause.
pub(super) fn shape(lists: [Vec<Match>; 3], shares_clauses: bool) -> Shape {
    if lists.iter().any(Vec::is_empty) {
        return Shape::Plain(Vec::new());
    }
    let is_heavy =
        |list: &Vec<Match>| has_many_masks(list) || shares_clauses && list.len() > MAX_UNSHARED;
    let (heavy, light): (Vec<_>, Vec<_>) = lists.into_iter().partition(is_heavy);
    let (mut clauses, singles): (Vec<_>, Vec<_>) =
        light.into_iter().partition(|list| list.len() > 1);
    let product = clauses.iter().map(Vec::len).fold(1, usize::saturating_mul);
    if product <= clauses.iter().map(Vec::len).sum::<usize>() + 1 {
        clauses = vec![clauses.into_iter().chain(singles).fold(vec![Match::any()], cross)];
    } else {
        clauses[0] = singles.into_iter().fold(std::mem::take(&mut clauses[0]), cross);
    }
    // A named port may resolve on none of the peers that it was crossed with.
    if clauses.iter().any(Vec::is_empty) {
        return Shape::Plain(Vec::new());
    }
    clauses.retain(|clause| clause[..] != [Match::any()]);
    clauses.extend(heavy);
    match clauses.len() {
        0 => Shape::Plain(vec![Match::any()]),
        1 => Shape::Plain(clauses.remove(0)),
        _ => Shape::Conjunction(clauses),
    }
}

/// Sorts a list, and leaves out what adds nothing to it.
pub(super) fn normalize(mut list: Vec<Match>) -> Vec<Match> {
    list.sort_unstable();
    list.dedup();
    if list.first() == Some(&Match::any()) {
        list.truncate(1);
    }
    list
}

fn has_many_masks(list: &[Match]) -> bool {
    let masks = |matches: &Match| {
        matches.terms().iter().map(|term| (term.field, term.mask)).collect::<Vec<_>>()
    };
    list.len() > MAX_MASKS
        && list.iter().map(masks).collect::<foldhash::HashSet<_>>().len() > MAX_MASKS
}

fn cross(left: Vec<Match>, right: Vec<Match>) -> Vec<Match> {
    let pairs = left.iter().flat_map(|one| right.iter().map(|other| one.clone().and(other)));
    normalize(pairs.filter(Match::is_satisfiable).collect())
}

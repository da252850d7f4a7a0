//! Bounds the size of the program to which RE2 compiles an expression. Envoy refuses a whole
//! configuration if one program in it is too large.
//!
//! The bound is never below RE2's figure, which a test checks against Envoy. It is a little above it
//! for each repetition and alternative, because RE2 can sometimes save an instruction there.

use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Class, ClassBytesRange, Hir, HirKind};

/// The instructions that every program has.
const FRAME: u64 = 4;
/// Those that match any character beyond ASCII.
const BEYOND_ASCII: u64 = 6;
/// The most that a class takes for the characters beyond ASCII that are a case of `k` or of `s`.
const FOLDED_LETTERS: [(u8, u64); 2] = [(b'k', 3), (b's', 2)];
/// The most that it takes to leave those two out of all other characters.
const WITHOUT_FOLDED: u64 = 20;

/// The most instructions that RE2 needs for `expression`. There is no bound for a class that lists
/// characters beyond ASCII.
pub fn program_size(expression: &str) -> Option<u64> {
    let parsed = ParserBuilder::new().unicode(false).utf8(false).build().parse(expression).ok()?;
    let sets_flag_i =
        |rest: &str| rest.split([':', ')', '<']).next().is_some_and(|flags| flags.contains('i'));
    let ignores_case = expression.split("(?").skip(1).any(sets_flag_i);
    Some(FRAME.saturating_add(size(&parsed, ignores_case)))
}

fn size(expression: &Hir, ignores_case: bool) -> u64 {
    let sum = |parts: &[Hir]| {
        parts.iter().map(|part| size(part, ignores_case)).fold(0, u64::saturating_add)
    };
    match expression.kind() {
        HirKind::Empty | HirKind::Look(_) => 1,
        HirKind::Literal(literal) => {
            // A letter beyond ASCII has up to three other cases.
            let of_byte = |byte: &u8| if ignores_case && !byte.is_ascii() { 4 } else { 1 };
            literal.0.iter().map(of_byte).sum()
        }
        HirKind::Class(Class::Bytes(class)) => class_size(class.ranges(), ignores_case),
        // The parser makes such a class of alternatives that are one character each.
        HirKind::Class(Class::Unicode(class)) => match class.to_byte_class() {
            Some(class) => class_size(class.ranges(), ignores_case),
            None => class.iter().map(|range| 16 * range.len() as u64).sum(),
        },
        HirKind::Capture(group) => size(&group.sub, ignores_case).saturating_add(2),
        HirKind::Concat(parts) => sum(parts),
        HirKind::Alternation(choices) => sum(choices).saturating_add(choices.len() as u64),
        HirKind::Repetition(repetition) => {
            let (least, most) = (u64::from(repetition.min), repetition.max.map(u64::from));
            let forks = most.map_or(
                1 + u64::from(repetition.sub.properties().minimum_len() == Some(0)),
                |most| most - least,
            );
            let copies = most.unwrap_or(least).max(1);
            size(&repetition.sub, ignores_case).saturating_mul(copies).saturating_add(forks)
        }
    }
}

fn class_size(ranges: &[ClassBytesRange], ignores_case: bool) -> u64 {
    let has = |byte: u8| ranges.iter().any(|range| (range.start()..=range.end()).contains(&byte));
    // One instruction can match both cases, if the class treats them alike.
    let is_caseless = (b'a'..=b'z').all(|letter| has(letter) == has(letter.to_ascii_uppercase()));
    let is_implied =
        |range: &ClassBytesRange| is_caseless && range.start() >= b'A' && range.end() <= b'Z';
    let ascii =
        ranges.iter().filter(|range| range.start().is_ascii() && !is_implied(range)).count();
    let folded = FOLDED_LETTERS.into_iter().filter(|_| ignores_case);
    let beyond = match has(u8::MAX) {
        true if folded.clone().any(|(letter, _)| !has(letter)) => BEYOND_ASCII + WITHOUT_FOLDED,
        true => BEYOND_ASCII,
        false => folded.filter(|&(letter, _)| has(letter)).map(|(_, size)| size).sum(),
    };
    (ascii as u64 + beyond).max(1)
}

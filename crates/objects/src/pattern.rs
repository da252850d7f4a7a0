//! The regular expressions of HTTP rules. The evaluator runs them with `regex-lite`, and Envoy with
//! RE2, so only what both engines read alike is a pattern.

use std::fmt;
use std::str::FromStr;

use regex_lite::{Regex, RegexBuilder};
use tenantflow_net::ValueError;

/// A regular expression in the syntax of RE2, without Unicode classes. It displays as written.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pattern(String);

/// Tenants write these, and `a{1000}{1000}` is short.
const COMPILED_BYTES: usize = 1 << 17;

fn compile(text: &str) -> Result<Regex, regex_lite::Error> {
    RegexBuilder::new(text).size_limit(COMPILED_BYTES).build()
}

impl Pattern {
    /// Whether it matches all of `text`.
    pub fn matches(&self, text: &str) -> bool {
        compile(&format!("^(?:{self})$")).is_ok_and(|regex| regex.is_match(text))
    }

    /// Whether it matches the start of `text`.
    pub fn matches_start(&self, text: &str) -> bool {
        compile(&format!("^(?:{self})")).is_ok_and(|regex| regex.is_match(text))
    }
}

/// What our engine reads, and RE2 refuses or reads otherwise.
fn foreign_syntax(text: &str) -> Option<&'static str> {
    let (mut rest, mut in_class) = (text, false);
    while let Some(first) = rest.chars().next() {
        rest = &rest[first.len_utf8()..];
        let up_to = |ends: &[char]| rest.split(ends).next().unwrap_or_default();
        match first {
            '\\' if rest.starts_with(['u', 'U', '<', '>']) || rest.starts_with("b{") => {
                return Some("this escape");
            }
            '\\' => rest = &rest[rest.chars().next().map_or(0, char::len_utf8)..],
            '[' if in_class => {
                rest = rest
                    .strip_prefix(':')
                    .and_then(|class| class.split_once(":]"))
                    .map_or(rest, |(_, after)| after);
            }
            '[' => {
                rest = rest.strip_prefix('^').unwrap_or(rest);
                (in_class, rest) = (true, rest.strip_prefix(']').unwrap_or(rest));
            }
            ']' => in_class = false,
            _ if in_class => {}
            '(' if rest.starts_with("?<") => return Some("`(?<`"),
            '(' if rest.starts_with('?') && up_to(&[':', ')', '<']).contains(['x', 'R', 'u']) => {
                return Some("this flag");
            }
            '{' if up_to(&['}'])
                .split(',')
                .any(|count| count.parse().is_ok_and(|count: u64| count > 1000)) =>
            {
                return Some("a count over 1000");
            }
            '{' if rest
                .split_once('}')
                .is_some_and(|(_, after)| after.starts_with(['*', '+', '{'])) =>
            {
                return Some("a repetition of a repetition");
            }
            '*' | '+' | '?' if rest.starts_with(['*', '+', '{']) => {
                return Some("a repetition of a repetition");
            }
            _ => {}
        }
    }
    None
}

impl FromStr for Pattern {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let invalid = |cause| ValueError(format!("this is not a regular expression: {cause}"));
        // Alone too, or `a)|(b` would break out of the group in which it is anchored.
        compile(text)
            .and(compile(&format!("^(?:{text})$")))
            .map_err(|error| invalid(error.to_string()))?;
        let foreign =
            foreign_syntax(text).map(|syntax| invalid(format!("RE2 does not take {syntax}")));
        foreign.map_or_else(|| Ok(Self(text.to_owned())), Err)
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_both_engines_read_alike_is_a_pattern() {
        for good in [
            "",
            "/a|/b",
            "/x}+",
            r"\\u",
            "[(?x)]",
            "[]*+]",
            "[[:alpha:]*+]",
            "(?i)a{2,9}?",
            r"\*+",
            "(?P<x>é)",
        ] {
            good.parse::<Pattern>().expect(good);
        }
        for bad in [
            "a)|(b",
            "(",
            "(?x)a#",
            r"\u0041",
            "(?<n>a)",
            "a{1001}",
            "a**",
            "a{2}+",
            "(a{999}){999}",
            r"\",
        ] {
            bad.parse::<Pattern>().expect_err(bad);
        }
    }
}

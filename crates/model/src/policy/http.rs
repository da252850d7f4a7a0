//! HTTPRouteGroup.

use std::fmt;
use std::str::FromStr;

use regex_lite::{Regex, RegexBuilder};

use crate::{Source, ValueError};

/// An HTTPRouteGroup.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct HttpRouteGroup {
    /// The namespace.
    pub namespace: String,
    /// The name.
    pub name: String,
    /// The kinds of request in it.
    pub matches: Vec<HttpMatch>,
    /// Something could not be understood, so it counts as missing.
    pub unreadable: bool,
    /// Where it was read.
    pub source: Source,
}

impl HttpRouteGroup {
    /// A group.
    pub fn new(
        namespace: impl Into<String>,
        name: impl Into<String>,
        matches: impl Into<Vec<HttpMatch>>,
    ) -> Self {
        let (namespace, name, matches) = (namespace.into(), name.into(), matches.into());
        Self { namespace, name, matches, unreadable: false, source: Source::default() }
    }
}

/// What a request must have. The default asks nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct HttpMatch {
    /// The name by which a TrafficTarget picks it.
    pub name: Option<String>,
    /// What the path starts with.
    pub path: Option<Pattern>,
    /// One of these methods. With none, or with `*`, any.
    pub methods: Vec<String>,
    /// Each of these headers, with a value that matches as a whole.
    pub headers: Vec<(String, Pattern)>,
}

impl HttpMatch {
    /// Whether it asks nothing of the method.
    #[doc(hidden)]
    pub fn takes_any_method(&self) -> bool {
        self.methods.is_empty() || self.methods.iter().any(|method| method == "*")
    }
}

/// A regular expression in the syntax of RE2, without Unicode classes. It displays as written.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pattern(String);

/// Tenants write these, and `a{1000}{1000}` is short.
const COMPILED_BYTES: usize = 1 << 17;

fn compile(text: &str) -> Result<Regex, regex_lite::Error> {
    RegexBuilder::new(text).size_limit(COMPILED_BYTES).build()
}

impl Pattern {
    pub fn matches(&self, text: &str) -> bool {
        compile(&format!("^(?:{self})$")).is_ok_and(|regex| regex.is_match(text))
    }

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
                    .and_then(|it| it.split_once(":]"))
                    .map_or(rest, |it| it.1);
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
            '{' if up_to(&['}']).split(',').any(|it| it.parse().is_ok_and(|it: u64| it > 1000)) => {
                return Some("a count over 1000");
            }
            '{' if rest.split_once('}').is_some_and(|it| it.1.starts_with(['*', '+', '{'])) => {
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
            .map_err(|it| invalid(it.to_string()))?;
        let foreign = foreign_syntax(text).map(|it| invalid(format!("RE2 does not take {it}")));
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

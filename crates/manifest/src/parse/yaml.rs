//! This module parses YAML text: its documents, anchors, aliases and merge keys. An error costs only
//! the rest of its own document. Aliases are paid for from a budget before they are expanded, so a
//! small file cannot fill memory.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;

use granit_parser::{ErrorKind, Event, Parser, ScalarKind, ScanError, Span, Tag};

use super::builder::{Builder, ParseError, ParseResult};
use super::line_ends::LineEnds;
use crate::tree::Value;
use crate::{Code, limits};

/// What a value costs the alias budget, beside its text.
const VALUE_BYTES: usize = 16;

/// How a scalar was written, which decides what it can mean.
#[derive(Clone, Copy, PartialEq)]
enum Style {
    Plain,
    Text,
    Tagged,
}

/// An event of the parser, in a form that can be kept and replayed for an alias.
#[derive(Clone)]
enum Token<'a> {
    Scalar(Cow<'a, str>, Style),
    /// The start of a list or a mapping.
    Start(Value<'a>),
    End,
    Alias(usize),
}

/// Reads every document. After an error it goes on at the next.
#[expect(clippy::wildcard_enum_match_arm, reason = "the parser's other events hold no value")]
pub fn parse<'a>(text: &'a str, builder: &mut Builder<'a, '_>) {
    let mut parser = Parser::new_from_str(text);
    let mut document = Document::default();
    let mut budget = limits::alias_bytes(text.len());
    let mut line_ends = LineEnds::new(text);
    while let Some(next) = parser.next() {
        let next = next.map_err(|error| {
            let error = syntax_error(&error);
            line_ends.pass(error.offset).err().unwrap_or(error)
        });
        let result = next.and_then(|(event, span)| {
            match check_line_ends(&mut line_ends, &event, span) {
                // Outside any list or mapping nothing is lost, so report it and read on.
                Err(reason) if document.merges.is_empty() => builder.abort(reason),
                checked => checked?,
            }
            let (token, anchor) = match event {
                Event::Scalar { value, style, anchor_id, tag, .. } => {
                    (Token::Scalar(value, style_of(style.kind(), tag.as_deref())), anchor_id)
                }
                Event::SequenceStart { anchor_id, .. } => (Token::Start(Value::List), anchor_id),
                Event::MappingStart { anchor_id, .. } => (Token::Start(Value::Mapping), anchor_id),
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => (Token::End, 0),
                Event::Alias { anchor_id, .. } => (Token::Alias(anchor_id), 0),
                Event::DocumentStart { .. } => {
                    document = Document::default();
                    return Ok(());
                }
                _ => return Ok(()),
            };
            let offset = span.start.byte_offset().unwrap_or_default();
            document.anchors.record(&token, anchor, offset, &mut budget)?;
            document.feed(token, offset, builder)
        });
        if let Err(reason) = result {
            builder.abort(reason);
            document = Document::default();
            if !matches!(parser.proceed_next_document(), Ok(true)) {
                break;
            }
        }
    }
}

/// Refuses an ambiguous line end before or in `event`. Inside quotes one is harmless, because it
/// cannot change what is a key or a value.
fn check_line_ends(ends: &mut LineEnds<'_>, event: &Event<'_>, span: Span) -> ParseResult {
    let [start, end] =
        [span.start, span.end].map(|marker| marker.byte_offset().unwrap_or_default());
    let is_quoted = matches!(event, Event::Scalar { style, .. }
        if matches!(style.kind(), ScalarKind::SingleQuoted | ScalarKind::DoubleQuoted));
    let (before, within) = (ends.pass(start), ends.pass(end));
    if is_quoted { before } else { before.and(within) }
}

fn style_of(kind: ScalarKind, tag: Option<&Tag>) -> Style {
    match tag.map(Tag::core_suffix) {
        None if kind == ScalarKind::Plain => Style::Plain,
        None | Some(Some("str")) => Style::Text,
        Some(Some("int" | "float" | "bool" | "null")) => Style::Plain,
        Some(_) => Style::Tagged,
    }
}

fn syntax_error(error: &ScanError) -> ParseError {
    let offset = error.marker().byte_offset().unwrap_or_default();
    if let ErrorKind::RecursionLimitExceeded = error.kind() {
        return ParseError::too_deep(offset);
    }
    ParseError::new(Code::Syntax, format!("invalid YAML: {}", error.info()), offset)
}

/// The tokens of anchored values. They outlive the tree, which holds one list item at a time.
#[derive(Default)]
struct Anchors<'a> {
    tokens: Vec<(Token<'a>, usize)>,
    /// Each finished anchor's tokens, and its size with aliases expanded.
    finished: HashMap<usize, (Range<usize>, usize)>,
    open: Vec<OpenAnchor>,
    depth: usize,
    /// The size of the document so far, with aliases expanded.
    size: usize,
}

struct OpenAnchor {
    id: usize,
    depth: usize,
    first_token: usize,
    size_before: usize,
}

impl<'a> Anchors<'a> {
    /// Notes a token, which defines `anchor` unless that is 0. An alias is paid for before it is
    /// expanded, so a bomb costs no more than the budget.
    fn record(
        &mut self,
        token: &Token<'a>,
        anchor: usize,
        offset: usize,
        budget: &mut usize,
    ) -> ParseResult {
        if anchor != 0 {
            let (depth, first_token) = (self.depth, self.tokens.len());
            self.open.push(OpenAnchor { id: anchor, depth, first_token, size_before: self.size });
        }
        match token {
            Token::Scalar(text, _) => self.size += VALUE_BYTES + text.len(),
            Token::Start(_) => {
                self.size += VALUE_BYTES;
                self.depth += 1;
            }
            Token::End => self.depth = self.depth.saturating_sub(1),
            Token::Alias(id) => {
                let cycle =
                    || ParseError::new(Code::Syntax, "this alias is inside its own anchor", offset);
                let bomb =
                    || ParseError::new(Code::Limit, "aliases expand to too much text", offset);
                let &(_, size) = self.finished.get(id).ok_or_else(cycle)?;
                *budget = budget.checked_sub(size).ok_or_else(bomb)?;
                self.size += size;
            }
        }
        if !self.open.is_empty() {
            self.tokens.push((token.clone(), offset));
        }
        if let Some(anchor) = self.open.pop_if(|anchor| anchor.depth == self.depth) {
            let tokens = anchor.first_token..self.tokens.len();
            self.finished.insert(anchor.id, (tokens, self.size - anchor.size_before));
        }
        Ok(())
    }
}

/// The state of one YAML document.
#[derive(Default)]
struct Document<'a> {
    anchors: Anchors<'a>,
    /// While in a value that nothing reads, the depth within it.
    skipping: Option<usize>,
    /// For each open list or mapping, the offset of its merge key.
    merges: Vec<Option<usize>>,
}

impl<'a> Document<'a> {
    fn feed(
        &mut self,
        token: Token<'a>,
        offset: usize,
        builder: &mut Builder<'a, '_>,
    ) -> ParseResult {
        if let Some(depth) = self.skipping {
            let depth = match token {
                Token::Start(_) => depth + 1,
                Token::End => depth.saturating_sub(1),
                Token::Scalar(..) | Token::Alias(_) => depth,
            };
            self.skipping = (depth > 0).then_some(depth);
            return if depth > 0 { Ok(()) } else { builder.scalar(Value::Null, offset) };
        }
        match token {
            // This recursion is bounded, as each level of it is one of the builder's.
            Token::Alias(id) => {
                let tokens = self.anchors.finished.get(&id).map(|(tokens, _)| tokens.clone());
                for index in tokens.unwrap_or_default() {
                    let (token, offset) = self.anchors.tokens[index].clone();
                    self.feed(token, offset, builder)?;
                }
            }
            Token::End => {
                if let Some(Some(offset)) = self.merges.pop() {
                    builder.merge(offset)?;
                }
                builder.close();
            }
            Token::Scalar(key, style) if builder.awaits_key() => {
                if let ("<<", Style::Plain, Some(merge)) = (&*key, style, self.merges.last_mut()) {
                    *merge = Some(offset);
                }
                self.skipping = (!builder.key(key, offset)).then_some(0);
            }
            Token::Scalar(text, style) => {
                let value = match (style, &*text) {
                    (Style::Plain, "" | "~" | "null" | "Null" | "NULL") => Value::Null,
                    (Style::Plain, _) => Value::Plain(text),
                    (Style::Text, _) => Value::Text(text),
                    (Style::Tagged, _) => Value::Tagged,
                };
                builder.scalar(value, offset)?;
            }
            Token::Start(_) if builder.awaits_key() => {
                let mut reason = ParseError::new(Code::Syntax, "a key must be a string", offset);
                reason.error.help = Some("if this is a template, render it first".to_owned());
                return Err(reason);
            }
            Token::Start(value) => {
                builder.open(value, offset)?;
                self.merges.push(None);
            }
        }
        Ok(())
    }
}

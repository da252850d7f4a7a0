//! This module finds the text around a position in a file. A file is indexed once, when a
//! diagnostic first points into it. After that, the cost of a snippet depends on neither the file's
//! size nor the line's length.

use std::mem;
use std::ops::Range;

use tenantflow::model::Position;
use tenantflow::model::read::decode_text;
use tenantflow_report::text::Escaped;

/// Characters between checkpoints.
const STRIDE: usize = 1024;
/// Characters shown on each side of the position.
const REACH: usize = 48;

/// A line and a column.
type Place = (u32, u32);

/// A file, which is decoded and indexed only if a diagnostic points into it.
pub struct Source {
    first_line: u32,
    bytes: Vec<u8>,
    text: String,
    checkpoints: Vec<(Place, usize)>,
}

/// Part of one line, safe to print.
#[derive(Debug)]
pub struct Window {
    pub position: Position,
    pub text: String,
    /// The bytes of the word at the position.
    pub word: Range<usize>,
}

impl Source {
    pub fn new(first_line: u32, bytes: Vec<u8>) -> Self {
        Self { first_line, bytes, text: String::new(), checkpoints: Vec::new() }
    }

    pub fn window(&mut self, position: &Position) -> Option<Window> {
        if !self.bytes.is_empty() {
            self.text = decode_text(&mem::take(&mut self.bytes)).into_owned();
            self.checkpoints = self.places(((self.first_line, 1), 0)).step_by(STRIDE).collect();
        }
        let wanted = (position.line, position.column);
        let index =
            self.checkpoints.partition_point(|&(place, _)| place <= wanted).checked_sub(1)?;
        let mut onwards = self.places(self.checkpoints[index]).take(STRIDE);
        let (before, after) = self.text.split_at(onwards.find(|&(place, _)| place == wanted)?.1);

        let in_line = |character: &char| !matches!(character, '\n' | '\r');
        let mut left: Vec<char> =
            before.chars().rev().take_while(in_line).take(REACH + 1).collect();
        let mut right: Vec<char> = after.chars().take_while(in_line).take(REACH + 1).collect();
        for side in [&mut left, &mut right] {
            if side.len() > REACH {
                side.splice(REACH.., ['.'; 3]);
            }
        }
        left.reverse();
        let (word, rest) = right.split_at(word_length(&right));
        let [left, word, rest] = [&left[..], word, rest].map(printable);
        let (text, word) = (format!("{left}{word}{rest} "), left.len()..left.len() + word.len());
        Some(Window { position: position.clone(), text, word })
    }

    /// The place and offset of each character from `start` on, and of the end.
    fn places(&self, (mut next, start): (Place, usize)) -> impl Iterator<Item = (Place, usize)> {
        let rest = &self.text[start..];
        rest.char_indices().chain([(rest.len(), '\n')]).map(move |(offset, character)| {
            let place = next;
            next = match character {
                '\n' => (place.0.saturating_add(1), 1),
                _ => (place.0, place.1.saturating_add(1)),
            };
            (place, start + offset)
        })
    }
}

/// The length of the quoted string or plain word that `text` starts with.
fn word_length(text: &[char]) -> usize {
    let ends = |at: &usize| match text[*at..] {
        [':'] | [':', ' ', ..] => true,
        [character, ..] => character.is_whitespace() || ",{}[]\"".contains(character),
        [] => true,
    };
    match text {
        [] => 0,
        [quote @ ('"' | '\''), rest @ ..] => {
            rest.iter().position(|next| next == quote).map_or(1, |length| length + 2)
        }
        _ => (1..text.len()).find(ends).unwrap_or(text.len()),
    }
}

fn printable(text: &[char]) -> String {
    Escaped(String::from_iter(text).replace('\t', " ")).to_string()
}

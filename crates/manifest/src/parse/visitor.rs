//! This module feeds the [`Builder`] from any self-describing serde format. For JSON text it also
//! works out each value's offset, and keeps each number as it was typed.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::builder::{Builder, ParseError, ParseResult};
use crate::Diagnostic;
use crate::tree::Value;

/// Feeds `builder` with the one value of a self-describing format.
pub fn deserialize<'de, D: Deserializer<'de>>(
    deserializer: D,
    builder: &mut Builder<'de, '_>,
) -> Result<(), D::Error> {
    SerdeAdapter { builder, cursor: None, stopped: None }.deserialize(deserializer)
}

/// Makes one serde error of the errors among `diagnostics`, if there are any.
pub fn refuse_errors<E: de::Error>(diagnostics: &[Diagnostic]) -> Result<(), E> {
    let errors = diagnostics.iter().filter(|diagnostic| diagnostic.is_error());
    let errors: Vec<String> = errors.map(Diagnostic::to_string).collect();
    if errors.is_empty() { Ok(()) } else { Err(E::custom(errors.join("; "))) }
}

/// A serde visitor that passes each value on to a [`Builder`].
pub(super) struct SerdeAdapter<'b, 'de, 'c> {
    pub builder: &'b mut Builder<'de, 'c>,
    /// Present when the format is JSON text that we hold.
    pub cursor: Option<Cursor<'de>>,
    /// Why the builder stopped, which a serde error cannot carry.
    pub stopped: Option<ParseError>,
}

impl<'b, 'de, 'c> SerdeAdapter<'b, 'de, 'c> {
    fn check<E: de::Error>(&mut self, result: ParseResult) -> Result<(), E> {
        result.map_err(|reason| E::custom(&self.stopped.insert(reason).error))
    }

    #[inline]
    fn scalar<E: de::Error>(&mut self, value: Value<'de>, offset: usize) -> Result<(), E> {
        let result = self.builder.scalar(value, offset);
        self.check(result)
    }

    #[inline]
    fn open<E: de::Error>(&mut self, value: Value<'de>) -> Result<(), E> {
        let offset = self.cursor.as_mut().map_or(0, Cursor::bracket);
        let result = self.builder.open(value, offset);
        self.check(result)
    }

    fn literal<E: de::Error>(&mut self, parsed: impl ToString) -> Result<(), E> {
        match self.cursor.as_mut().map(Cursor::token) {
            Some((offset, typed)) => self.scalar(Value::Plain(typed.into()), offset),
            None => self.scalar(Value::Parsed(parsed.to_string().into()), 0),
        }
    }

    #[expect(clippy::ptr_arg, reason = "only a borrowed string knows its place")]
    #[inline]
    fn locate(&mut self, text: &Cow<'de, str>) -> usize {
        match (&mut self.cursor, text) {
            (None, _) => 0,
            (Some(cursor), Cow::Borrowed(text)) => cursor.string(text),
            (Some(cursor), Cow::Owned(_)) => cursor.token().0,
        }
    }

    #[inline]
    fn string<E: de::Error>(&mut self, text: Cow<'de, str>) -> Result<(), E> {
        let offset = self.locate(&text);
        self.scalar(Value::Text(text), offset)
    }
}

impl<'de> DeserializeSeed<'de> for &mut SerdeAdapter<'_, 'de, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! literals {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E: de::Error>(self, value: $type) -> Result<(), E> {
            self.literal(value)
        }
    )*};
}

impl<'de> Visitor<'de> for &mut SerdeAdapter<'_, 'de, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a Kubernetes manifest")
    }

    literals!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64);

    fn visit_borrowed_str<E: de::Error>(self, text: &'de str) -> Result<(), E> {
        self.string(text.into())
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        self.string(text.to_owned().into())
    }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        let offset = self.cursor.as_mut().map_or(0, |cursor| cursor.token().0);
        self.scalar(Value::Null, offset)
    }

    fn visit_none<E: de::Error>(self) -> Result<(), E> {
        self.visit_unit()
    }

    fn visit_some<D: Deserializer<'de>>(self, inner: D) -> Result<(), D::Error> {
        inner.deserialize_any(self)
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, inner: D) -> Result<(), D::Error> {
        inner.deserialize_any(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        self.open(Value::List)?;
        while list.next_element_seed(&mut *self)?.is_some() {}
        self.builder.close();
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut mapping: A) -> Result<(), A::Error> {
        self.open(Value::Mapping)?;
        while let Some(Key(key)) = mapping.next_key()? {
            let offset = self.locate(&key);
            if self.builder.key(key, offset) {
                mapping.next_value_seed(&mut *self)?;
                continue;
            }
            match &mut self.cursor {
                Some(cursor) => cursor.pass(mapping.next_value::<&RawValue>()?.get()),
                None => drop(mapping.next_value::<IgnoredAny>()?),
            }
            self.scalar(Value::Null, offset)?;
        }
        self.builder.close();
        Ok(())
    }
}

/// A key, borrowed where the format allows.
#[derive(Deserialize)]
#[serde(transparent)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

/// Follows `serde_json` through JSON text, because serde gives no offsets.
pub(super) struct Cursor<'a> {
    pub text: &'a str,
    pub offset: usize,
}

impl<'a> Cursor<'a> {
    /// Moves past `part`, a slice of the text.
    #[inline]
    fn pass(&mut self, part: &str) {
        self.offset = part.as_ptr().addr().wrapping_sub(self.text.as_ptr().addr()) + part.len();
    }

    /// Moves past a string, given the slice between its quotes, and returns its offset.
    #[inline]
    fn string(&mut self, content: &str) -> usize {
        self.pass(content);
        self.offset += 1;
        self.offset.saturating_sub(content.len() + 2)
    }

    /// Moves past the opening bracket that the parser has just read, and returns its offset.
    #[inline]
    fn bracket(&mut self) -> usize {
        let rest = self.text.as_bytes().get(self.offset..).unwrap_or_default();
        self.offset += rest.iter().take_while(|byte| !matches!(byte, b'{' | b'[')).count() + 1;
        self.offset - 1
    }

    /// Moves past the scalar that the parser has just read.
    fn token(&mut self) -> (usize, &'a str) {
        let between = |byte: &u8| matches!(byte, 0..=b' ' | b',' | b':' | b']' | b'}');
        let rest = self.text.as_bytes().get(self.offset..).unwrap_or_default();
        let gap = rest.iter().take_while(|byte| between(byte)).count();
        let length = match &rest[gap..] {
            [b'"', content @ ..] => {
                let mut end = 0;
                while let Some(&byte) = content.get(end).filter(|&&byte| byte != b'"') {
                    end += if byte == b'\\' { 2 } else { 1 };
                }
                end + 2
            }
            [b't' | b'n', ..] => 4,
            [b'f', ..] => 5,
            number => number.iter().take_while(|byte| b"0123456789+-.eE".contains(byte)).count(),
        };
        let start = self.offset + gap;
        self.offset = start + length;
        (start, self.text.get(start..self.offset).unwrap_or_default())
    }
}

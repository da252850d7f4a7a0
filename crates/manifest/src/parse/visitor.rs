//! Feeds the builder from any self-describing serde format.

use std::borrow::Cow;
use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::builder::{Break, Builder};
use super::json::Cursor;
use crate::Diagnostic;
use crate::tree::Value;

/// Feeds `builder` with the one value of a self-describing format.
pub fn deserialize<'de, D: Deserializer<'de>>(
    deserializer: D,
    builder: &mut Builder<'de, '_>,
) -> Result<(), D::Error> {
    Feeder::new(builder, None).deserialize(deserializer)
}

/// Makes one serde error of the errors among `diagnostics`, if there are any.
pub fn refuse_errors<E: de::Error>(diagnostics: &[Diagnostic]) -> Result<(), E> {
    let errors = diagnostics.iter().filter(|diagnostic| diagnostic.is_error());
    let errors: Vec<String> = errors.map(Diagnostic::to_string).collect();
    if errors.is_empty() { Ok(()) } else { Err(E::custom(errors.join("; "))) }
}

pub(super) struct Feeder<'b, 'de, 'c> {
    builder: &'b mut Builder<'de, 'c>,
    /// Present when the format is JSON text that we hold.
    cursor: Option<Cursor<'de>>,
    /// Why the builder stopped, which a serde error cannot carry.
    pub stopped: Option<Break>,
}

impl<'b, 'de, 'c> Feeder<'b, 'de, 'c> {
    pub fn new(builder: &'b mut Builder<'de, 'c>, cursor: Option<Cursor<'de>>) -> Self {
        Self { builder, cursor, stopped: None }
    }

    fn check<E: de::Error>(&mut self, result: Result<(), Break>) -> Result<(), E> {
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
            None => self.scalar(Value::Parsed(parsed.to_string()), 0),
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

impl<'de> DeserializeSeed<'de> for &mut Feeder<'_, 'de, '_> {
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

impl<'de> Visitor<'de> for &mut Feeder<'_, 'de, '_> {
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
        self.deserialize(inner)
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, inner: D) -> Result<(), D::Error> {
        self.deserialize(inner)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        self.open(Value::List)?;
        while list.next_element_seed(&mut *self)?.is_some() {}
        self.builder.close();
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut mapping: A) -> Result<(), A::Error> {
        self.open(Value::Mapping)?;
        while let Some(key) = mapping.next_key_seed(Key)? {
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
struct Key;

impl<'de> DeserializeSeed<'de> for Key {
    type Value = Cow<'de, str>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl<'de> Visitor<'de> for Key {
    type Value = Cow<'de, str>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string as a key")
    }

    fn visit_borrowed_str<E: de::Error>(self, key: &'de str) -> Result<Self::Value, E> {
        Ok(key.into())
    }

    fn visit_str<E: de::Error>(self, key: &str) -> Result<Self::Value, E> {
        Ok(key.to_owned().into())
    }
}

//! Splits a stream of JSON objects into messages, since OVSDB puts no length or delimiter between
//! them.
//!
//! The framer looks at each byte once, so a large reply that arrives in small pieces takes linear
//! time. How the bytes are split makes no difference to the messages.

/// Why the stream cannot be split. There is no way to find the next message after this.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    /// Something else stands between two objects.
    #[error("a message starts with byte {0:#04x}, so it is no JSON object")]
    NotAnObject(u8),
    /// A message is over the limit.
    #[error("a message is longer than {0} bytes")]
    TooLong(usize),
}

/// Only finds where an object ends. Whether it is valid JSON is for the parser to say.
#[derive(Debug)]
pub struct Framer {
    limit: usize,
    buffer: Vec<u8>,
    /// Where the current message begins.
    start: usize,
    /// The first byte that has not been looked at.
    cursor: usize,
    /// Open braces. Square brackets nest within them, and so need no count.
    depth: usize,
    place: Place,
}

#[derive(Debug, Clone, Copy)]
enum Place {
    Structure,
    String,
    Escape,
}

/// The room that an empty buffer keeps, so that one large reply is not paid for for good.
const SPARE: usize = 1 << 18;

impl Framer {
    /// A framer for messages of at most `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self { limit, buffer: Vec::new(), start: 0, cursor: 0, depth: 0, place: Place::Structure }
    }

    /// Takes the next bytes of the stream.
    pub fn push(&mut self, bytes: &[u8]) {
        // Moving no more bytes than are freed keeps the total linear.
        if self.start > self.buffer.len() / 2 {
            self.buffer.drain(..self.start);
            self.buffer.shrink_to(SPARE.max(self.buffer.len()));
            self.cursor -= self.start;
            self.start = 0;
        }
        self.buffer.extend_from_slice(bytes);
    }

    /// The next message, or `None` until it is complete.
    pub fn pop(&mut self) -> Result<Option<&[u8]>, FrameError> {
        while let Some(&byte) = self.buffer.get(self.cursor) {
            if self.depth == 0 && byte != b'{' {
                if !matches!(byte, b' ' | b'\t' | b'\r' | b'\n') {
                    return Err(FrameError::NotAnObject(byte));
                }
                self.cursor += 1;
                self.start = self.cursor;
                continue;
            }
            if self.cursor - self.start >= self.limit {
                return Err(FrameError::TooLong(self.limit));
            }
            self.cursor += 1;
            match (self.place, byte) {
                (Place::Structure, b'{') => self.depth += 1,
                (Place::Structure, b'}') => self.depth -= 1,
                (Place::Structure, b'"') | (Place::Escape, _) => self.place = Place::String,
                (Place::String, b'\\') => self.place = Place::Escape,
                (Place::String, b'"') => self.place = Place::Structure,
                _ => {}
            }
            if self.depth == 0 {
                let start = std::mem::replace(&mut self.start, self.cursor);
                return Ok(self.buffer.get(start..self.cursor));
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(stream: &str, chunk: usize, limit: usize) -> Result<Vec<String>, FrameError> {
        let mut framer = Framer::new(limit);
        let mut messages = Vec::new();
        for bytes in stream.as_bytes().chunks(chunk) {
            framer.push(bytes);
            while let Some(message) = framer.pop()? {
                messages.push(String::from_utf8(message.to_vec()).unwrap());
            }
        }
        Ok(messages)
    }

    #[test]
    fn messages_are_the_same_however_the_bytes_arrive() {
        let messages = ["{}", r#"{"a":"}\"{"}"#, r#"{"\\":[{"é":{}}]}"#, r#"{"b":"\\\""}"#];
        for stream in [messages.concat(), messages.join(" \r\n\t") + "{\"unfinished"] {
            for chunk in 1..=stream.len() {
                assert_eq!(split(&stream, chunk, 100).unwrap(), messages);
            }
        }
    }

    #[test]
    fn the_limit_is_on_each_message_even_before_it_ends() {
        assert_eq!(split(r#"{"a":1}        {"a":2}"#, 100, 7).unwrap().len(), 2);
        assert_eq!(split(r#"{"a":10}"#, 100, 7), Err(FrameError::TooLong(7)));
        assert_eq!(split("{{{{{{{{", 1, 7), Err(FrameError::TooLong(7)));
    }

    #[test]
    fn only_an_object_is_a_message() {
        assert_eq!(split("[{}]", 1, 100), Err(FrameError::NotAnObject(b'[')));
        assert_eq!(split("{}}", 1, 100), Err(FrameError::NotAnObject(b'}')));
    }

    #[test]
    fn what_has_been_read_is_not_kept() {
        let mut framer = Framer::new(100);
        framer.push(b"{");
        for _ in 0..1000 {
            framer.push(b"}  {");
            while framer.pop().unwrap().is_some() {}
            assert!(framer.buffer.len() < 20);
        }
    }
}

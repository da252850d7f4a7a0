//! A hash of content that is the same on every machine and in every build.
//!
//! Equal digests do not prove equal content, so one only chooses where an id is looked for first.
//! The exception is the name of a set in `ovn::describe`.

use xxhash_rust::xxh3::xxh3_64_with_seed;

#[derive(Debug, Clone, Copy, Default)]
#[must_use]
pub(crate) struct Digest(u64);

impl Digest {
    pub fn text(self, text: &str) -> Self {
        Self(xxh3_64_with_seed(text.as_bytes(), self.0))
    }

    pub fn number(self, number: u64) -> Self {
        Self(xxh3_64_with_seed(&number.to_le_bytes(), self.0))
    }

    /// Adds each item, and then their count, so that neighbouring lists cannot trade items.
    pub fn each<T>(
        self,
        items: impl IntoIterator<Item = T>,
        add: impl Fn(Self, T) -> Self,
    ) -> Self {
        let fold = |(digest, count), item| (add(digest, item), count + 1);
        let (digest, count) = items.into_iter().fold((self, 0), fold);
        digest.number(count)
    }

    pub fn finish(self) -> u64 {
        self.0
    }
}

//! A hash of content that is the same on every machine and in every build.
//!
//! Equal digests do not prove equal content, so a digest only chooses where an id is looked for
//! first. The one exception is in `ovn::describe`, where a digest stands for a long list in a set's
//! name.

use xxhash_rust::xxh3::xxh3_64_with_seed;

#[derive(Debug, Clone, Copy, Default)]
#[must_use]
pub(crate) struct Digest(u64);

impl Digest {
    /// That of one text.
    pub fn of(text: &str) -> u64 {
        Self::default().text(text).finish()
    }

    pub fn text(self, text: &str) -> Self {
        Self(xxh3_64_with_seed(text.as_bytes(), self.0))
    }

    pub fn number(self, number: u64) -> Self {
        Self(xxh3_64_with_seed(&number.to_le_bytes(), self.0))
    }

    /// Adds each element, and then their count, so that neighbouring lists cannot trade elements.
    pub fn each<T>(
        self,
        elements: impl IntoIterator<Item = T>,
        add: impl Fn(Self, T) -> Self,
    ) -> Self {
        let fold = |(digest, count), element| (add(digest, element), count + 1);
        let (digest, count) = elements.into_iter().fold((self, 0), fold);
        digest.number(count)
    }

    pub fn finish(self) -> u64 {
        self.0
    }
}

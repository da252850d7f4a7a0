//! Every generator takes its choices from a [`Random`]. The same seed or the same bytes give the
//! same choices in every build, so a failure can be repeated.

/// Makes choices from a seed, or from a fuzzer's bytes. The lowest choice is the plainest.
#[derive(Debug, Clone)]
pub struct Random<'a>(Source<'a>);

#[derive(Debug, Clone)]
enum Source<'a> {
    Seed(u64),
    Bytes(&'a [u8]),
}

impl<'a> Random<'a> {
    /// Choices that depend on `seed` alone, in every build.
    pub fn seeded(seed: u64) -> Self {
        Self(Source::Seed(seed))
    }

    /// A choice from each byte, so that a small mutation is a small change. Zeros follow the last.
    pub fn from_bytes(bytes: &'a [u8]) -> Self {
        Self(Source::Bytes(bytes))
    }

    /// A number from 0 to `limit - 1`.
    pub fn below(&mut self, limit: usize) -> usize {
        let number = match &mut self.0 {
            Source::Seed(state) => {
                // SplitMix64.
                *state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
                let mixed = (*state ^ *state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
                let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
                mixed ^ mixed >> 31
            }
            Source::Bytes(bytes) => {
                let width = if limit <= 256 { 1 } else { 4 };
                let (taken, rest) = bytes.split_at(bytes.len().min(width));
                *bytes = rest;
                taken.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
            }
        };
        (number % limit as u64) as usize
    }

    /// True once in `times`.
    pub fn one_in(&mut self, times: usize) -> bool {
        self.below(times) == times - 1
    }

    /// One of `choices`.
    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// From `least` to `most` results of `draw`.
    pub fn several<T>(
        &mut self,
        least: usize,
        most: usize,
        mut draw: impl FnMut(&mut Self) -> T,
    ) -> Vec<T> {
        (0..least + self.below(most - least + 1)).map(|_| draw(self)).collect()
    }
}

/// Draws one variant of an enum, each with its weight.
///
/// The patterns must cover the enum, and each arm must make a value that matches its own pattern.
/// So a new peer, port or action does not compile until it has an arm that generates it.
macro_rules! draw_variant {
    ($rng:expr; $($weight:expr => $variant:path),+ $(,)?) => {
        draw_variant!($rng; $($weight, $variant => $variant;)+)
    };
    ($rng:expr; $($weight:expr, $pattern:pat => $draw:expr;)+) => {{
        let choice = $rng.below([$($weight),+].iter().sum());
        let mut end = 0;
        let value = 'drawn: {
            $(
                end += $weight;
                if choice < end {
                    let value = $draw;
                    #[allow(clippy::redundant_pattern_matching, reason = "any pattern may come")]
                    let is_expected = matches!(value, $pattern);
                    assert!(is_expected, "an arm makes another variant");
                    break 'drawn value;
                }
            )+
            unreachable!("the choice is below the sum of the weights")
        };
        #[allow(unreachable_patterns, reason = "a variant may have several arms")]
        match value {
            $($pattern)|+ => value,
        }
    }};
}

pub(super) use draw_variant;

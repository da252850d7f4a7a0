//! This module finds the known word that a typo stands for, and quotes users' text for messages.
//! Decoding acts on [`nearest`], so that is strict. Only [`advice`] guesses more freely.

/// The candidate that `word` is most likely a typo for, or is. Case does not count.
pub fn nearest<'c>(word: &str, candidates: impl IntoIterator<Item = &'c str>) -> Option<&'c str> {
    let scored = candidates.into_iter().filter_map(|known| Some((distance(word, known)?, known)));
    scored.min_by_key(|&(distance, _)| distance).map(|(_, known)| known)
}

/// Whether `word` is `known`, or a typo for it.
pub fn is_near(word: &str, known: &str) -> bool {
    distance(word, known).is_some()
}

/// The edit distance, if it is small for so long a word: `Job` is no typo for `Pod`.
fn distance(word: &str, known: &str) -> Option<usize> {
    let allowed = match known.len() {
        ..=3 => 0,
        4..=7 => 1,
        _ => 2,
    };
    if word.len().abs_diff(known.len()) > allowed {
        return None;
    }
    let distance = strsim::osa_distance(&word.to_ascii_lowercase(), &known.to_ascii_lowercase());
    (distance <= allowed).then_some(distance)
}

/// What to say about `word`, which is none of `known`.
pub fn advice(word: &str, known: &[&str]) -> String {
    // Advice may guess more freely than decoding does.
    let likeness = |known: &&str| strsim::jaro(&word.to_lowercase(), &known.to_lowercase());
    let alike = || {
        let alike = known.iter().filter(|known| word.len() < 64 && likeness(known) > 0.85);
        alike.max_by(|left, right| likeness(left).total_cmp(&likeness(right))).copied()
    };
    match nearest(word, known.iter().copied()).or_else(alike) {
        Some(near) => format!("did you mean `{near}`?"),
        None => format!("expected {}", alternatives(known)),
    }
}

/// The words as a phrase: "`a`, `b` or `c`".
pub fn alternatives(words: &[&str]) -> String {
    match words {
        [] => String::new(),
        [only] => format!("`{only}`"),
        [most @ .., last] => format!("`{}` or `{last}`", most.join("`, `")),
    }
}

/// The text in quotes, on one line and of modest length.
pub fn quote(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

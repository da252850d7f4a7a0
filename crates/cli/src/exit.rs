//! A command ends with an [`Answer`] or a [`Refusal`], which `main` turns into the exit status.
//! Whoever returns a `Refusal` has already reported its cause, so nothing is printed twice.

/// What a command that ran to its end found.
pub enum Answer {
    /// It is done, or what was asked holds.
    Yes,
    /// A connection is denied, an expectation missed, or a finding or difference found.
    No,
}

impl From<bool> for Answer {
    fn from(holds: bool) -> Self {
        if holds { Self::Yes } else { Self::No }
    }
}

/// The command cannot go on, and has reported why.
pub enum Refusal {
    /// The usage or the input is bad.
    Input,
    /// The switch, the database or the cluster failed, or refused.
    Backend,
}

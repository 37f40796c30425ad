//! How slots end, and how many ended each way.

use std::fmt;

/// Why a stream or a permit was refused or closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// It arrived while admission was closed, and never ran.
    Refused,
    /// It was still open when the grace period of a shutdown or a drain ended.
    Closed,
    /// The shutdown was [forced](crate::ShutdownManager::force).
    Forced,
    /// It reached its [maximum lifetime](crate::Builder::max_lifetime).
    LifetimeReached,
}

impl Reason {
    pub(crate) const ALL: [Self; 4] =
        [Self::Refused, Self::Closed, Self::Forced, Self::LifetimeReached];

    pub(crate) const fn as_str(self) -> &'static str {
        match self {
            Self::Refused => "refused",
            Self::Closed => "closed",
            Self::Forced => "forced",
            Self::LifetimeReached => "lifetime_reached",
        }
    }
}

/// The word used on the wire and in metrics: `refused`, `closed`, `forced` or `lifetime_reached`.
impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// How a slot stopped being open.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Outcome {
    Closed(Reason),
    Finished,
    Dropped,
    /// The same work is counted by another slot, or is not to be counted at all.
    Uncounted,
}

/// `open`, `held`, `ordinary` and `running_hooks` say how many there are now. The others count events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tally {
    pub(crate) open: u64,
    pub(crate) held: u64,
    /// The held slots that stand for ordinary work, which a stop waits for until its deadline.
    pub(crate) ordinary: u64,
    pub(crate) running_hooks: u64,
    pub(crate) finished: u64,
    pub(crate) dropped: u64,
    pub(crate) closed: u64,
    pub(crate) refused: u64,
    pub(crate) failed_hooks: u64,
}

impl Tally {
    pub(super) fn end(&mut self, outcome: Outcome) {
        self.open -= 1;
        match outcome {
            Outcome::Closed(_) => self.closed += 1,
            Outcome::Finished => self.finished += 1,
            Outcome::Dropped => self.dropped += 1,
            Outcome::Uncounted => {}
        }
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            open: self.open + other.open,
            held: self.held + other.held,
            ordinary: self.ordinary + other.ordinary,
            running_hooks: self.running_hooks + other.running_hooks,
            finished: self.finished + other.finished,
            dropped: self.dropped + other.dropped,
            closed: self.closed + other.closed,
            refused: self.refused + other.refused,
            failed_hooks: self.failed_hooks + other.failed_hooks,
        }
    }

    /// Leaves out the events that an earlier tally of the same slots had counted.
    pub(crate) fn since(self, earlier: Self) -> Self {
        Self {
            finished: self.finished - earlier.finished,
            dropped: self.dropped - earlier.dropped,
            closed: self.closed - earlier.closed,
            refused: self.refused - earlier.refused,
            failed_hooks: self.failed_hooks - earlier.failed_hooks,
            ..self
        }
    }
}

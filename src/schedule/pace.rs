//! How many streams to close now, so that closes are even over a spread.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

/// Closes a second. Slower would only keep a few streams waiting.
const SLOWEST: f64 = 200.0;

/// How often a paced close takes a step: one stream's worth at the slowest rate.
const STEP: Duration = Duration::from_millis(5);

/// How many of the earliest deadlines the rate is checked against, besides the last.
const DEADLINES_CHECKED: usize = 64;

/// A token bucket, with the scopes that share it. A scope is known by a `K`.
#[derive(Debug)]
pub(crate) struct Pace<K> {
    /// Each scope's open streams, in order of the deadline by which they must be closed.
    scopes: BTreeMap<(Instant, K), u64>,
    /// The same, summed for each deadline, and in all.
    by_deadline: BTreeMap<Instant, u64>,
    open: u64,
    credit: f64,
    filled_at: Option<Instant>,
}

impl<K: Copy + Ord> Pace<K> {
    pub(crate) fn new() -> Self {
        let (scopes, by_deadline) = Default::default();
        Self { scopes, by_deadline, open: 0, credit: 1.0, filled_at: None }
    }

    /// Says how many streams a scope has left. With none, it is forgotten.
    pub(crate) fn set(&mut self, scope: K, deadline: Instant, open: u64) {
        let before = match open {
            0 => self.scopes.remove(&(deadline, scope)),
            _ => self.scopes.insert((deadline, scope), open),
        };
        let sum = self.by_deadline.entry(deadline).or_default();
        for sum in [&mut self.open, sum] {
            *sum = *sum + open - before.unwrap_or(0);
        }
        if self.by_deadline[&deadline] == 0 {
            self.by_deadline.remove(&deadline);
        }
    }

    /// The scope to close streams in next.
    pub(crate) fn most_urgent(&self) -> Option<K> {
        self.scopes.first_key_value().map(|(&(_, scope), _)| scope)
    }

    /// When to call [`Self::fill`] again. `None` is at once.
    pub(crate) fn next_step(&self) -> Option<Instant> {
        self.filled_at.filter(|_| self.credit < 1.0).map(|filled_at| filled_at + STEP)
    }

    /// Fills the bucket at the lowest even rate that meets the deadlines, which are all after `now`.
    pub(crate) fn fill(&mut self, now: Instant) {
        let since = self.filled_at.replace(now).unwrap_or(now);
        if now <= since {
            return;
        }
        let earliest =
            self.by_deadline.iter().take(DEADLINES_CHECKED).scan(0, |sum, (&at, open)| {
                *sum += open;
                Some((at, *sum))
            });
        let last = self.by_deadline.last_key_value().map(|(&at, _)| (at, self.open));
        let rate = earliest.chain(last).fold(SLOWEST, |rate, (at, open)| {
            rate.max((open as f64 - self.credit) / (at - since).as_secs_f64())
        });
        self.credit += rate * (now - since).as_secs_f64();
    }

    /// How many streams may be closed now.
    pub(crate) fn allowance(&self) -> usize {
        self.credit as usize
    }

    pub(crate) fn spend(&mut self, closed: usize) {
        self.credit -= closed as f64;
    }
}

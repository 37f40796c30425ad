//! How many streams to close now, so that closes are even over a spread.

use std::time::Duration;

use tokio::time::Instant;

/// Closes a second. Slower would only keep a few streams waiting.
const SLOWEST: f64 = 200.0;

/// How often a paced close takes a step: one stream's worth at the slowest rate.
pub(crate) const STEP: Duration = Duration::from_millis(5);

/// A token bucket, shared by the scopes that share a spread.
#[derive(Debug)]
pub(crate) struct Pace {
    credit: f64,
    filled_at: Instant,
}

impl Pace {
    pub(crate) fn starting(now: Instant) -> Self {
        Self { credit: 1.0, filled_at: now }
    }

    /// `backlog` is how many streams must be closed by which future instant, earliest first. The
    /// bucket fills at the lowest even rate that meets every one of them.
    pub(crate) fn due(
        &mut self,
        backlog: impl Iterator<Item = (Instant, u64)>,
        now: Instant,
    ) -> usize {
        let (mut rate, mut streams) = (SLOWEST, -self.credit);
        for (end, open) in backlog {
            streams += open as f64;
            rate = rate.max(streams / (end - self.filled_at).as_secs_f64());
        }
        self.credit += rate * (now - self.filled_at).as_secs_f64();
        self.filled_at = now;
        self.credit as usize
    }

    pub(crate) fn spend(&mut self, closed: usize) {
        self.credit -= closed as f64;
    }
}

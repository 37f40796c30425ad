//! Where and when to open the stream again. It has no clock and does no I/O.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use crate::scope::ShutdownInProgress;

/// The first back-off, and the least wait after any attempt whose stream did not last.
pub(super) const SHORTEST_WAIT: Duration = Duration::from_millis(100);

/// Servers that are draining may name each other.
const MOST_HAND_OVERS_IN_A_ROW: u8 = 3;

pub(super) struct Retry {
    pub(super) max_wait: Duration,
    pub(super) max_retries: usize,
    /// The hand-over address in use. `None` is the first address.
    address: Option<String>,
    /// Hand-overs followed since a stream last worked.
    hand_overs: u8,
    /// The hint that was skipped to follow them. The first address is still owed it.
    skipped_hint: Duration,
    /// Broken connections since a stream last worked.
    retries: usize,
    /// Present while connections keep breaking. An item does not reset it, because a server that
    /// sends one and hangs up, every time, needs the pause as much as one that sends none.
    back_off: Option<ExponentialBackoff>,
    /// Whether the latest attempt gave a stream that worked.
    worked: bool,
}

impl Retry {
    pub(super) fn new() -> Self {
        Self {
            max_wait: Duration::from_secs(30),
            max_retries: 10,
            address: None,
            hand_overs: 0,
            skipped_hint: Duration::ZERO,
            retries: 0,
            back_off: None,
            worked: false,
        }
    }

    /// Begins an attempt, and returns its hand-over address.
    pub(super) fn attempt(&mut self) -> Option<String> {
        self.worked = false;
        self.address.clone()
    }

    /// The stream has given an item, or has lasted.
    pub(super) fn note_working(&mut self) {
        self.worked = true;
        self.hand_overs = 0;
        self.skipped_hint = Duration::ZERO;
        self.retries = 0;
    }

    /// The stream stayed open for long enough to show that its server is well.
    pub(super) fn note_lasting(&mut self) {
        self.note_working();
        self.back_off = None;
    }

    /// Returns the wait. `hand_over` is the error's address, if the user follows it.
    pub(super) fn after_shutdown(
        &mut self,
        error: &ShutdownInProgress,
        hand_over: Option<&str>,
    ) -> Duration {
        self.retries = 0;
        self.back_off = None;
        let hint = error.retry_after().min(self.max_wait);
        match hand_over {
            Some(address) if self.hand_overs < MOST_HAND_OVERS_IN_A_ROW => {
                self.address = Some(address.to_owned());
                self.hand_overs += 1;
                self.skipped_hint = hint;
                return Duration::ZERO;
            }
            _ => _ = self.fall_back(),
        }
        hint
    }

    /// Returns the wait, or `None` at the limit.
    pub(super) fn after_broken_connection(&mut self) -> Option<Duration> {
        self.fall_back().or_else(|| {
            self.retries = self.retries.checked_add(1).filter(|&it| it <= self.max_retries)?;
            // Jitter adds up to as much again. Some versions of backon do not cap the first delay.
            let policy = ExponentialBuilder::new()
                .with_jitter()
                .with_min_delay(SHORTEST_WAIT.min(self.max_wait / 2))
                .with_max_delay(self.max_wait / 2)
                .without_max_times();
            self.back_off.get_or_insert_with(|| policy.build()).next()
        })
    }

    /// The server answered, so the count starts again. The back-off does not, and keeps growing for
    /// as long as the server refuses.
    pub(super) fn after_broken_response(&mut self) -> Option<Duration> {
        self.retries = 0;
        self.after_broken_connection()
    }

    /// If the latest attempt was at a hand-over address and never worked, returns to the first
    /// address, and gives the wait.
    pub(super) fn fall_back(&mut self) -> Option<Duration> {
        self.address.take_if(|_| !self.worked)?;
        self.hand_overs = 0;
        Some(self.skipped_hint)
    }
}

//! The timeline of one scope's shutdown or drain.

use std::fmt;
use std::time::Duration;

use tokio::time::Instant;

/// Stands in for any longer duration, since adding those to an instant may overflow.
const FOREVER: Duration = Duration::from_secs(30 * 365 * 24 * 60 * 60);

/// How long last bytes have to leave. A force cuts that short.
pub(crate) fn flush_time(flush_timeout: Duration, is_forced: bool) -> Duration {
    if is_forced { flush_timeout.min(Duration::from_millis(100)) } else { flush_timeout }
}

pub(crate) fn after(start: Instant, duration: Duration) -> Instant {
    start + duration.min(FOREVER)
}

/// The time until `deadline`, or `None` if that is never.
pub(crate) fn time_left(deadline: Instant, now: Instant) -> Option<Duration> {
    Some(deadline.saturating_duration_since(now)).filter(|left| *left < FOREVER / 2)
}

/// Where a manager is on its timeline. Later stages compare greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Stage {
    /// A lifecycle's start hooks have not all succeeded yet. New streams are refused.
    Starting,
    /// The only stage in which the manager is ready.
    Running,
    /// Readiness fails so that load balancers look away. New streams are still admitted.
    Unready,
    /// The grace period. Open streams flow, and new ones are refused unless admitted work starts them.
    Draining,
    /// Open streams are being closed.
    Closing,
    /// A reversible drain is complete. It can be resumed.
    Drained,
    /// A shutdown is complete: no stream is open, though some may still be held.
    ///
    /// A scope that follows its parent's stop is here as soon as it is empty. It returns to draining
    /// if admitted work starts a stream in it before its deadline. The same goes for `Drained`.
    Stopped,
}

impl Stage {
    /// The inverse of `as u8`.
    pub(crate) fn from_discriminant(discriminant: u8) -> Self {
        match discriminant {
            0 => Self::Starting,
            1 => Self::Running,
            2 => Self::Unready,
            3 => Self::Draining,
            4 => Self::Closing,
            5 => Self::Drained,
            _ => Self::Stopped,
        }
    }

    /// Whether new streams are admitted.
    pub(crate) fn is_open(self) -> bool {
        matches!(self, Self::Running | Self::Unready)
    }
}

/// The stage's name in lower case.
impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Starting => "starting",
            Self::Running => "running",
            Self::Unready => "unready",
            Self::Draining => "draining",
            Self::Closing => "closing",
            Self::Drained => "drained",
            Self::Stopped => "stopped",
        })
    }
}

/// How final a stop is. A stronger one overrides a weaker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Strength {
    Drain,
    Shutdown,
    Force,
}

/// The lengths of the stages. `None` is inherited, or zero at the root.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Timing {
    pub(crate) delay: Option<Duration>,
    pub(crate) grace: Option<Duration>,
    pub(crate) spread: Option<Duration>,
}

impl Timing {
    pub(crate) fn or(self, parent: Self) -> Self {
        Self {
            delay: self.delay.or(parent.delay),
            grace: self.grace.or(parent.grace),
            spread: self.spread.or(parent.spread),
        }
    }
}

/// When each stage of a stop begins, and when the last stream must be closed. They are in order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Plan {
    pub(crate) strength: Strength,
    pub(crate) began: Instant,
    pub(crate) drain_at: Instant,
    pub(crate) close_at: Instant,
    pub(crate) end_at: Instant,
}

impl Plan {
    /// A stop ordered `now`. A readiness delay that is `under_way` does not start again, and only a
    /// force or a shorter delay cuts it short.
    pub(crate) fn new(
        strength: Strength,
        timing: Timing,
        under_way: Option<Self>,
        now: Instant,
    ) -> Self {
        let (timing, under_way) =
            if strength == Strength::Force { Default::default() } else { (timing, under_way) };
        let left = under_way.map(|plan| plan.drain_at.saturating_duration_since(now));
        let drain_at = after(now, timing.delay.into_iter().chain(left).min().unwrap_or_default());
        let close_at = after(drain_at, timing.grace.unwrap_or_default());
        let end_at = after(close_at, timing.spread.unwrap_or_default());
        Self { strength, began: now, drain_at, close_at, end_at }
    }

    /// What this plan means for a scope with its `own` timing and a `spread`, own or inherited.
    /// The flag says that the scope's own grace period was clipped.
    pub(crate) fn for_scope(self, own: Timing, spread: Duration) -> (Self, bool) {
        let drain_at =
            after(self.began, own.delay.unwrap_or_default()).clamp(self.drain_at, self.close_at);
        let wanted = own.grace.map_or(self.close_at, |grace| after(drain_at, grace));
        let close_at = wanted.min(self.close_at);
        let end_at = after(close_at, spread).min(self.end_at);
        let clipped = wanted > close_at && self.strength != Strength::Force;
        (Self { drain_at, close_at, end_at, ..self }, clipped)
    }

    /// Two stops at once: the stronger, and the earlier of each instant.
    pub(crate) fn merge(self, other: Self) -> Self {
        Self {
            strength: self.strength.max(other.strength),
            began: self.began.min(other.began),
            drain_at: self.drain_at.min(other.drain_at),
            close_at: self.close_at.min(other.close_at),
            end_at: self.end_at.min(other.end_at),
        }
    }

    /// The stage that the clock alone calls for.
    pub(crate) fn stage_at(self, now: Instant) -> Stage {
        if now < self.drain_at {
            Stage::Unready
        } else if now < self.close_at {
            Stage::Draining
        } else {
            Stage::Closing
        }
    }

    /// The last moment for new arrivals. Whatever begins by then has half of the grace period left.
    /// A very long period has a limit, or steady arrivals would keep its stop from ever ending.
    #[cfg(feature = "hyper")]
    pub(crate) fn halfway(self) -> Instant {
        self.drain_at + ((self.close_at - self.drain_at) / 2).min(Duration::from_secs(10))
    }

    /// Until when last bytes may leave, if the shutdown is complete `now`.
    pub(crate) fn flush_until(self, flush_timeout: Duration, now: Instant) -> Instant {
        after(now, flush_time(flush_timeout, self.strength == Strength::Force))
    }

    pub(crate) fn last_stage(self) -> Stage {
        if self.strength == Strength::Drain { Stage::Drained } else { Stage::Stopped }
    }
}

//! The timeline of one scope's shutdown or drain.

use std::time::Duration;
use std::{cmp, fmt};

use tokio::time::Instant;

/// Stands in for any longer duration, since adding those to an instant may overflow.
const FOREVER: Duration = Duration::from_secs(30 * 365 * 24 * 60 * 60);

/// The deadline if the user has set neither one nor a flush timeout. Kubernetes kills after 30 seconds.
pub(crate) const DEFAULT_DEADLINE: Duration = Duration::from_secs(25);

/// A deadline that cuts the other times short leaves this long to flush, so that streams get their ending.
const SHORTEST_FLUSH: Duration = Duration::from_secs(1);

/// How long last bytes have to leave. A force cuts that short.
fn flush_time(flush_timeout: Duration, is_forced: bool) -> Duration {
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
    /// This is final. A scope that follows its parent's stop is not here merely because it is empty, since
    /// admitted work may still use it, but once its own grace period is over or its parent has stopped.
    /// The same goes for `Drained`.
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

/// How the user has limited the time of a shutdown.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Limit {
    /// With a deadline, which cuts the other times short.
    Deadline(Duration),
    /// With a flush timeout and no deadline, so the limit is the sum of the times.
    FlushTimeout,
}

/// The lengths of the stages. `None` is inherited, or the default at the root.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Timing {
    pub(crate) delay: Option<Duration>,
    pub(crate) grace: Option<Duration>,
    pub(crate) spread: Option<Duration>,
    pub(crate) limit: Option<Limit>,
}

impl Timing {
    pub(crate) fn or(self, parent: Self) -> Self {
        Self {
            delay: self.delay.or(parent.delay),
            grace: self.grace.or(parent.grace),
            spread: self.spread.or(parent.spread),
            limit: self.limit.or(parent.limit),
        }
    }

    /// How long the stages and then the flush may take, if no deadline cuts them short.
    pub(crate) fn sum(self, flush_timeout: Duration) -> Duration {
        let stages = [self.delay, self.grace, self.spread].into_iter().flatten();
        stages.fold(flush_timeout, Duration::saturating_add)
    }

    /// The deadline, if the user has set one.
    pub(crate) fn deadline(self) -> Option<Duration> {
        match self.limit? {
            Limit::Deadline(deadline) => Some(deadline),
            Limit::FlushTimeout => None,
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
    /// When the shutdown was ordered, which is after `began` if it follows a drain. A drain has no
    /// deadline, so for one this and `deadline` are never.
    final_since: Instant,
    /// When ordinary work is given up.
    pub(crate) deadline: Instant,
    /// The user has set the deadline, so it holds even if closing is late and leaves less time to flush.
    is_firm: bool,
}

impl Plan {
    /// A stop ordered `now`. A readiness delay that is `under_way` does not start again, and only a
    /// force or a shorter delay cuts it short.
    pub(crate) fn new(
        strength: Strength,
        timing: Timing,
        flush_timeout: Duration,
        under_way: Option<Self>,
        now: Instant,
    ) -> Self {
        let (timing, under_way) =
            if strength == Strength::Force { Default::default() } else { (timing, under_way) };
        let left = under_way.map(|plan| plan.drain_at.saturating_duration_since(now));
        let drain_at = after(now, timing.delay.into_iter().chain(left).min().unwrap_or_default());
        let close_at = after(drain_at, timing.grace.unwrap_or_default());
        let end_at = after(close_at, timing.spread.unwrap_or_default());
        let never = after(now, FOREVER);
        let (final_since, deadline) = match (strength, timing.limit) {
            (Strength::Drain, _) => (never, never),
            (Strength::Shutdown, Some(_)) => (now, never),
            (Strength::Shutdown, None) => {
                (now, after(end_at, flush_timeout).max(now + DEFAULT_DEADLINE))
            }
            (Strength::Force, _) => (now, after(now, flush_time(flush_timeout, true))),
        };
        let (began, is_firm) = (now, false);
        Self { strength, began, drain_at, close_at, end_at, final_since, deadline, is_firm }
            .within(timing.limit, flush_timeout)
    }

    /// Brings a shutdown's deadline forward to the user's limit.
    fn within(self, limit: Option<Limit>, flush_timeout: Duration) -> Self {
        match limit.filter(|_| self.strength > Strength::Drain) {
            None => self,
            Some(Limit::FlushTimeout) => {
                let deadline = after(self.end_at.max(self.final_since), flush_timeout);
                self.merge(Self { deadline, is_firm: false, ..self })
            }
            Some(Limit::Deadline(time)) => {
                let deadline = after(self.final_since, time);
                let end_at = deadline - flush_timeout.min(SHORTEST_FLUSH).min(time / 2);
                let (drain_at, close_at) = (end_at, end_at);
                self.merge(Self { drain_at, close_at, end_at, deadline, is_firm: true, ..self })
            }
        }
    }

    /// What this plan means for a scope with its `own` timing and a `spread`, own or inherited.
    /// The flag says that the scope's own grace period or deadline was clipped.
    pub(crate) fn for_scope(
        self,
        own: Timing,
        spread: Duration,
        flush_timeout: Duration,
    ) -> (Self, bool) {
        let drain_at =
            after(self.began, own.delay.unwrap_or_default()).clamp(self.drain_at, self.close_at);
        let wanted = own.grace.map_or(self.close_at, |grace| after(drain_at, grace));
        let close_at = wanted.min(self.close_at);
        let end_at = after(close_at, spread).min(self.end_at);
        let wants_longer = self.strength == Strength::Shutdown
            && own.deadline().is_some_and(|own| after(self.final_since, own) > self.deadline);
        let clipped = (wanted > close_at || wants_longer) && self.strength != Strength::Force;
        (Self { drain_at, close_at, end_at, ..self }.within(own.limit, flush_timeout), clipped)
    }

    /// Two stops at once: the stronger, and the earlier of each instant.
    pub(crate) fn merge(self, other: Self) -> Self {
        let first = cmp::min_by_key(self, other, |plan| (plan.deadline, !plan.is_firm));
        Self {
            strength: self.strength.max(other.strength),
            began: self.began.min(other.began),
            drain_at: self.drain_at.min(other.drain_at),
            close_at: self.close_at.min(other.close_at),
            end_at: self.end_at.min(other.end_at),
            final_since: self.final_since.min(other.final_since),
            deadline: first.deadline,
            is_firm: first.is_firm,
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
        let until = after(now, flush_time(flush_timeout, self.strength == Strength::Force));
        if self.is_firm { until.min(self.deadline) } else { until }
    }

    /// How long last bytes have to leave, if the last stream is closed on time.
    #[cfg(feature = "http")]
    pub(crate) fn flush_time(self, flush_timeout: Duration) -> Duration {
        self.flush_until(flush_timeout, self.end_at) - self.end_at
    }

    pub(crate) fn last_stage(self) -> Stage {
        if self.strength == Strength::Drain { Stage::Drained } else { Stage::Stopped }
    }
}

//! Where a scope is on its timeline: for this crate, and for its users.

use std::time::Duration;

use tokio::time::Instant;

use crate::schedule::driver;
use crate::schedule::plan::{self, Plan, Stage, Strength};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Status {
    pub(crate) stage: Stage,
    /// The shutdown or drain that is under way or complete.
    pub(crate) plan: Option<Plan>,
    /// Once a shutdown is complete, the end of its flush timeout.
    pub(crate) flush_until: Option<Instant>,
    /// It is false while a lifecycle starts, and stays so if the start fails.
    pub(crate) has_started: bool,
    /// Nothing is open, and the shutdown is waiting only for [holds](super::handle::Hold).
    pub(crate) is_idle: bool,
    pub(crate) late_work: LateWork,
}

/// The ordinary work in and below a scope, since its shutdown has been complete.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum LateWork {
    None,
    UnderWay,
    /// The last of it has ended, and its last bytes may leave until this instant.
    FlushingUntil(Instant),
}

#[cfg_attr(not(all(feature = "http", feature = "lifecycle")), allow(dead_code))]
impl Status {
    pub(super) const RUNNING: Self = Self {
        stage: Stage::Running,
        plan: None,
        flush_until: None,
        has_started: true,
        is_idle: false,
        late_work: LateWork::None,
    };

    /// Whether the stop is final, as a drain is not.
    pub(crate) fn is_shutting_down(self) -> bool {
        self.plan.is_some_and(|plan| plan.strength > Strength::Drain)
    }

    pub(crate) fn is_forced(self) -> bool {
        self.plan.is_some_and(|plan| plan.strength == Strength::Force)
    }

    /// Once a shutdown is complete, when work that is not counted must be over too. That work has
    /// the whole grace period, even if the counted work ended sooner.
    pub(crate) fn cut_at(self) -> Option<Instant> {
        Some(self.flush_until?.max(self.plan?.close_at))
    }

    /// Once a shutdown is complete, when ordinary work is given up. It is never before [`Self::cut_at`].
    pub(crate) fn deadline(self) -> Option<Instant> {
        Some(self.cut_at()?.max(self.plan?.deadline))
    }

    /// Once a shutdown is complete, when connections are cut as things stand. Ordinary work puts that
    /// off, since its last bytes need the flush timeout as those of a stream do.
    pub(crate) fn connections_end_at(self) -> Option<Instant> {
        match self.late_work {
            LateWork::None => self.cut_at(),
            LateWork::UnderWay => self.deadline(),
            LateWork::FlushingUntil(until) => Some(until.clamp(self.cut_at()?, self.deadline()?)),
        }
    }
}

/// A manager's stage, and how long its streams had left when the notice was given.
///
/// ```
/// # use std::time::Duration;
/// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
/// let streams = stream_shutdown::ShutdownManager::with_grace_period(Duration::from_secs(3));
/// let _work = streams.admit();
/// streams.shutdown();
/// assert_eq!(streams.draining().await.time_left(), Some(Duration::from_secs(3)));
/// # }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Notice {
    stage: Stage,
    time_left: Option<Duration>,
}

impl Notice {
    pub(crate) const CLOSING: Self =
        Self { stage: Stage::Closing, time_left: Some(Duration::ZERO) };

    pub(crate) fn of(Status { stage, plan, .. }: Status) -> Self {
        if stage >= Stage::Closing {
            return Self { stage, ..Self::CLOSING };
        }
        let time_left = plan.and_then(|plan| plan::time_left(plan.close_at, driver::now()));
        Self { stage, time_left }
    }

    /// The stage.
    pub fn stage(&self) -> Stage {
        self.stage
    }

    /// The time until open streams begin to be closed. `None` if no stop is under way, or if its
    /// grace period has no end.
    pub fn time_left(&self) -> Option<Duration> {
        self.time_left
    }
}

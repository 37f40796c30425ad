//! Where a scope is on its timeline: for this crate, and for its users.

use std::time::Duration;

use super::Scope;
use crate::schedule::driver;
use crate::schedule::plan::{self, Plan, Stage, Strength};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Status {
    pub(crate) stage: Stage,
    /// The shutdown or drain that is under way or complete.
    pub(crate) plan: Option<Plan>,
}

impl Status {
    /// Whether the stop is final, as a drain is not.
    pub(crate) fn is_shutting_down(self) -> bool {
        self.plan.is_some_and(|plan| plan.strength > Strength::Drain)
    }
}

impl Scope {
    /// Waits until a shutdown or a drain refuses new streams.
    pub(crate) async fn draining(&self) -> Notice {
        Notice::of(self.until(|status| status.stage >= Stage::Draining).await)
    }
}

/// A manager's stage, and how long its streams had left when the notice was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Notice {
    stage: Stage,
    time_left: Option<Duration>,
}

impl Notice {
    pub(crate) const CLOSING: Self =
        Self { stage: Stage::Closing, time_left: Some(Duration::ZERO) };

    pub(crate) fn of(Status { stage, plan }: Status) -> Self {
        if stage >= Stage::Closing {
            return Self { stage, ..Self::CLOSING };
        }
        Self {
            stage,
            time_left: plan.and_then(|plan| plan::time_left(plan.close_at, driver::now())),
        }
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

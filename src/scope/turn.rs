//! One hold of the tree's lock, and the foreign code that it leaves for after the lock.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::registry::{Named, Waiting, Wakers, catch_panic};
use crate::schedule::driver;
use crate::schedule::plan::Stage;

pub(super) struct Turn {
    /// Each turn of a tree has a number of its own.
    pub(super) id: u64,
    now: Option<Instant>,
    /// How many more streams it may close, and queued scopes it may serve. Only the timer sets a
    /// limit, so that other tasks get to run while a million streams are closed.
    pub(super) budget: usize,
    /// The scopes that have finished in this turn, and need a snapshot at its end.
    pub(super) finished: Vec<usize>,
    pub(super) wakers: Wakers,
    pub(super) logs: Vec<(Arc<str>, Log)>,
}

pub(super) enum Log {
    /// A root, or a scope that was stopped on its own, has entered a stage.
    Stage {
        stage: Stage,
        /// A server or a lifecycle goes on from here, and will say when it has stopped.
        will_flush: bool,
        open: u64,
    },
    /// A scope has followed its parent into a stage.
    Followed(Stage),
    Progress {
        stage: Stage,
        open: u64,
        elapsed: Duration,
        left: Option<Duration>,
        named: Vec<Named>,
    },
    Clipped,
}

impl Turn {
    pub(super) fn new(id: u64) -> Self {
        let (finished, wakers, logs) = Default::default();
        Self { id, now: None, budget: usize::MAX, finished, wakers, logs }
    }

    /// It is the same throughout the turn. The clock is read only if it is needed.
    pub(super) fn now(&mut self) -> Instant {
        *self.now.get_or_insert_with(driver::now)
    }

    pub(super) fn spend(&mut self, work: usize) {
        self.budget = self.budget.saturating_sub(work);
    }

    /// Call it once the lock is released.
    pub(super) fn run_foreign_code(self) {
        self.wakers.wake();
        for (scope, log) in self.logs {
            catch_panic(|| log.emit(&scope));
        }
    }
}

impl Log {
    /// The name is recorded as a string. Subscribers quote or escape those, so a line end in it
    /// cannot forge a line of the log.
    fn emit(self, scope: &str) {
        const TARGET: &str = "stream_shutdown";
        let seconds = |time: Duration| time.as_millis() as f64 / 1000.0;
        match self {
            Self::Stage { stage, will_flush, open } => {
                let stage: &dyn Display =
                    if stage == Stage::Stopped && will_flush { &"flushing" } else { &stage };
                tracing::info!(target: TARGET, scope, %stage, open, "entered a stage");
            }
            Self::Followed(stage) => {
                tracing::debug!(target: TARGET, scope, %stage, "entered a stage")
            }
            Self::Progress { stage, open, elapsed, left, named } => {
                let (elapsed, left) = (seconds(elapsed), left.map(seconds));
                let stage: &dyn Display =
                    if stage == Stage::Stopped { &"flushing" } else { &stage };
                let oldest = Waiting::in_one_line(&Waiting::oldest_of(named));
                tracing::info!(target: TARGET, scope, %stage, open, elapsed, left, oldest, "waiting");
            }
            Self::Clipped => {
                tracing::warn!(target: TARGET, scope, "grace period clipped by the parent's deadline");
            }
        }
    }
}

//! One hold of the tree's lock: how much it may do, and what it leaves for after the lock.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use tokio::time::Instant;

use super::{Node, ReportCell};
use crate::registry::{Wakers, contain};
use crate::schedule::driver;
use crate::schedule::plan::Stage;
use crate::sync::SCOPES_PER_STEP;

/// The most streams that one step closes, so that other tasks get a turn.
pub(in crate::scope) const STREAMS_PER_STEP: usize = 1024;

pub(in crate::scope) struct Step {
    now: Option<Instant>,
    /// How many more scopes may be moved along their plans.
    pub(super) visits: usize,
    /// How many more streams may be closed.
    pub(super) closes: usize,

    pub(super) wakers: Wakers,
    pub(super) logs: Vec<Log>,
    /// Dropped after the lock: a node may hold foreign metric handles, and a report may be large.
    #[expect(clippy::vec_box, reason = "they are boxed already")]
    pub(super) removed: Vec<Box<Node>>,
    pub(super) old_reports: Vec<Arc<ReportCell>>,
}

pub(super) enum Log {
    /// `leads` is false for a scope that only follows its parent.
    Stage {
        scope: Arc<str>,
        stage: Stage,
        /// `None` if there are too many scopes to count in one step.
        open: Option<u64>,
        leads: bool,
    },
    Progress {
        scope: Arc<str>,
        stage: Stage,
        open: u64,
        elapsed: Duration,
        left: Option<Duration>,
    },
    Clipped {
        scope: Arc<str>,
    },
}

impl Step {
    pub(super) fn new() -> Self {
        Self {
            now: None,
            visits: SCOPES_PER_STEP,
            closes: STREAMS_PER_STEP,
            wakers: Wakers::default(),
            logs: Vec::new(),
            removed: Vec::new(),
            old_reports: Vec::new(),
        }
    }

    /// The same throughout the step. The clock is read only if it is needed.
    pub(in crate::scope) fn now(&mut self) -> Instant {
        *self.now.get_or_insert_with(driver::now)
    }

    pub(super) fn count_visit(&mut self) {
        self.visits = self.visits.saturating_sub(1);
    }

    pub(in crate::scope) fn is_out_of_visits(&self) -> bool {
        self.visits == 0
    }

    pub(super) fn is_spent(&self) -> bool {
        self.visits == 0 || self.closes == 0
    }

    /// If it has closed all the streams that it may, the caller takes over waking them.
    pub(in crate::scope) fn take_wakers_if_full(&mut self) -> Vec<Waker> {
        if self.closes == 0 { self.wakers.take_single() } else { Vec::new() }
    }

    pub(super) fn run_effects(self) {
        self.wakers.wake();
        for log in self.logs {
            contain(|| log.emit());
        }
    }
}

impl Log {
    fn emit(self) {
        const TARGET: &str = "stream_shutdown";
        match self {
            Self::Stage { scope, stage, open, leads: true } => {
                tracing::info!(target: TARGET, ?scope, %stage, open, "entered a stage");
            }
            Self::Stage { scope, stage, open, leads: false } => {
                tracing::debug!(target: TARGET, ?scope, %stage, open, "entered a stage");
            }
            Self::Progress { scope, stage, open, elapsed, left } => {
                let (elapsed, left) = (elapsed.as_secs_f32(), left.map(|left| left.as_secs_f32()));
                tracing::info!(target: TARGET, ?scope, %stage, open, elapsed, left, "waiting");
            }
            Self::Clipped { scope } => {
                tracing::warn!(target: TARGET, ?scope, "grace period clipped by the parent's deadline");
            }
        }
    }
}

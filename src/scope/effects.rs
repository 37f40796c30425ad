//! What a change to the tree leaves to be done once its lock is released.

use std::sync::Arc;
use std::time::Duration;

use super::Scope;
use crate::registry::{Wakers, contain};
use crate::schedule::plan::Stage;

#[derive(Default)]
pub(super) struct Effects {
    pub(super) wakers: Wakers,
    pub(super) logs: Vec<Log>,
    /// Dropping a scope drops its metric handles, which are foreign.
    pub(super) removed: Vec<Scope>,
}

pub(super) enum Log {
    /// `leads` is false for a scope that only follows its parent.
    Stage {
        scope: Arc<str>,
        stage: Stage,
        open: u64,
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

impl Effects {
    pub(super) fn run(self) {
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

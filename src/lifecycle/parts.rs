//! What has been added to a lifecycle that has yet to run.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::hooks::{Hook, Phase};
use super::report::HookFailure;
use super::workers::Worker;
use crate::manager::ShutdownManager;
use crate::scope::{Flushing, ShutdownReport};

#[derive(Default)]
pub(super) struct Parts {
    pub(super) phases: BTreeMap<Phase, Hooks>,
    pub(super) ready: Vec<Hook>,
    pub(super) managers: Vec<Registered>,
    /// The lifecycle waits for the tasks of its managers until its own end.
    pub(super) flushing: Vec<Flushing>,
    /// Registrations that were refused.
    pub(super) failures: Vec<HookFailure>,
}

/// The parts of one phase.
#[derive(Default)]
pub(super) struct Hooks {
    pub(super) start: Vec<Hook>,
    pub(super) workers: Vec<Worker>,
    pub(super) stop: Vec<Hook>,
    pub(super) timeout: Option<Duration>,
}

pub(crate) type Server = BoxFuture<'static, std::io::Result<ShutdownReport>>;

pub(super) struct Registered {
    pub(super) manager: ShutdownManager,
    pub(super) server: Option<Server>,
}

/// The longest that a manager's own policy lets it take to stop.
pub(super) fn time_to_stop(manager: &ShutdownManager) -> Duration {
    let policy = manager.as_scope().policy();
    let timing = policy.timing();
    timing.deadline().unwrap_or_else(|| timing.sum(policy.flush_timeout))
}

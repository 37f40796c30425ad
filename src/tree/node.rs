//! One scope's place in the tree and on the timeline.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use tokio::time::Instant;

use super::{Id, Link, Scope};
use crate::registry::Tally;
use crate::report::ShutdownReport;
use crate::schedule::pace::Pace;
use crate::schedule::plan::{Plan, Stage};

/// Filled before the scope's `changed` event fires.
pub(crate) type ReportCell = Arc<OnceLock<ShutdownReport>>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Status {
    pub(crate) stage: Stage,
    pub(crate) plan: Option<Plan>,
}

#[cfg(feature = "lifecycle")]
impl Status {
    pub(crate) fn is_shutting_down(self) -> bool {
        self.plan.is_some_and(|plan| plan.strength > crate::schedule::plan::Strength::Drain)
    }
}

/// What is said to one scope and holds for those below it too.
#[derive(Clone, Default)]
pub(super) struct Standing {
    /// The stage to be in, instead of running, while there is no plan.
    pub(super) rest: Option<Stage>,
    pub(super) hand_over: Option<Arc<str>>,
}

pub(super) struct Node {
    pub(super) scope: Scope,
    pub(super) parent: Option<Id>,
    pub(super) depth: usize,
    pub(super) children: BTreeSet<Id>,
    pub(super) unfinished_children: usize,
    /// Its last handle is gone.
    pub(super) abandoned: bool,

    /// The stop that was asked of this very scope.
    pub(super) order: Option<Plan>,
    /// Counts orders, so that a driver can tell that it was replaced.
    pub(super) epoch: u64,
    pub(super) own: Standing,
    /// `order` and `own`, merged with the parent's.
    pub(super) plan: Option<Plan>,
    pub(super) standing: Standing,

    pub(super) stage: Stage,
    pub(super) pace: Option<Pace>,
    pub(super) finished_at: Option<Instant>,
    pub(super) drained: ReportCell,
    pub(super) stopped: ReportCell,

    /// This scope's tally when each of its lineage began to drain, by depth.
    pub(super) baselines: Vec<Tally>,
    /// The counts of scopes below that were removed since this one began to drain.
    pub(super) departed: BTreeMap<Arc<str>, Tally>,
}

impl Node {
    pub(super) fn new(scope: Scope, parent: Option<Id>, depth: usize) -> Self {
        Self {
            scope,
            parent,
            depth,
            children: BTreeSet::new(),
            unfinished_children: 0,
            abandoned: false,
            order: None,
            epoch: 0,
            own: Standing::default(),
            plan: None,
            standing: Standing::default(),
            stage: Stage::Running,
            pace: None,
            finished_at: None,
            drained: ReportCell::default(),
            stopped: ReportCell::default(),
            baselines: Vec::new(),
            departed: BTreeMap::new(),
        }
    }

    pub(super) fn link(&self) -> &Link {
        &self.scope.owner
    }

    pub(super) fn is_finished(&self) -> bool {
        self.stage >= Stage::Drained
    }

    /// The scope's own counts, as the ancestor at `depth` reports them.
    pub(super) fn tally_for(&self, depth: usize) -> Tally {
        self.scope.tally().since(self.baselines.get(depth).copied().unwrap_or_default())
    }
}

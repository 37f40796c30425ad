//! One scope's place in the tree and on the timeline.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use tokio::time::Instant;

use super::{Id, Scope};
use crate::registry::Tally;
use crate::schedule::pace::Pace;
use crate::schedule::plan::{Plan, Stage};
use crate::scope::ShutdownReport;

/// Filled before the scope's `changed` event fires.
pub(crate) type ReportCell = Arc<OnceLock<ShutdownReport>>;

/// What is said to one scope and holds for those below it too.
#[derive(Clone, Default)]
pub(super) struct Overrides {
    /// The stage to be in, instead of running, while there is no plan.
    pub(super) base_stage: Option<Stage>,
    pub(super) hand_over: Option<Arc<str>>,
}

pub(super) struct Node {
    pub(super) scope: Scope,
    pub(super) parent: Option<Id>,
    pub(super) depth: usize,
    pub(super) children: BTreeSet<Id>,
    pub(super) unfinished_children: usize,

    /// The stop that was asked of this very scope.
    pub(super) order: Option<Plan>,
    /// Counts orders, so that a driver can tell that it was replaced.
    pub(super) epoch: u64,
    pub(super) own: Overrides,
    /// `order` and `own`, merged with the parent's.
    pub(super) plan: Option<Plan>,
    pub(super) overrides: Overrides,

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
            order: None,
            epoch: 0,
            own: Overrides::default(),
            plan: None,
            overrides: Overrides::default(),
            stage: Stage::Running,
            pace: None,
            finished_at: None,
            drained: ReportCell::default(),
            stopped: ReportCell::default(),
            baselines: Vec::new(),
            departed: BTreeMap::new(),
        }
    }

    pub(super) fn shared(&self) -> &super::handle::Shared {
        &self.scope.shared
    }

    pub(super) fn is_finished(&self) -> bool {
        self.stage >= Stage::Drained
    }

    /// The scope's own counts, as the ancestor at `depth` reports them.
    pub(super) fn tally_for(&self, depth: usize) -> Tally {
        self.shared().registry.tally().since(self.baselines.get(depth).copied().unwrap_or_default())
    }
}

//! The part of a scope that the tree's lock guards. What a running scope with no children does not
//! need is boxed, so that it stays small.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::time::Instant;

use super::counts::Levels;
use super::periods::Period;
use super::reports::ReportCells;
use super::{Due, Id};
use crate::registry::Event;
use crate::schedule::pace::Pace;
use crate::schedule::plan::{Plan, Stage};
use crate::scope::Scope;
use crate::scope::handle::Shared;

pub(in crate::scope) struct Node {
    pub(super) scope: Scope,
    pub(super) parent: Option<Id>,
    pub(super) children: Option<Box<Children>>,

    pub(super) stage: Stage,
    pub(super) overrides: Option<Box<Overrides>>,
    /// The stage to be in while there is no stop: the earliest that it or an ancestor was given.
    pub(super) base_stage: Option<Stage>,
    pub(super) stop: Option<Box<Stop>>,
    /// When it or a scope below it next has something to do, as filed in its parent's queue.
    pub(super) due: Due,

    /// Its own slots, when they were last collected.
    pub(super) own: Levels,
    /// Its total, as included in its parent's.
    pub(super) passed_up: Levels,
    /// Its total may be out of date. If so, its ancestors' are too.
    pub(super) is_stale: bool,
    /// Fires when its total of held slots falls to zero.
    pub(super) released: Option<Arc<Event>>,
    pub(super) reports: Option<Box<ReportCells>>,
}

#[derive(Default)]
pub(super) struct Children {
    pub(super) all: BTreeSet<Id>,
    pub(super) unfinished: usize,
    /// The children from this id on have yet to hear of a change.
    pub(super) cursor: Option<Id>,
    pub(super) due: BTreeSet<(Due, Id)>,
    pub(super) stale: BTreeSet<Id>,
    /// The sum of what they have passed up.
    pub(super) levels: Levels,
}

/// Settings that can change after a scope is made. They hold for the scopes below it too.
#[derive(Default)]
pub(in crate::scope) struct Overrides {
    pub(in crate::scope) base_stage: Option<Stage>,
    pub(in crate::scope) hand_over: Option<Arc<str>>,
}

/// A shutdown or a drain that is under way or complete, whether the scope's own or an ancestor's.
pub(super) struct Stop {
    /// `order`, merged with what the parent's plan means for this scope.
    pub(super) plan: Plan,
    pub(super) order: Option<Box<Order>>,
    pub(super) finished_at: Option<Instant>,

    /// One for each moment at which it or an ancestor began to drain.
    pub(super) periods: Vec<Period>,
    /// Which of those its own report covers.
    pub(super) own_period: Option<u64>,

    /// The scope whose pace it shares: the nearest that has an order or a spread of its own.
    pub(super) pacer: Id,
    /// The pacer and the deadline under which its open streams are filed.
    pub(super) paced: Option<(Id, Instant)>,
    /// If it is a pacer, and has streams to close.
    pub(super) pace: Option<Box<Pace<Id>>>,
}

/// The stop that was asked of this very scope.
pub(super) struct Order {
    pub(super) plan: Plan,
    /// Lets a timer tell that its order was replaced.
    pub(super) serial: u64,
}

impl Stop {
    pub(super) fn new(plan: Plan, pacer: Id) -> Box<Self> {
        Box::new(Self {
            plan,
            order: None,
            finished_at: None,
            periods: Vec::new(),
            own_period: None,
            pacer,
            paced: None,
            pace: None,
        })
    }
}

impl Node {
    pub(super) fn new(scope: Scope, parent: Option<Id>) -> Self {
        Self {
            scope,
            parent,
            children: None,
            stage: Stage::Running,
            overrides: None,
            base_stage: None,
            stop: None,
            due: Due::Never,
            own: Levels::default(),
            passed_up: Levels::default(),
            is_stale: false,
            released: None,
            reports: None,
        }
    }

    pub(super) fn shared(&self) -> &Shared {
        &self.scope.shared
    }

    pub(super) fn name(&self) -> &Arc<str> {
        &self.scope.policy().name
    }

    pub(super) fn plan(&self) -> Option<Plan> {
        self.stop.as_ref().map(|stop| stop.plan)
    }

    pub(super) fn order(&self) -> Option<&Order> {
        self.stop.as_ref()?.order.as_deref()
    }

    pub(super) fn is_finished(&self) -> bool {
        self.stage >= Stage::Drained
    }

    pub(super) fn has_children(&self) -> bool {
        self.first_child_from(0).is_some()
    }

    pub(super) fn first_child_from(&self, id: Id) -> Option<Id> {
        self.children.as_ref()?.all.range(id..).next().copied()
    }

    pub(super) fn children_mut(&mut self) -> &mut Children {
        self.children.get_or_insert_default()
    }

    pub(super) fn cursor(&self) -> Option<Id> {
        self.children.as_ref()?.cursor
    }
}

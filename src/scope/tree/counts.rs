//! How many slots are open and held in and below each scope.
//!
//! Passing every admission up the tree would make all threads write to the root. Instead, a scope's
//! first change marks it and its ancestors as stale, and a count visits only what is stale. One
//! thing is passed up without being asked for: that nothing is held any more.

use super::{Id, Node, Nodes, Step};
use crate::registry::{Listener, Watch};
use crate::sync::SCOPES_PER_STEP;

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Levels {
    pub(super) open: u64,
    pub(super) held: u64,
}

impl Node {
    pub(super) fn total(&self) -> Levels {
        let below = self.children.as_ref().map(|children| children.levels).unwrap_or_default();
        Levels { open: self.own.open + below.open, held: self.own.held + below.held }
    }

    /// The total, unless a scope below may have changed since it was counted.
    pub(super) fn exact_total(&self) -> Option<Levels> {
        let is_exact = self.children.as_ref().is_none_or(|children| children.stale.is_empty());
        is_exact.then(|| self.total())
    }
}

impl Nodes {
    pub(in crate::scope) fn held(&self, id: Id) -> u64 {
        self[id].total().held
    }

    /// Fires when [`Self::held`] falls to zero.
    pub(in crate::scope) fn on_release(&mut self, id: Id) -> Listener {
        self[id].released.get_or_insert_default().listen()
    }

    /// Takes a step towards an exact total for `top`, and returns whether it has one.
    ///
    /// The total is then true of one moment, even if work moves between scopes or shards: a change
    /// in one that has been counted does not return until it has had the tree's lock.
    pub(in crate::scope) fn count(&mut self, top: Id, step: &mut Step) -> bool {
        let mut id = top;
        for _ in 0..SCOPES_PER_STEP {
            if !self[top].is_stale {
                break;
            }
            while let Some(&child) = self[id].children.as_ref().and_then(|it| it.stale.first()) {
                id = child;
            }
            self.collect(id, Watch::AnyChange, step);
            self[id].is_stale = false;
            if let Some(parent) = self[id].parent {
                self[parent].children_mut().stale.remove(&id);
                id = parent;
            }
        }
        !self[top].is_stale
    }

    pub(super) fn mark_stale(&mut self, mut id: Id) {
        while !std::mem::replace(&mut self[id].is_stale, true) {
            let Some(parent) = self[id].parent else { return };
            self[parent].children_mut().stale.insert(id);
            id = parent;
        }
    }

    /// Reads the scope's own counts. It stays stale, so that its next changes need not be told.
    pub(super) fn recount(&mut self, id: Id, step: &mut Step) {
        self.mark_stale(id);
        self.collect(id, Watch::Emptying, step);
    }

    pub(super) fn collect(&mut self, id: Id, watch: Watch, step: &mut Step) {
        let node = &mut self[id];
        let tally = node.shared().registry.collect(watch);
        node.own = Levels { open: tally.open, held: tally.held };
        node.add_to_periods(tally);
        self.update_pace(id);
        self.pass_up(id, step);
    }

    /// Passes the total to the parent, and on from there for as long as nothing is held.
    fn pass_up(&mut self, mut id: Id, step: &mut Step) {
        loop {
            let node = &mut self[id];
            let new = node.total();
            let old = std::mem::replace(&mut node.passed_up, new);
            if new.held == 0
                && let Some(released) = node.released.take()
            {
                released.fire(&mut step.wakers);
            }
            let Some(parent) = node.parent.filter(|_| new != old) else { return };
            let sum = &mut self[parent].children_mut().levels;
            sum.open = sum.open + new.open - old.open;
            sum.held = sum.held + new.held - old.held;
            if self[parent].total().held > 0 {
                return;
            }
            id = parent;
        }
    }
}

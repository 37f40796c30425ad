//! What scopes do together: orders go down the tree, and counts come up.
//!
//! 1. One lock guards the tree, and is taken before any other. It is held for one [`Step`], which
//!    visits a bounded number of scopes. Whatever is foreign waits until the lock is released.
//! 2. Only a report visits every scope. Each node lists the children that have
//!    something due ([`timers`]) and those whose counts may have changed ([`counts`]).
//! 3. A scope's plan is its own order merged with what its parent's plan means for it. Every step
//!    reads the plans afresh, so a timer that outlives its order closes nothing.
//! 4. While a change is still being passed down, a scope that is used fetches it first.
//! 5. A scope finishes only after its children, and is born finished under a parent that drains.
//! 6. A node stays while it has a handle, a held slot or a child. Removing it is what breaks the
//!    cycle from the tree through the scope back to the tree.

mod arena;
mod counts;
mod draft;
mod node;
mod orders;
mod periods;
mod reports;
mod stages;
mod step;
mod timers;

use std::ops::{Index, IndexMut};

use self::arena::Arena;
pub(super) use self::arena::Id;
use self::node::Node;
pub(super) use self::node::Overrides;
pub(crate) use self::reports::ReportCell;
use self::reports::Unfinished;
pub(super) use self::step::{STREAMS_PER_STEP, Step};
pub(super) use self::timers::Due;
use super::Scope;
use super::meters::Labels;
use crate::registry::Watch;
use crate::sync::{AtomicBool, Mutex, MutexGuard, Ordering};

#[derive(Default)]
pub(super) struct Tree {
    nodes: Mutex<Nodes>,
    /// Held while waiting for `nodes`, so that work of many steps cannot keep others out.
    queue: Mutex<()>,
    passing_down: AtomicBool,
    root_is_stopping: AtomicBool,
    #[cfg(feature = "signal")]
    pub(super) trigger: std::sync::OnceLock<super::Trigger>,
}

impl Tree {
    /// Makes a change of one step.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut Nodes, &mut Step) -> T) -> T {
        self.run(self.nodes.try_lock().unwrap_or_else(|| self.wait_in_line()), change)
    }

    /// Takes one of many steps, after whoever is waiting already.
    pub(super) fn take_turn<T>(&self, change: impl FnOnce(&mut Nodes, &mut Step) -> T) -> T {
        self.run(self.wait_in_line(), change)
    }

    fn wait_in_line(&self) -> MutexGuard<'_, Nodes> {
        let _first_in_line = self.queue.lock();
        self.nodes.lock()
    }

    fn run<T>(
        &self,
        mut nodes: MutexGuard<'_, Nodes>,
        change: impl FnOnce(&mut Nodes, &mut Step) -> T,
    ) -> T {
        let mut step = Step::new();
        let result = change(&mut nodes, &mut step);
        drop(nodes);
        step.run_effects();
        result
    }

    #[inline]
    pub(super) fn is_passing_down(&self) -> bool {
        // Acquire: pairs with the Release in `Nodes::set_cursor`. Whoever sees that a change has
        // been passed down sees its result.
        self.passing_down.load(Ordering::Acquire)
    }

    /// False once the root has begun to shut down or to drain.
    #[inline]
    pub(super) fn root_is_running(&self) -> bool {
        // Relaxed: it is set before the stage is published and before any stream is closed, and
        // both of those are read with Acquire.
        !self.root_is_stopping.load(Ordering::Relaxed)
    }
}

#[derive(Default)]
pub(super) struct Nodes {
    arena: Arena<Node>,
    /// How many nodes have a change that some of their children have yet to hear of.
    passing_down: usize,
    /// The last number given to an order or a period.
    last_serial: u64,
    /// Whether the next clipped grace period is logged. Each order warns of one at most.
    warn_of_clipping: bool,
    /// The reports that did not fit in one step.
    unfinished_reports: Vec<Unfinished>,
    pub(super) labels: Labels,
}

impl Index<Id> for Nodes {
    type Output = Node;

    fn index(&self, id: Id) -> &Node {
        self.arena.get(id).expect("a node outlives its handles, slots and children")
    }
}

impl IndexMut<Id> for Nodes {
    fn index_mut(&mut self, id: Id) -> &mut Node {
        self.arena.get_mut(id).expect("a node outlives its handles, slots and children")
    }
}

impl Nodes {
    /// The id of the next scope to be [inserted](Self::insert).
    pub(super) fn next_id(&self) -> Id {
        self.arena.next_id()
    }

    /// Ids are reused, so this compares the scope itself.
    pub(super) fn contains(&self, scope: &Scope) -> bool {
        self.arena.get(scope.shared.id).is_some_and(|node| node.scope == *scope)
    }

    pub(super) fn insert(&mut self, scope: Scope, parent: Option<Id>, step: &mut Step) {
        let id = self.arena.insert(Node::new(scope, parent));
        if let Some(parent) = parent {
            self.catch_up(parent, step);
            let children = self[parent].children_mut();
            children.all.insert(id);
            children.unfinished += 1;
            self.join_parent(id, step);
        }
        self.mark_stale(id);
    }

    /// Brings one scope up to date, and finishes or removes it if it has emptied.
    pub(super) fn review(&mut self, id: Id, step: &mut Step) {
        self.catch_up(id, step);
        self.mark_stale(id);
        self.collect(id, Watch::EmptyingIfWatched, step);
        self.finish_if_empty(id, step);
        self.reschedule(id);

        let mut next = Some(id);
        while let Some(id) = next.filter(|&id| self.is_unused(id, step)) {
            next = self[id].parent;
            self.remove(id, step);
        }
    }

    fn is_unused(&mut self, id: Id, step: &mut Step) -> bool {
        let node = &self[id];
        if node.scope.has_handles() || node.has_children() || node.own.held > 0 {
            return false;
        }
        // Look again, in a way that makes any admission from now on wait for the tree's lock.
        // Whoever makes one has a handle or a ticket until it returns, so one of the two is seen.
        self.mark_stale(id);
        self.collect(id, Watch::AnyChange, step);
        self[id].own.held == 0 && !self[id].scope.has_handles()
    }

    fn remove(&mut self, id: Id, step: &mut Step) {
        self.set_cursor(id, None);
        self.keep_counts_of_removed(id);
        let node = self.arena.remove(id).expect("it was just read");
        node.shared().registry.free_spare_pages();
        node.shared().published.fire_changed(&mut step.wakers);
        if let Some(parent) = node.parent {
            let siblings = self[parent].children_mut();
            siblings.all.remove(&id);
            siblings.stale.remove(&id);
            siblings.due.remove(&(node.due, id));
            siblings.unfinished -= usize::from(!node.is_finished());
            self.finish_if_empty(parent, step);
            self.reschedule(parent);
        }
        step.removed.push(node);
    }

    fn new_serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }
}

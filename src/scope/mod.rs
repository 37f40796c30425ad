//! A manager and its scopes: which stage each is in, and what moves them on.
//!
//! 1. One lock guards the whole tree. It is taken before a shard's, and never to track or poll a
//!    stream. Whatever is foreign waits in [`Effects`] until the lock is released.
//! 2. A scope's plan is its own order merged with what its parent's plan means for it. Every step
//!    reads the plans afresh, so a timer that outlives its order closes nothing.
//! 3. A scope finishes only after its children, and is born finished under a parent that drains.
//! 4. A node stays while it has a handle, a held slot or a child. Removing it is what breaks the
//!    cycle from the tree through the registry back to the tree.

mod admission;
mod advance;
mod census;
mod control;
mod effects;
mod error;
mod handle;
mod meters;
mod node;
mod report;
mod status;
mod ticket;

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

pub(crate) use self::admission::{Entrance, Kind};
use self::effects::Effects;
pub(crate) use self::error::LONGEST_HAND_OVER;
#[cfg(feature = "http")]
pub(crate) use self::error::Origin;
pub use self::error::{BoxError, ControlError, ShutdownInProgress};
pub(crate) use self::handle::Scope;
use self::node::Node;
pub(crate) use self::node::ReportCell;
pub use self::report::{Counts, Held, ShutdownReport};
pub use self::status::Notice;
pub(crate) use self::status::Status;
pub(crate) use self::ticket::Ticket;
use crate::schedule::driver;
use crate::schedule::plan::Stage;
use crate::schedule::policy::Policy;
use crate::sync::Mutex;

type Id = u64;

/// What turns a signal into a shutdown. A tree has one kind, or signals would bypass the order of
/// a lifecycle's phases.
#[cfg(feature = "signal")]
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Trigger {
    Manager,
    #[cfg(feature = "lifecycle")]
    Lifecycle,
}

#[derive(Default)]
struct Tree(Mutex<Nodes>);

impl Tree {
    fn update<T>(&self, change: impl FnOnce(&mut Nodes, &mut Effects) -> T) -> T {
        let mut effects = Effects::default();
        let mut nodes = self.0.lock();
        let result = change(&mut nodes, &mut effects);
        drop(nodes);
        effects.run();
        result
    }
}

#[derive(Default)]
struct Nodes {
    by_id: BTreeMap<Id, Box<Node>>,
    last_id: Id,
    #[cfg(feature = "signal")]
    trigger: Option<Trigger>,
}

impl Index<Id> for Nodes {
    type Output = Node;

    fn index(&self, id: Id) -> &Node {
        &self.by_id[&id]
    }
}

impl IndexMut<Id> for Nodes {
    fn index_mut(&mut self, id: Id) -> &mut Node {
        self.by_id.get_mut(&id).expect("a node outlives its handles, slots and children")
    }
}

impl Scope {
    pub(crate) fn new(parent: Option<&Scope>, policy: Policy) -> Scope {
        let tree = parent.map_or_else(Arc::default, |parent| parent.shared.tree.clone());
        let parent = parent.map(|parent| parent.shared.id);
        tree.update(|nodes, effects| {
            nodes.last_id += 1;
            let id = nodes.last_id;
            let scope = Scope::detached(tree.clone(), id, policy);
            let depth = parent.map_or(0, |parent| nodes[parent].depth + 1);
            nodes.by_id.insert(id, Box::new(Node::new(scope.uncounted(), parent, depth)));
            if let Some(parent) = parent {
                nodes[parent].children.insert(id);
                nodes[parent].unfinished_children += 1;
                let now = driver::now();
                nodes.refresh(id, now, effects);
                if let Some(plan) = nodes[id].plan {
                    let stage = match nodes[parent].stage {
                        Stage::Unready => Stage::Unready,
                        _ => plan.last_stage(),
                    };
                    nodes.set_stage(id, stage, now, effects);
                }
            }
            scope
        })
    }
}

impl Nodes {
    /// `top` and every scope below it, parents before their children.
    fn subtree(&self, top: Id) -> Vec<Id> {
        let mut ids = vec![top];
        let mut next = 0;
        while let Some(&id) = ids.get(next) {
            ids.extend(&self[id].children);
            next += 1;
        }
        ids
    }

    /// `id` and every scope above it, nearest first.
    fn lineage(&self, id: Id) -> impl Iterator<Item = Id> {
        std::iter::successors(Some(id), |&id| self[id].parent)
    }

    /// Removes the scope if nothing needs it, and then any parent that only it needed.
    fn prune(&mut self, mut id: Id, effects: &mut Effects) {
        while self[id].shared().handles.load(std::sync::atomic::Ordering::Acquire) == 0
            && self[id].children.is_empty()
            && self[id].shared().registry.idle_or_watch().is_some()
        {
            self.record_removed(id);
            let node = self.by_id.remove(&id).expect("it was just read");
            let (parent, was_unfinished) = (node.parent, !node.is_finished());
            node.shared().registry.dismantle();
            node.shared().changed.fire(&mut effects.wakers);
            effects.removed.push(node.scope);
            let Some(parent) = parent else { return };
            self[parent].children.remove(&id);
            self[parent].unfinished_children -= usize::from(was_unfinished);
            self.settle(parent, effects);
            id = parent;
        }
    }
}

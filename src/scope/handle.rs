//! The handle that managers, tickets and adapters share.

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::meters::Meters;
use super::status::Published;
use super::tree::{Id, Tree};
use crate::registry::Registry;
use crate::schedule::policy::Policy;

/// One scope. It stays in its tree, where an ancestor's shutdown reaches it, for as long as it has
/// a handle, a ticket or a child.
pub(crate) struct Scope {
    pub(super) shared: Arc<Shared>,
    /// False for the copies that the scope's own node, pages and timers hold, which must not keep
    /// it in the tree. A clone is always counted.
    counted: bool,
}

/// The part of a scope that is used without the tree's lock.
pub(super) struct Shared {
    pub(super) tree: Arc<Tree>,
    pub(super) id: Id,
    pub(super) depth: u32,
    parent: Option<Arc<Shared>>,
    handles: AtomicUsize,
    pub(super) policy: Policy,
    pub(super) registry: Registry,
    pub(super) published: Published,
    pub(super) meters: Meters,
    #[cfg(feature = "lifecycle")]
    flushers: std::sync::OnceLock<tokio::sync::watch::Sender<()>>,
}

impl Scope {
    pub(crate) fn new(parent: Option<&Self>, policy: Policy) -> Self {
        let parent = parent.map(|parent| &parent.shared);
        let tree = parent.map_or_else(Arc::default, |parent| parent.tree.clone());
        tree.update(|nodes, step| {
            let shared = Shared {
                tree: tree.clone(),
                id: nodes.next_id(),
                depth: parent.map_or(0, |parent| parent.depth + 1),
                parent: parent.cloned(),
                handles: 1.into(),
                registry: if parent.is_some() { Registry::small() } else { Registry::sharded() },
                published: Published::new(),
                meters: nodes.labels.meters(&policy.name, parent.map(|parent| &parent.meters)),
                policy,
                #[cfg(feature = "lifecycle")]
                flushers: Default::default(),
            };
            let scope = Self { shared: Arc::new(shared), counted: true };
            nodes.insert(scope.uncounted(), parent.map(|parent| parent.id), step);
            scope
        })
    }

    pub(super) fn uncounted(&self) -> Self {
        Self { shared: self.shared.clone(), counted: false }
    }

    pub(super) fn has_handles(&self) -> bool {
        // Relaxed: the count publishes nothing. Whoever takes it to zero then takes the tree's
        // lock, and whoever raises it from zero holds a ticket, whose release takes a shard's.
        self.shared.handles.load(Ordering::Relaxed) > 0
    }

    #[inline]
    pub(crate) fn policy(&self) -> &Policy {
        &self.shared.policy
    }

    /// How many scopes are above this one.
    #[cfg(feature = "lifecycle")]
    pub(crate) fn depth(&self) -> usize {
        self.shared.depth as usize
    }

    /// Whether this scope is `other`, or is below it.
    #[cfg(feature = "http")]
    pub(crate) fn is_within(&self, other: &Self) -> bool {
        let mut lineage =
            std::iter::successors(Some(&self.shared), |shared| shared.parent.as_ref());
        lineage.any(|shared| Arc::ptr_eq(shared, &other.shared))
    }

    /// Whatever still has output to flush after a shutdown holds a receiver until it is done.
    #[cfg(feature = "lifecycle")]
    pub(crate) fn flushers(&self) -> &tokio::sync::watch::Sender<()> {
        self.shared.flushers.get_or_init(Default::default)
    }

    /// Call this before reading the stage or changing a count. An order reaches a large tree in
    /// several steps, yet must hold for every scope from the moment that it is given.
    #[inline]
    pub(super) fn catch_up(&self) {
        if self.shared.depth > 0 && self.shared.tree.is_passing_down() {
            self.notify();
        }
    }

    /// Has the tree look at this scope, which may have changed, emptied or lost its last handle.
    #[cold]
    pub(super) fn notify(&self) {
        self.shared.tree.update(|nodes, step| {
            // Another thread may have seen the scope empty first, and removed it.
            if nodes.contains(self) {
                nodes.review(self.shared.id, step);
            }
        });
    }
}

// No foreign code runs while a scope is being changed, so a panic cannot leave it half changed.
impl UnwindSafe for Scope {}
impl RefUnwindSafe for Scope {}

impl PartialEq for Scope {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared)
    }
}

impl Clone for Scope {
    fn clone(&self) -> Self {
        self.shared.handles.fetch_add(1, Ordering::Relaxed);
        Self { shared: self.shared.clone(), counted: true }
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        if self.counted && self.shared.handles.fetch_sub(1, Ordering::Relaxed) == 1 {
            self.notify();
        }
    }
}

/// A loop, because recursion would overflow the stack for deeply nested scopes.
impl Drop for Shared {
    fn drop(&mut self) {
        let mut parent = self.parent.take();
        while let Some(mut last_use) = parent.and_then(Arc::into_inner) {
            parent = last_use.parent.take();
        }
    }
}

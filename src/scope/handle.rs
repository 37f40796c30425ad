//! The handle that managers, tickets and layers share.

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::error::Origin;
use super::meters::Meters;
use super::{Id, Status, Tree};
use crate::registry::{Event, Listener, Registry};
use crate::schedule::plan::Stage;
use crate::schedule::policy::Policy;
use crate::sync::Mutex;

/// One scope. It stays in its tree, where an ancestor's shutdown reaches it, for as long as it has
/// a handle or a ticket.
pub(crate) struct Scope {
    pub(super) shared: Arc<Shared>,
    /// False for the copies that the scope's own parts hold, which must not keep it in the tree.
    counted: bool,
}

pub(super) struct Shared {
    pub(super) tree: Arc<Tree>,
    pub(super) id: Id,
    pub(super) policy: Policy,
    pub(super) registry: Arc<Registry>,
    pub(super) handles: AtomicUsize,
    pub(super) changed: Arc<Event>,
    pub(super) emptied: Arc<Event>,
    pub(super) origin: Mutex<Arc<Origin>>,
    pub(super) meters: Meters,
    #[cfg(feature = "lifecycle")]
    flushers: std::sync::OnceLock<tokio::sync::watch::Sender<()>>,
}

impl Scope {
    pub(super) fn detached(tree: Arc<Tree>, id: Id, policy: Policy) -> Self {
        let shared = Shared {
            tree,
            id,
            origin: Mutex::new(Origin::new(&policy, None)),
            policy,
            registry: Registry::new(),
            handles: AtomicUsize::new(1),
            changed: Arc::default(),
            emptied: Arc::default(),
            meters: Meters::default(),
            #[cfg(feature = "lifecycle")]
            flushers: Default::default(),
        };
        Self { shared: Arc::new(shared), counted: true }
    }

    pub(super) fn uncounted(&self) -> Self {
        Self { shared: self.shared.clone(), counted: false }
    }

    #[inline]
    pub(crate) fn policy(&self) -> &Policy {
        &self.shared.policy
    }

    pub(crate) fn stage(&self) -> Stage {
        self.status().stage
    }

    /// Whether [`Entrance::Front`](super::Entrance::Front) admits.
    #[allow(dead_code, reason = "for the features")]
    pub(crate) fn is_open(&self) -> bool {
        matches!(self.stage(), Stage::Running | Stage::Unready)
    }

    /// Fires at the next change of the status. Call it before reading the status.
    pub(crate) fn changed(&self) -> Listener {
        self.shared.changed.listen()
    }

    /// Waits until the status is as `wanted`.
    pub(crate) async fn until(&self, wanted: impl Fn(Status) -> bool) -> Status {
        loop {
            let changed = self.changed();
            let status = self.status();
            if wanted(status) {
                return status;
            }
            changed.await;
        }
    }

    /// Whether this scope is `other`, or is below it.
    #[allow(dead_code, reason = "for the features")]
    pub(crate) fn is_within(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.shared.tree, &other.shared.tree)
            && self.shared.tree.0.lock().lineage(self.shared.id).any(|id| id == other.shared.id)
    }

    /// Whatever still has output to flush after a shutdown holds a receiver until it is done.
    #[cfg(feature = "lifecycle")]
    pub(crate) fn flushers(&self) -> &tokio::sync::watch::Sender<()> {
        self.shared.flushers.get_or_init(Default::default)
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
        if self.shared.handles.fetch_add(1, Ordering::Relaxed) == 0 {
            // Only a ticket kept the scope. Wait for a removal that has already read the count.
            drop(self.shared.tree.0.lock());
        }
        Self { shared: self.shared.clone(), counted: true }
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        if self.counted && self.shared.handles.fetch_sub(1, Ordering::AcqRel) == 1 {
            self.emptied();
        }
    }
}

//! The part of a scope that is used without the tree's lock.

use std::iter;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};

use super::error::ShutdownInProgress;
use super::meters::Meters;
use super::notes::Notes;
use super::status::Status;
use crate::registry::{Event, Listener, Reason, Registry, Wakers};
use crate::schedule::plan::Stage;
use crate::schedule::policy::{self, Policy};
use crate::sync::{self, AtomicU8, Mutex, Ordering};

pub(super) struct Shared {
    pub(super) policy: Policy,
    pub(super) registry: Registry,
    pub(super) meters: Meters,
    pub(super) depth: usize,
    parent: Option<Arc<Shared>>,
    /// How many handles keep the scope in its tree.
    pub(super) handles: AtomicUsize,
    /// The whole tree shares it. It is true once the root has begun to shut down or to drain.
    root_is_stopping: Arc<AtomicBool>,
    /// A copy of the status's stage, so that an admission reads it with one load.
    stage: AtomicU8,
    status: Mutex<Status>,
    hand_over: Mutex<Option<Arc<str>>>,
    /// Without it, every thread that closes a crowd's streams would contend for the lock above.
    has_had_hand_over: AtomicBool,
    /// They are boxed because few scopes ever have any.
    pub(super) notes: Mutex<Option<Box<Notes>>>,
    /// It is made for its first listener. It is made and fired under the lock of `status`, so a
    /// listener either hears of a change or sees its result.
    changed: OnceLock<Arc<Event>>,
}

impl Shared {
    pub(super) fn new(parent: Option<&Arc<Self>>, policy: Policy, meters: Meters) -> Self {
        Self {
            policy,
            // There may be a scope for every connection, so only the root pays for several shards.
            registry: Registry::new(if parent.is_some() { 1 } else { sync::shard_count() }),
            meters,
            depth: parent.map_or(0, |parent| parent.depth + 1),
            parent: parent.cloned(),
            handles: AtomicUsize::new(1),
            root_is_stopping: parent.map_or_else(Arc::default, |it| it.root_is_stopping.clone()),
            stage: AtomicU8::new(Stage::Running as u8),
            status: Mutex::new(Status::RUNNING),
            hand_over: Mutex::new(None),
            has_had_hand_over: AtomicBool::new(false),
            notes: Mutex::default(),
            changed: OnceLock::new(),
        }
    }

    pub(super) fn has_handles(&self) -> bool {
        // Relaxed is enough. Whoever takes the count to zero then takes the tree's lock. Whoever
        // raises it from zero holds a ticket, whose release takes a shard's lock.
        self.handles.load(Ordering::Relaxed) > 0
    }

    /// This scope, and then each one above it.
    pub(super) fn lineage(&self) -> impl Iterator<Item = &Self> {
        iter::successors(Some(self), |scope| scope.parent.as_deref())
    }

    /// Whether this scope is `other`, or is below it.
    pub(super) fn is_within(&self, other: &Self) -> bool {
        self.lineage().any(|scope| std::ptr::eq(scope, other))
    }

    pub(super) fn stage(&self) -> Stage {
        // Acquire pairs with the Release in `set_status`.
        Stage::from_discriminant(self.stage.load(Ordering::Acquire))
    }

    pub(super) fn status(&self) -> Status {
        *self.status.lock()
    }

    pub(super) fn set_status(&self, new: Status, wakers: &mut Wakers) {
        let mut status = self.status.lock();
        *status = new;
        if self.parent.is_none() {
            // Relaxed is enough, because the stage below and a closed slot's flag are stored later,
            // with Release.
            self.root_is_stopping.store(new.stage > Stage::Running, Ordering::Relaxed);
        }
        self.stage.store(new.stage as u8, Ordering::Release);
        if let Some(changed) = self.changed.get() {
            changed.fire(wakers);
        }
    }

    /// Fires at the next change of the status. Call it before reading the status.
    pub(super) fn changed(&self) -> Listener {
        let _status = self.status.lock();
        self.changed.get_or_init(Arc::default).listen()
    }

    pub(super) fn set_hand_over(&self, address: Option<Arc<str>>) {
        *self.hand_over.lock() = address;
        // Relaxed is enough, because the lock orders the address itself.
        self.has_had_hand_over.store(true, Ordering::Relaxed);
    }

    /// This runs no foreign code, so it may be called under a lock.
    pub(super) fn error(&self, reason: Reason) -> ShutdownInProgress {
        let has_had_hand_over = self.has_had_hand_over.load(Ordering::Relaxed);
        ShutdownInProgress::from_parts(
            reason,
            self.policy.name.clone(),
            policy::between(self.policy.retry_after, fastrand::u32(..)),
            if has_had_hand_over { self.hand_over.lock().clone() } else { None },
            !self.root_is_stopping.load(Ordering::Relaxed),
        )
    }
}

/// This is a loop because the usual recursive drop would overflow the stack for deep nesting.
impl Drop for Shared {
    fn drop(&mut self) {
        let mut parent = self.parent.take();
        while let Some(mut last_use) = parent.and_then(Arc::into_inner) {
            parent = last_use.parent.take();
        }
    }
}

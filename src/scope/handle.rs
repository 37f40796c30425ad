//! The handle to a scope, and the lock and the timer that all scopes of a tree share.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::task::coop;
use tokio::time::Instant;

use super::error::{ControlError, ShutdownInProgress};
use super::node::Id;
use super::report::ShutdownReport;
use super::shared::Shared;
use super::snapshot::ReportCell;
use super::status::{Notice, Status};
use super::tree::Tree;
use super::turn::Turn;
use crate::registry::{Event, Listener, Outcome, Reason, Tally};
use crate::schedule::driver;
use crate::schedule::plan::{Stage, Strength, Timing};
use crate::schedule::policy::Policy;
use crate::sync::Mutex;

/// How much the timer does before it lets other tasks run. See [`Turn::budget`].
const TIMER_BUDGET: usize = 1024;

/// What turns a signal into a shutdown. A tree has only one kind, because a manager's own handler
/// would bypass the order of a lifecycle's phases.
#[cfg(feature = "signal")]
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Trigger {
    Manager,
    #[cfg(feature = "lifecycle")]
    Lifecycle,
}

#[derive(Default)]
struct Family {
    locked: Mutex<Locked>,
    #[cfg(feature = "signal")]
    trigger: std::sync::OnceLock<Trigger>,
}

#[derive(Default)]
struct Locked {
    tree: Tree,
    turns: u64,
    /// The instant for which the timer is set, and the event that wakes it sooner. A timer that no
    /// longer finds its own event here ends.
    timer: Option<(Instant, Arc<Event>)>,
}

impl Locked {
    fn stop_timer(&mut self, turn: &mut Turn) {
        if let Some((_, wake_up)) = self.timer.take() {
            wake_up.fire(&mut turn.wakers);
        }
    }

    /// Makes the timer agree with the queue. Returns the event of a timer that must be started.
    fn set_timer(&mut self, turn: &mut Turn) -> Option<Arc<Event>> {
        match (self.tree.next_due(), &mut self.timer) {
            (Some(due), None) => return Some(self.timer.insert((due, Arc::default())).1.clone()),
            (Some(due), Some((set_for, wake_up))) if due < *set_for => {
                *set_for = due;
                wake_up.fire(&mut turn.wakers);
            }
            (Some(_), Some(_)) => {}
            (None, _) => self.stop_timer(turn),
        }
        None
    }
}

impl Family {
    /// Takes the tree's lock for one turn.
    fn update<T>(self: &Arc<Self>, change: impl FnOnce(&mut Locked, &mut Turn) -> T) -> T {
        let mut locked = self.locked.lock();
        locked.turns += 1;
        let mut turn = Turn::new(locked.turns);
        let result = change(&mut locked, &mut turn);
        locked.tree.report_finished(&mut turn);
        let new_timer = locked.set_timer(&mut turn);
        drop(locked);

        if let Some(wake_up) = new_timer {
            let family = self.clone();
            driver::drive(wake_up.listen(), move || family.run_timer(&wake_up));
        }
        turn.run_foreign_code();
        result
    }

    /// Returns when to call it again.
    fn run_timer(self: &Arc<Self>, wake_up: &Arc<Event>) -> Option<Instant> {
        self.update(|Locked { tree, timer, .. }, turn| {
            let (set_for, _) = timer.as_mut().filter(|(_, its)| Arc::ptr_eq(its, wake_up))?;
            turn.budget = TIMER_BUDGET;
            tree.run_due(turn);
            *set_for = tree.next_due()?;
            Some(*set_for)
        })
    }
}

/// One scope. It stays in its tree, where a shutdown from above reaches it, for as long as it has a
/// handle, a ticket or a child.
pub(crate) struct Scope {
    inner: Arc<Inner>,
    /// It is false for the copies that the scope's own pages hold, which must not keep it in the
    /// tree. A clone is always a handle.
    is_handle: bool,
}

struct Inner {
    family: Arc<Family>,
    id: Id,
    shared: Arc<Shared>,
    #[cfg(feature = "lifecycle")]
    servers: std::sync::OnceLock<tokio::sync::watch::Sender<()>>,
    #[cfg(feature = "http")]
    cuts_at_the_end: std::sync::atomic::AtomicBool,
}

impl Scope {
    pub(crate) fn new(parent: Option<&Self>, policy: Policy) -> Self {
        let family = parent.map_or_else(Arc::default, |parent| parent.inner.family.clone());
        let (id, shared) = family.update(|Locked { tree, .. }, turn| {
            let id = tree.insert(parent.map(|parent| parent.inner.id), policy, turn);
            (id, tree.nodes[id].shared.clone())
        });
        let inner = Inner {
            family,
            id,
            shared,
            #[cfg(feature = "lifecycle")]
            servers: Default::default(),
            #[cfg(feature = "http")]
            cuts_at_the_end: false.into(),
        };
        Self { inner: Arc::new(inner), is_handle: true }
    }

    pub(super) fn for_a_page(&self) -> Self {
        Self { inner: self.inner.clone(), is_handle: false }
    }

    pub(super) fn shared(&self) -> &Shared {
        &self.inner.shared
    }

    pub(super) fn update<T>(&self, change: impl FnOnce(&mut Tree, Id, &mut Turn) -> T) -> T {
        self.inner.family.update(|locked, turn| change(&mut locked.tree, self.inner.id, turn))
    }

    /// Has the tree look at this scope, which has become empty or stopped being so, or has lost its
    /// last handle.
    pub(super) fn notify(&self) {
        self.update(|tree, id, turn| {
            // Another thread may have seen it empty first and removed it, and ids are reused.
            if tree.nodes.get(id).is_some_and(|node| Arc::ptr_eq(&node.shared, &self.inner.shared))
            {
                tree.review(id, turn);
            }
        });
    }

    pub(crate) fn policy(&self) -> &Policy {
        &self.shared().policy
    }

    /// How many scopes are above this one.
    #[cfg(feature = "lifecycle")]
    pub(crate) fn depth(&self) -> usize {
        self.shared().depth
    }

    /// Whether this scope is `other`, or is below it.
    pub(crate) fn is_within(&self, other: &Self) -> bool {
        self.shared().is_within(other.shared())
    }

    pub(crate) fn is_related_to(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.inner.family, &other.inner.family)
    }

    /// Each server of this scope holds a receiver until it has flushed.
    #[cfg(feature = "lifecycle")]
    pub(crate) fn servers(&self) -> &tokio::sync::watch::Sender<()> {
        self.inner.servers.get_or_init(Default::default)
    }

    /// Notes that someone will cut off the work that is left at [`Status::cut_at`].
    #[cfg(feature = "http")]
    pub(crate) fn set_cuts_at_the_end(&self) {
        // Relaxed is enough, because it is set before any of that work begins.
        self.inner.cuts_at_the_end.store(true, Ordering::Relaxed);
    }

    #[cfg(feature = "http")]
    pub(crate) fn cuts_at_the_end(&self) -> bool {
        self.inner.cuts_at_the_end.load(Ordering::Relaxed)
    }

    /// This runs no foreign code, so it may be called under a lock.
    pub(crate) fn error(&self, reason: Reason) -> ShutdownInProgress {
        self.shared().error(reason)
    }

    /// Counts a refusal, and returns its error.
    pub(crate) fn refuse(&self) -> ShutdownInProgress {
        self.record(|tally| tally.refused += 1);
        self.shared().meters.record(0, Some(Outcome::Closed(Reason::Refused)));
        self.error(Reason::Refused)
    }

    /// Counts something that has no slot of its own.
    pub(crate) fn record(&self, change: impl FnOnce(&mut Tally)) {
        self.shared().registry.record(change);
    }
}

/// What a scope can be told.
impl Scope {
    /// Begins or tightens a stop, and returns where its report will be. A stop that takes no time is
    /// complete when this returns.
    pub(crate) fn stop(&self, strength: Strength, timing: Timing) -> Arc<ReportCell> {
        self.inner.family.update(|locked, turn| {
            // The timer that replaces it starts on the caller's runtime.
            locked.stop_timer(turn);
            locked.tree.stop(self.inner.id, strength, timing, turn);
            locked.tree.nodes[self.inner.id].report_cell(strength).clone()
        })
    }

    pub(crate) fn resume(&self) -> Result<(), ControlError> {
        self.update(Tree::resume)
    }

    pub(crate) fn set_hand_over(&self, address: Option<Arc<str>>) {
        self.update(|tree, id, turn| tree.change(id, |orders| orders.hand_over = address, turn));
    }

    /// Sets the stage that the scope is in while no stop is under way, in place of running.
    #[cfg(feature = "lifecycle")]
    pub(crate) fn set_base_stage(&self, stage: Option<Stage>) {
        self.update(|tree, id, turn| tree.change(id, |orders| orders.base_stage = stage, turn));
    }

    /// Sets the deadline of a shutdown, under way or still to come, unless the policy has one.
    #[cfg(feature = "lifecycle")]
    pub(crate) fn set_default_deadline(&self, at: Instant) {
        if self.policy().timing().limit.is_none() {
            self.update(|tree, id, turn| {
                tree.change(id, |orders| orders.set_default_deadline(at), turn);
            });
        }
    }

    #[cfg(any(feature = "hyper", feature = "tonic"))]
    pub(crate) fn hold(&self) -> Hold {
        self.update(|tree, id, turn| tree.change(id, |orders| orders.holds += 1, turn));
        Hold(self.clone())
    }

    /// Returns false if the tree has the other kind of trigger.
    #[cfg(feature = "signal")]
    pub(crate) fn claim(&self, trigger: Trigger) -> bool {
        *self.inner.family.trigger.get_or_init(|| trigger) == trigger
    }

    /// What [`Self::claim`] would return now.
    #[cfg(feature = "signal")]
    pub(crate) fn may_claim(&self, trigger: Trigger) -> bool {
        self.inner.family.trigger.get().is_none_or(|claimed| *claimed == trigger)
    }
}

/// What a scope can be asked.
impl Scope {
    pub(crate) fn stage(&self) -> Stage {
        match self.shared().stage() {
            Stage::Running => Stage::Running,
            _ => self.status().stage,
        }
    }

    pub(crate) fn status(&self) -> Status {
        // An order may be on its way down the tree. Whoever learns of it here can rely on its having
        // reached the scopes below, because this waits for the end of that turn.
        let _turn_is_over = self.inner.family.locked.lock();
        self.shared().status()
    }

    /// Shortens a wait to half of the time that there is to flush, so that what follows it has the
    /// other half.
    #[cfg(feature = "http")]
    pub(crate) fn within_flush(&self, wait: std::time::Duration) -> std::time::Duration {
        let (timeout, plan) = (self.policy().flush_timeout, self.shared().status().plan);
        wait.min(plan.map_or(timeout, |plan| plan.flush_time(timeout)) / 2)
    }

    /// Fires at the next change of the status. Call it before reading the status.
    pub(crate) fn changed(&self) -> Listener {
        self.shared().changed()
    }

    /// Waits until the status is as `wanted`.
    pub(crate) async fn until(&self, wanted: impl Fn(Status) -> bool) -> Status {
        loop {
            let (changed, status) = (self.changed(), self.status());
            if wanted(status) {
                return status;
            }
            changed.await;
        }
    }

    /// Waits until a shutdown or a drain refuses new streams.
    pub(crate) async fn draining(&self) -> Notice {
        Notice::of(coop::cooperative(self.until(|status| status.stage >= Stage::Draining)).await)
    }

    /// Where the report of the scope's shutdown is, or will be.
    pub(crate) fn shutdown_report(&self) -> Arc<ReportCell> {
        self.update(|tree, id, _| tree.nodes[id].report_cell(Strength::Shutdown).clone())
    }

    pub(crate) fn report(&self) -> ShutdownReport {
        self.update(Tree::snapshot).report()
    }

    /// How many streams and permits are held in and below the scope.
    pub(crate) fn held(&self) -> u64 {
        self.update(Tree::held_below)
    }

    /// See [`Tree::listen_for_release`].
    pub(crate) fn listen_for_release(&self) -> Option<Listener> {
        self.update(Tree::listen_for_release)
    }
}

/// Keeps a shutdown draining, for work that may yet arrive, until it is dropped or the grace period
/// ends. It is in no count, and [`Status::is_idle`] says when nothing else is open.
#[cfg_attr(not(any(feature = "hyper", feature = "tonic")), allow(dead_code))]
pub(crate) struct Hold(Scope);

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.update(|tree, id, turn| tree.change(id, |orders| orders.holds -= 1, turn));
    }
}

// No foreign code runs while a scope is being changed, so a panic cannot leave it half changed.
impl UnwindSafe for Scope {}
impl RefUnwindSafe for Scope {}

impl fmt::Debug for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.policy().name.fmt(f)
    }
}

impl PartialEq for Scope {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.inner, &other.inner)
    }
}

impl Clone for Scope {
    fn clone(&self) -> Self {
        // `Shared::has_handles` says why Relaxed is enough.
        self.shared().handles.fetch_add(1, Ordering::Relaxed);
        Self { inner: self.inner.clone(), is_handle: true }
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        if self.is_handle && self.shared().handles.fetch_sub(1, Ordering::Relaxed) == 1 {
            self.notify();
        }
    }
}

//! Where a scope is on its timeline: for this crate, and for its users.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::{Scope, origin};
use crate::registry::{Event, Listener, Wakers};
use crate::schedule::driver;
use crate::schedule::plan::{self, Plan, Stage};
use crate::sync::{AtomicU8, AtomicU64, Mutex, Ordering};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Status {
    pub(crate) stage: Stage,
    /// The shutdown or drain that is under way or complete.
    pub(crate) plan: Option<Plan>,
}

impl Status {
    /// Whether the stop is final, as a drain is not.
    #[cfg(feature = "lifecycle")]
    pub(crate) fn is_shutting_down(self) -> bool {
        self.plan.is_some_and(|plan| plan.strength > plan::Strength::Drain)
    }
}

/// What the tree has decided for one scope, where it can be read without the tree's lock.
pub(super) struct Published {
    /// Written under the lock of `rest`.
    stage: AtomicU8,
    /// Changes with the hand-over address.
    origin_version: AtomicU64,
    rest: Mutex<Rest>,
    /// Made for its first listener. It is made and fired under the lock of `rest`, so a listener
    /// either hears of a change or sees its result.
    changed: OnceLock<Arc<Event>>,
}

#[derive(Default)]
struct Rest {
    plan: Option<Box<Plan>>,
    hand_over: Option<Arc<str>>,
}

impl Published {
    pub(super) fn new() -> Self {
        Self {
            stage: AtomicU8::new(Stage::Running as u8),
            origin_version: AtomicU64::new(origin::new_version()),
            rest: Mutex::default(),
            changed: OnceLock::new(),
        }
    }

    #[inline]
    pub(super) fn stage(&self) -> Stage {
        // Acquire: pairs with the Release in `set_status`.
        Stage::from_discriminant(self.stage.load(Ordering::Acquire))
    }

    pub(super) fn set_status(&self, Status { stage, plan }: Status, wakers: &mut Wakers) {
        let mut rest = self.rest.lock();
        let is_new_plan = rest.plan.as_deref() != plan.as_ref();
        if is_new_plan {
            rest.plan = plan.map(Box::new);
        }
        if is_new_plan || stage != self.stage() {
            self.stage.store(stage as u8, Ordering::Release);
            self.changed.get().into_iter().for_each(|changed| changed.fire(wakers));
        }
    }

    /// Wakes the scope's timers, which then see that they are no longer needed.
    pub(super) fn fire_changed(&self, wakers: &mut Wakers) {
        let _rest = self.rest.lock();
        self.changed.get().into_iter().for_each(|changed| changed.fire(wakers));
    }

    #[inline]
    pub(super) fn origin_version(&self) -> u64 {
        // Relaxed: the address itself is read under the lock.
        self.origin_version.load(Ordering::Relaxed)
    }

    pub(super) fn hand_over(&self) -> Option<Arc<str>> {
        self.rest.lock().hand_over.clone()
    }

    /// Returns whether it changed.
    pub(super) fn set_hand_over(&self, address: Option<Arc<str>>) -> bool {
        let mut rest = self.rest.lock();
        let is_new = rest.hand_over != address;
        if is_new {
            rest.hand_over = address;
            self.origin_version.store(origin::new_version(), Ordering::Relaxed);
        }
        is_new
    }
}

impl Scope {
    #[inline]
    pub(crate) fn stage(&self) -> Stage {
        self.catch_up();
        self.shared.published.stage()
    }

    pub(crate) fn status(&self) -> Status {
        if self.stage() == Stage::Running {
            return Status { stage: Stage::Running, plan: None };
        }
        let published = &self.shared.published;
        let rest = published.rest.lock();
        Status { stage: published.stage(), plan: rest.plan.as_deref().copied() }
    }

    /// Fires at the next change of the status. Call it before reading the status.
    pub(crate) fn changed(&self) -> Listener {
        let Published { changed, rest, .. } = &self.shared.published;
        let event = changed.get().unwrap_or_else(|| {
            let _rest = rest.lock();
            changed.get_or_init(Arc::default)
        });
        event.listen()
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

    /// Waits until a shutdown or a drain refuses new streams.
    pub(crate) async fn draining(&self) -> Notice {
        Notice::of(self.until(|status| status.stage >= Stage::Draining).await)
    }
}

/// A manager's stage, and how long its streams had left when the notice was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Notice {
    stage: Stage,
    time_left: Option<Duration>,
}

impl Notice {
    pub(crate) const CLOSING: Self =
        Self { stage: Stage::Closing, time_left: Some(Duration::ZERO) };

    pub(crate) fn of(Status { stage, plan }: Status) -> Self {
        if stage >= Stage::Closing {
            return Self { stage, ..Self::CLOSING };
        }
        Self {
            stage,
            time_left: plan.and_then(|plan| plan::time_left(plan.close_at, driver::now())),
        }
    }

    /// The stage.
    pub fn stage(&self) -> Stage {
        self.stage
    }

    /// The time until open streams begin to be closed. `None` if no stop is under way, or if its
    /// grace period has no end.
    pub fn time_left(&self) -> Option<Duration> {
        self.time_left
    }
}

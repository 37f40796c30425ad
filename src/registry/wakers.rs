//! Wakers are foreign code: they may panic, or call back into the manager.

use std::panic::{self, AssertUnwindSafe};
use std::ptr;
use std::task::{Context, Poll, Waker};

/// Runs foreign code whose panic must not stop ours. The panic hook has already reported it.
pub(crate) fn catch_panic(foreign: impl FnOnce()) {
    let _ = panic::catch_unwind(AssertUnwindSafe(foreign));
}

/// Spends one unit of the task's cooperative budget, and is pending if there is none left. Whatever
/// can be ready at once, again and again, calls this, so that a loop over it lets other tasks run.
pub(crate) fn poll_budget(cx: &mut Context<'_>) -> Poll<()> {
    tokio::task::coop::poll_proceed(cx).map(|budget| budget.made_progress())
}

/// Wakers that were taken under a lock, and are woken after it.
#[derive(Default)]
#[must_use]
pub(crate) struct Wakers(Vec<Waker>);

impl Wakers {
    pub(crate) fn extend(&mut self, wakers: impl IntoIterator<Item = Waker>) {
        self.0.extend(wakers);
    }

    pub(crate) fn wake(self) {
        self.0.into_iter().for_each(|waker| catch_panic(|| waker.wake()));
    }
}

/// What [`Waker::will_wake`] compares. It lets a task that is polled again see that its waker is
/// already stored, without taking the lock that guards the waker.
///
/// It is taken from the stored clone, which keeps the address from being reused.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct WakerId(usize, usize);

impl WakerId {
    #[inline]
    pub(super) fn of(waker: &Waker) -> Self {
        Self(waker.data().addr(), ptr::from_ref(waker.vtable()).addr())
    }
}

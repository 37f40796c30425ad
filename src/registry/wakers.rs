//! Handling wakers, which are foreign code.

use std::panic::{self, AssertUnwindSafe};
use std::ptr;
use std::task::Waker;

/// Runs foreign code whose panic must not stop ours. The panic hook has already reported it.
pub(crate) fn contain(foreign: impl FnOnce()) {
    let _ = panic::catch_unwind(AssertUnwindSafe(foreign));
}

/// Wakers taken under a lock, to be woken after it.
#[derive(Default)]
#[must_use]
pub(crate) struct Wakers(pub(super) Vec<Waker>);

impl Wakers {
    pub(crate) fn wake(self) {
        for waker in self.0 {
            contain(|| waker.wake());
        }
    }
}

/// What [`Waker::will_wake`] compares, for comparing without the lock that guards the waker.
/// It is taken from the stored clone, which keeps the address from being reused.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct WakerId(usize, usize);

impl WakerId {
    #[inline]
    pub(super) fn of(waker: &Waker) -> Self {
        Self(waker.data().addr(), ptr::from_ref(waker.vtable()).addr())
    }
}

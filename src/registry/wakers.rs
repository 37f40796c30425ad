//! Handling wakers, which are foreign code.

use std::collections::BTreeMap;
use std::mem;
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
pub(crate) struct Wakers {
    single: Vec<Waker>,
    /// Each event's are taken whole, so that the time under the lock does not depend on how many.
    events: Vec<BTreeMap<u64, Waker>>,
}

impl Wakers {
    pub(super) fn push(&mut self, waker: Option<Waker>) {
        self.single.extend(waker);
    }

    pub(super) fn take_all(&mut self, listeners: &mut BTreeMap<u64, Waker>) {
        if !listeners.is_empty() {
            self.events.push(mem::take(listeners));
        }
    }

    /// Those of the slots that were closed.
    pub(crate) fn take_single(&mut self) -> Vec<Waker> {
        mem::take(&mut self.single)
    }

    pub(crate) fn wake(self) {
        let listeners = self.events.into_iter().flat_map(BTreeMap::into_values);
        for waker in self.single.into_iter().chain(listeners) {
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

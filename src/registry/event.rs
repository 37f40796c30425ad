//! Tells any number of listeners that something has changed.
//!
//! tokio's `watch` and `Notify` do the same, but wake their listeners themselves, and lose the rest
//! if one waker panics. An [`Event`] hands the wakers to its caller, so it can also fire under a lock.

use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use slab::Slab;

use super::wakers::{WakerId, Wakers};
use crate::sync::{AtomicU64, Mutex, Ordering};

#[derive(Debug, Default)]
pub(crate) struct Event {
    /// It is written only under the lock of `waiting`.
    firings: AtomicU64,
    waiting: Mutex<Slab<Waker>>,
}

impl Event {
    /// Listens for firings from now on. Call it before reading the state that the event is about.
    pub(crate) fn listen(self: &Arc<Self>) -> Listener {
        Listener { event: self.clone(), seen: self.firings(), parked: None }
    }

    pub(crate) fn fire(&self, wakers: &mut Wakers) {
        let mut waiting = self.waiting.lock();
        // Release pairs with the Acquire in `firings`, so that a listener sees what has changed.
        self.firings.fetch_add(1, Ordering::Release);
        wakers.extend(mem::take(&mut *waiting).into_iter().map(|(_, waker)| waker));
    }

    #[inline]
    fn firings(&self) -> u64 {
        self.firings.load(Ordering::Acquire)
    }
}

/// As a waker, an event passes one wake-up on to all of its listeners.
impl Wake for Event {
    fn wake(self: Arc<Self>) {
        let mut wakers = Wakers::default();
        self.fire(&mut wakers);
        wakers.wake();
    }
}

/// As a future, it is ready from the first firing until it is [rearmed](Self::rearm).
#[derive(Debug)]
pub(crate) struct Listener {
    event: Arc<Event>,
    seen: u64,
    /// The key of the stored waker. A firing empties the slab, and so makes the key meaningless.
    parked: Option<(usize, WakerId)>,
}

impl Listener {
    #[inline]
    pub(crate) fn has_fired(&self) -> bool {
        self.event.firings() != self.seen
    }

    /// A repeated poll by the same task takes no lock.
    #[inline]
    pub(crate) fn poll_fired(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.has_fired() {
            Poll::Ready(())
        } else if self.parked.is_some_and(|(_, id)| id == WakerId::of(cx.waker())) {
            Poll::Pending
        } else {
            self.park(cx.waker().clone())
        }
    }

    #[cold]
    fn park(&mut self, waker: Waker) -> Poll<()> {
        let mut waiting = self.event.waiting.lock();
        if self.has_fired() {
            return Poll::Ready(());
        }
        let (id, replaced) = (WakerId::of(&waker), self.parked.map(|(key, _)| waiting.remove(key)));
        self.parked = Some((waiting.insert(waker), id));
        drop(waiting);
        drop(replaced);
        Poll::Pending
    }

    /// Listens for the next firing.
    pub(crate) fn rearm(&mut self) {
        let firings = self.event.firings();
        if mem::replace(&mut self.seen, firings) != firings {
            self.parked = None;
        }
    }
}

/// The clone has seen the same firings.
impl Clone for Listener {
    fn clone(&self) -> Self {
        Self { event: self.event.clone(), seen: self.seen, parked: None }
    }
}

impl Future for Listener {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        self.poll_fired(cx)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Some((key, _)) = self.parked {
            let mut waiting = self.event.waiting.lock();
            let waker = (!self.has_fired()).then(|| waiting.remove(key));
            drop(waiting);
            drop(waker);
        }
    }
}

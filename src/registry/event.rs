//! Tells any number of listeners that something changed.
//!
//! Unlike tokio's `Notify`, it hands its wakers to the caller, so it can fire under a lock and a
//! waker that panics strands no other. A listener's repeated poll takes no lock.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use super::wakers::{WakerId, Wakers};
use crate::sync::{AtomicU64, Mutex, Ordering};

#[derive(Debug, Default)]
pub(crate) struct Event {
    /// Written under the lock of `waiting`.
    firings: AtomicU64,
    waiting: Mutex<Waiting>,
}

#[derive(Debug, Default)]
struct Waiting {
    last_key: u64,
    wakers: BTreeMap<u64, Waker>,
}

impl Event {
    /// Listens for firings from now on. Call it before reading the state that the event is about.
    pub(crate) fn listen(self: &Arc<Self>) -> Listener {
        Listener {
            event: self.clone(),
            seen: self.firings(),
            key: None,
            parked: WakerId::default(),
        }
    }

    pub(crate) fn fire(&self, wakers: &mut Wakers) {
        let mut waiting = self.waiting.lock();
        // Release: pairs with the Acquire in `firings`, so a listener sees what changed.
        self.firings.fetch_add(1, Ordering::Release);
        wakers.take_all(&mut waiting.wakers);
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

#[derive(Debug)]
pub(crate) struct Listener {
    event: Arc<Event>,
    seen: u64,
    key: Option<u64>,
    parked: WakerId,
}

impl Listener {
    #[inline]
    pub(crate) fn has_fired(&self) -> bool {
        self.event.firings() != self.seen
    }

    /// Ready from the first firing until [`Self::rearm`].
    #[inline]
    pub(crate) fn poll_fired(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.has_fired() {
            Poll::Ready(())
        } else if self.parked == WakerId::of(cx.waker()) {
            Poll::Pending
        } else {
            self.park(cx.waker().clone())
        }
    }

    fn park(&mut self, waker: Waker) -> Poll<()> {
        let mut waiting = self.event.waiting.lock();
        if self.has_fired() {
            return Poll::Ready(());
        }
        let key = *self.key.get_or_insert_with(|| {
            waiting.last_key += 1;
            waiting.last_key
        });
        self.parked = WakerId::of(&waker);
        let _replaced = waiting.wakers.insert(key, waker);
        drop(waiting);
        Poll::Pending
    }

    /// Listens for the next firing.
    pub(crate) fn rearm(&mut self) {
        self.seen = self.event.firings();
        self.parked = WakerId::default();
    }
}

/// The clone has seen the same firings.
impl Clone for Listener {
    fn clone(&self) -> Self {
        Self { event: self.event.clone(), seen: self.seen, key: None, parked: WakerId::default() }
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
        if let Some(key) = self.key {
            let _dropped_after_the_lock = self.event.waiting.lock().wakers.remove(&key);
        }
    }
}

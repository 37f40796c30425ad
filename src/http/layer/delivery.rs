//! One streamed response from its head to its last byte, which may be well after its body is gone.
//!
//! The body, its unwritten chunks and its connection each hold an [`InFlight`], and its tickets
//! count until the last of those is dropped. The tickets wake the [`Delivery`] when they are closed,
//! which starts the flush timeout even if a client has stalled and nobody polls the body.

use std::mem;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Wake};

use bytes::Bytes;
use futures_util::task::AtomicWaker;
use tokio::time::Instant;

use super::tickets::Tickets;
use crate::http::format::{BodyEnding, RequestInfo};
use crate::registry::{Event, Listener};
use crate::schedule::{driver, plan};
use crate::scope::Scope;
use crate::stream::loan::Lender;
use crate::sync::Mutex;
use crate::{Reason, ShutdownInProgress};

/// What a server can do for a stream that a layer cannot.
pub(crate) trait Transport: Send + Sync {
    /// Fails the request's body.
    fn end_request(&self, error: &ShutdownInProgress);

    /// Gives up on a client that has stopped reading.
    fn cut(&self);

    /// Whether the server is about to cut everything that is left anyway.
    fn is_stopping(&self) -> bool;
}

/// In `Delivery::holders`, chunks count in the low half and everything else in the high half.
const CHUNK: u64 = 1;
const OTHER: u64 = 1 << 32;

pub(crate) struct Delivery {
    pub(super) scope: Scope,
    request: OnceLock<RequestInfo>,
    ending: OnceLock<BodyEnding>,
    // SeqCst throughout: the body registers its waker and then reads these, and whoever writes
    // them then wakes it.
    has_news: AtomicBool,
    is_overdue: AtomicBool,
    awaits_chunks: AtomicBool,
    holders: AtomicU64,
    body: AtomicWaker,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Those of a body that is gone.
    tickets: Option<Tickets>,
    transport: Option<Arc<dyn Transport>>,
    /// Present while the flush timeout runs. Firing it stops the timer.
    timer: Option<Arc<Event>>,
}

impl Delivery {
    pub(super) fn new(scope: &Scope) -> Arc<Self> {
        Arc::new(Self {
            scope: scope.clone(),
            request: OnceLock::new(),
            ending: OnceLock::new(),
            has_news: AtomicBool::new(false),
            is_overdue: AtomicBool::new(false),
            awaits_chunks: AtomicBool::new(false),
            holders: AtomicU64::new(0),
            body: AtomicWaker::new(),
            state: Mutex::default(),
        })
    }

    /// Each layer calls this on the way out, so the innermost that knows something decides it.
    pub(super) fn fill_in(&self, request: &RequestInfo, ending: Option<&BodyEnding>) {
        self.request.get_or_init(|| request.clone());
        ending.map(|ending| self.ending.get_or_init(|| ending.clone()));
    }

    #[inline]
    pub(super) fn request(&self) -> &RequestInfo {
        self.request.get().unwrap_or(RequestInfo::UNKNOWN)
    }

    pub(super) fn ending(&self) -> Option<&BodyEnding> {
        self.ending.get()
    }

    #[cfg(any(feature = "hyper", feature = "tonic"))]
    pub(crate) fn attach(&self, transport: Arc<dyn Transport>) {
        self.state.lock().transport = Some(transport);
    }

    pub(super) fn end_request(&self, error: &ShutdownInProgress) {
        let transport = self.state.lock().transport.clone();
        transport.inspect(|transport| transport.end_request(error));
    }

    /// Whether the body should look at its tickets and its deadlines again.
    #[inline]
    pub(super) fn has_news(&self) -> bool {
        self.has_news.load(Ordering::SeqCst)
    }

    pub(super) fn clear_news(&self) {
        self.has_news.store(false, Ordering::SeqCst);
    }

    fn tell_body(&self) {
        self.has_news.store(true, Ordering::SeqCst);
        self.body.wake();
    }

    #[inline]
    pub(super) fn wake_body_with(&self, cx: &Context<'_>) {
        self.body.register(cx.waker());
    }

    pub(super) fn tell_body_at(self: &Arc<Self>, due: Instant) {
        self.run_at(due, Arc::<Event>::default().listen(), Self::tell_body);
    }

    /// Whether the flush timeout has passed since the close.
    pub(crate) fn is_overdue(&self) -> bool {
        self.is_overdue.load(Ordering::SeqCst)
    }

    /// If so, the body is woken when the last is written.
    pub(super) fn has_unwritten_chunks(&self) -> bool {
        self.awaits_chunks.store(true, Ordering::SeqCst);
        !self.holders.load(Ordering::SeqCst).is_multiple_of(OTHER)
    }

    /// Keeps the tickets of a body that is done until its last byte is written.
    pub(super) fn keep(&self, tickets: Tickets) {
        let mut state = self.state.lock();
        // Read under the lock, so that `give_up` either finds the tickets or is seen here.
        if !self.is_overdue() {
            state.tickets = Some(tickets);
        }
    }

    pub(super) fn start_flush_timeout(self: &Arc<Self>) {
        let transport = self.state.lock().transport.clone();
        // That spares a shutdown one timer for every stream.
        if transport.is_some_and(|transport| transport.is_stopping()) {
            return;
        }
        let mut state = self.state.lock();
        if state.timer.is_none() && self.holders.load(Ordering::SeqCst) > 0 {
            let stop = state.timer.insert(Arc::default()).listen();
            drop(state);
            let due = plan::after(driver::now(), self.scope.policy().flush_timeout);
            self.run_at(due, stop, Self::give_up);
        }
    }

    pub(super) fn stop_flush_timeout(&self) {
        let timer = self.state.lock().timer.take();
        timer.into_iter().for_each(Wake::wake);
        self.is_overdue.store(false, Ordering::SeqCst);
    }

    fn run_at(self: &Arc<Self>, due: Instant, stop: Listener, action: fn(&Self)) {
        let delivery = Arc::downgrade(self);
        driver::once(due, stop, move || _ = delivery.upgrade().inspect(|it| action(it)));
    }

    fn give_up(&self) {
        self.is_overdue.store(true, Ordering::SeqCst);
        let (tickets, transport) = {
            let mut state = self.state.lock();
            (state.tickets.take(), state.transport.clone())
        };
        drop(tickets);
        self.tell_body();
        if let Some(transport) = transport {
            transport.end_request(&self.scope.error(Reason::Closed));
            transport.cut();
        }
    }
}

/// What a ticket wakes when it is closed.
impl Wake for Delivery {
    fn wake(self: Arc<Self>) {
        self.start_flush_timeout();
        self.tell_body();
    }
}

/// Keeps a response counted, and so a drain waiting, because some of it is not written yet.
pub(crate) enum InFlight {
    Request(Lender),
    Stream(Holder),
}

pub(crate) struct Holder {
    pub(crate) delivery: Arc<Delivery>,
    is_chunk: bool,
}

impl Holder {
    fn weight(&self) -> u64 {
        if self.is_chunk { CHUNK } else { OTHER }
    }
}

impl InFlight {
    pub(crate) fn stream(delivery: &Arc<Delivery>) -> Self {
        Self::holder(delivery, false)
    }

    fn holder(delivery: &Arc<Delivery>, is_chunk: bool) -> Self {
        let holder = Holder { delivery: delivery.clone(), is_chunk };
        delivery.holders.fetch_add(holder.weight(), Ordering::SeqCst);
        Self::Stream(holder)
    }

    /// Keeps the response in flight until hyper has written this chunk, and so drops it.
    pub(crate) fn until_written(&self, chunk: &mut Bytes) {
        let in_flight = match self {
            Self::Request(permit) => Self::Request(permit.clone()),
            Self::Stream(holder) => Self::holder(&holder.delivery, true),
        };
        *chunk = Bytes::from_owner(Unwritten(mem::take(chunk), in_flight));
    }
}

struct Unwritten(Bytes, #[expect(dead_code, reason = "held for its drop")] InFlight);

impl AsRef<[u8]> for Unwritten {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        let delivery = &self.delivery;
        if delivery.holders.fetch_sub(self.weight(), Ordering::SeqCst) == self.weight() {
            let state = mem::take(&mut *delivery.state.lock());
            state.timer.into_iter().for_each(Wake::wake);
        } else if delivery.awaits_chunks.load(Ordering::SeqCst) {
            delivery.body.wake();
        }
    }
}

//! Where an HTTP/1 connection is in its exchanges, which hyper does not say.
//!
//! But for `upload`, only the connection's one task uses it, so plain loads and stores will do.

use std::sync::atomic::{AtomicU32, Ordering};
use std::task::{Context, Poll};

use http::header::CONTENT_LENGTH;
use http::response::Parts;
use http::{StatusCode, Version};
use http_body::Body;

use super::hang_up::UploadState;
use crate::BoxError;
use crate::http::ShutdownBody;
use crate::http::layer::{Handled, InFlight, Polled};
use crate::http::server::activity::{Activity, Flag};
use crate::scope::Ticket;
use crate::sync::{BriefMutex, Mutex};

#[derive(Default)]
pub(in crate::http::server) struct Http1 {
    /// Requests whose response bodies hyper has not finished with.
    open: AtomicU32,
    /// Responses that hyper has finished with, but may not have written.
    unflushed: BriefMutex<Vec<InFlight>>,
    awaits_flush: Flag,
    /// Whether a body that has failed waits for a flush before it says so.
    has_failing_body: Flag,
    /// A WebSocket's ticket, until the response that upgrades to it is written.
    upgrade: Mutex<Option<Ticket>>,
    is_upgrading: Flag,
    pub(super) upload: UploadState,

    /// These three are cleared by the task when it has seen them.
    pub(super) began_request: Flag,
    pub(super) request_had_body: Flag,
    pub(super) has_read: Flag,

    /// Whether the client has sent the whole HTTP/2 preface. None of the rest matters then.
    pub(super) is_http2: Flag,
    pub(super) is_at_eof: Flag,
    pub(super) is_cut: Flag,
    /// Whether a response is under way that only the end of the connection delimits.
    pub(super) is_undelimited: Flag,
}

impl Activity {
    #[inline]
    pub(super) fn http1(&self) -> &Http1 {
        self.http1.as_ref().expect("a connection that we drive has this state")
    }

    /// The connection, if it is one that we drive and a request of this version has it to itself.
    #[inline]
    pub(in crate::http::server) fn carrying(&self, version: Version) -> Option<&Http1> {
        self.http1.as_ref().filter(|_| version <= Version::HTTP_11)
    }

    /// Closes an HTTP/1 connection that we drive, whatever it is doing.
    pub(in crate::http::server) fn cut(&self) {
        self.http1().is_cut.set(true);
        self.wake();
    }
}

impl Http1 {
    #[inline]
    fn add_open(&self, change: i32) {
        let open = self.open.load(Ordering::Relaxed);
        self.open.store(open.saturating_add_signed(change), Ordering::Relaxed);
    }

    #[inline]
    pub(super) fn begin_request(&self, has_body: bool) {
        self.add_open(1);
        self.began_request.set(true);
        self.request_had_body.set(has_body);
    }

    /// Whether a handler or a response's body is still at work.
    #[inline]
    pub(super) fn has_open_request(&self) -> bool {
        self.open.load(Ordering::Relaxed) > 0
    }

    /// Whether a request has yet to be answered to the last byte.
    #[inline]
    pub(super) fn is_busy(&self) -> bool {
        self.has_open_request() || self.awaits_flush.get()
    }

    #[inline]
    pub(in crate::http::server) fn respond<B: Body>(
        &self,
        head: &Parts,
        body: &mut ShutdownBody<B>,
        version: Version,
    ) -> Http1Response {
        if head.status == StatusCode::SWITCHING_PROTOCOLS {
            let ticket = head.extensions.get().and_then(Handled::take_upgrade);
            self.is_upgrading.set(ticket.is_some());
            let _none = std::mem::replace(&mut *self.upgrade.lock(), ticket);
        }
        if version == Version::HTTP_10 {
            self.is_undelimited
                .set(!body.has_length() && !head.headers.contains_key(CONTENT_LENGTH));
        }
        Http1Response::new(body.take_over_in_flight())
    }

    /// Everything that hyper had buffered is with the system now. Returns the ticket of a WebSocket
    /// that begins here.
    #[inline]
    pub(super) fn flushed(&self, cx: &Context<'_>) -> Option<Ticket> {
        if self.has_failing_body.get() {
            self.has_failing_body.set(false);
            cx.waker().wake_by_ref();
        }
        if !self.awaits_flush.get() {
            return None;
        }
        self.awaits_flush.set(false);
        // hyper does not flush after a body that has failed or been cut, so this one was whole.
        self.is_undelimited.set(false);
        self.release();
        if !self.is_upgrading.get() {
            return None;
        }
        self.is_upgrading.set(false);
        self.upgrade.lock().take()
    }

    /// Stops counting the responses that hyper has finished with.
    #[inline]
    pub(super) fn release(&self) {
        loop {
            // One at a time, so that each is dropped after the lock and the list keeps its room.
            let mut unflushed = self.unflushed.lock();
            let (response, is_last) = (unflushed.pop(), unflushed.is_empty());
            drop(unflushed);
            drop(response);
            if is_last {
                return;
            }
        }
    }
}

/// One response on an HTTP/1 connection.
pub(in crate::http::server) struct Http1Response {
    in_flight: Option<InFlight>,
    /// Held back until the next flush, since hyper discards its buffer when a body fails.
    failure: Option<BoxError>,
}

impl Http1Response {
    #[inline]
    pub(in crate::http::server) fn new(in_flight: Option<InFlight>) -> Self {
        Self { in_flight, failure: None }
    }

    #[inline]
    pub(in crate::http::server) fn is_failing(&self) -> bool {
        self.failure.is_some()
    }

    pub(in crate::http::server) fn poll_failure(&mut self, activity: &Activity) -> Polled {
        let is_flushed = !activity.http1().has_failing_body.get();
        self.failure
            .take_if(|_| is_flushed)
            .map_or(Poll::Pending, |error| Poll::Ready(Some(Err(error))))
    }

    #[cold]
    pub(in crate::http::server) fn fail(
        &mut self,
        error: BoxError,
        activity: &Activity,
        cx: &Context<'_>,
    ) -> Polled {
        self.failure = Some(error);
        activity.http1().has_failing_body.set(true);
        // Another turn for hyper, in case this poll came after its flush.
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    #[inline]
    pub(in crate::http::server) fn finish(self, activity: &Activity) {
        let connection = activity.http1();
        connection.add_open(-1);
        connection.awaits_flush.set(true);
        connection.unflushed.lock().extend(self.in_flight);
    }
}

//! What a connection is doing, which hyper does not say.

use std::sync::Arc;

use futures_util::task::AtomicWaker;
use tokio::time::Instant;

use crate::http::layer::{Record, Transport, Unwritten};
use crate::http::server::accept::ONE_MORE_REQUEST;
use crate::schedule::plan::Stage;
use crate::scope::Scope;
use crate::sync::Mutex;

pub(super) struct Activity {
    can_reset: bool,
    pub(super) scope: Scope,
    pub(super) state: Mutex<State>,
    /// The connection's task, which is woken to cut it or to send it away.
    pub(super) task: AtomicWaker,
}

/// All but the first three fields are about HTTP/1 alone.
#[derive(Default)]
pub(super) struct State {
    pub(super) has_had_request: bool,
    pub(super) is_http2: bool,
    /// The port has closed, or a stream has reached its lifetime, so the connection is to close too.
    pub(super) is_leaving: bool,

    /// Requests whose response bodies hyper has not finished with.
    open: usize,
    /// What hyper has been given and may not have written.
    unflushed: Vec<Unwritten>,
    /// Whether part of the next request's head has been read.
    is_in_head: bool,
    /// Whether the client may still be sending the body of the latest request.
    pub(super) may_be_uploading: bool,
    /// Whether the client is to get no time for another request once this one is answered.
    pub(super) is_last_request: bool,
    /// When the connection was made, or last finished a response. `None` after its last request.
    pub(super) last_used: Option<Instant>,

    /// Whether the latest request has got a response of unknown length.
    pub(super) is_streamed: bool,
    /// Whether a response is under way that only the end of the connection delimits.
    pub(super) is_undelimited: bool,
    /// Whether the connection no longer carries HTTP, or is about to stop doing so.
    pub(super) is_upgraded: bool,
    /// A WebSocket's request, until the response that upgrades to it has been written.
    pub(super) websocket: Option<Arc<Record>>,
    pub(super) is_cut: bool,
}

impl State {
    pub(super) fn begin_request(&mut self, has_body: bool) {
        self.open += 1;
        (self.is_in_head, self.is_streamed, self.may_be_uploading) = (false, false, has_body);
    }

    pub(super) fn is_answering(&self) -> bool {
        self.open > 0 || !self.unflushed.is_empty()
    }

    /// Input that follows a request with a body may be the rest of that body, and not a new head.
    pub(super) fn note_input(&mut self, is_http2: bool) {
        self.is_http2 = is_http2;
        self.is_in_head |= !self.is_answering() && !self.may_be_uploading;
        self.is_streamed &= !self.is_in_head;
    }

    /// `None` while it is in use. Otherwise when it was last used, if its client may use it again.
    pub(super) fn idle_since(&self) -> Option<Option<Instant>> {
        (!self.is_answering() && !self.is_in_head).then_some(self.last_used)
    }
}

impl Activity {
    pub(super) fn new(can_reset: bool, scope: Scope) -> Arc<Self> {
        let state = State { last_used: Some(Instant::now()), ..State::default() };
        Arc::new(Self { can_reset, scope, state: Mutex::new(state), task: AtomicWaker::new() })
    }

    /// When a connection that carries streamed responses is to close, if a stop is under way.
    ///
    /// Such a response cannot say `Connection: close`. Where the port stays open, as in a drain, a client
    /// that asks for nothing else would keep coming back here until one of its answers was cut.
    pub(super) fn streams_leave_at(&self) -> Option<Instant> {
        let is_draining = self.scope.stage() >= Stage::Draining;
        is_draining.then(|| self.scope.status().plan).flatten().map(|plan| plan.halfway())
    }

    /// Everything that hyper had buffered is with the system now. Returns the request of a WebSocket
    /// that begins here.
    pub(super) fn note_flush(&self) -> Option<Arc<Record>> {
        let mut state = self.state.lock();
        // These are dropped after the lock. There is nearly always just one, which needs no allocation.
        let written = (state.unflushed.pop(), Vec::from_iter(state.unflushed.drain(..)));
        if written.0.is_none() || state.open > 0 {
            drop(state);
            return None;
        }
        // hyper does not flush after a body that has failed or was cut, so this one was whole.
        state.is_undelimited = false;
        state.last_used = (!state.is_last_request).then(Instant::now);
        let websocket = state.websocket.take();
        drop(state);
        websocket
    }
}

impl Transport for Activity {
    fn send_away(&self) {
        self.state.lock().is_leaving = true;
        self.task.wake();
    }

    fn can_reset(&self) -> bool {
        self.can_reset
    }

    fn hold_until_flushed(&self, unwritten: Unwritten) {
        self.state.lock().unflushed.push(unwritten);
    }

    fn finish_response(&self, unwritten: Unwritten, was_closed: bool) {
        // A client that has been told to come back later needs no time for one more request. Nor does
        // one whose next request could begin too late to have half of the grace period.
        let is_late = |at| was_closed || at <= Instant::now() + ONE_MORE_REQUEST;
        let is_late = self.streams_leave_at().is_some_and(is_late);
        let mut state = self.state.lock();
        state.open -= 1;
        state.unflushed.push(unwritten);
        state.is_last_request |= state.is_leaving || (is_late && state.is_streamed);
    }

    fn cut(&self) {
        self.state.lock().is_cut = true;
        self.task.wake();
    }
}

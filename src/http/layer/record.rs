//! The one record of a request, which every layer that the request passes through shares.
//!
//! The record owns the request's [`Work`], and so its one ticket. The request counts for as long as
//! anything has a handle to the record: its handler's future, its own body, its response's body, a
//! chunk that has not been written, or its WebSocket.

use std::any::Any;
use std::mem;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Context, Waker};
use std::time::Duration;

use futures_util::task::AtomicWaker;
use tokio::time::Instant;

use crate::http::format::{BodyEnding, Client};
use crate::registry::{Reason, Site};
use crate::schedule::plan::{self, Stage};
use crate::schedule::{driver, timer::Timer};
use crate::scope::{ShutdownInProgress, Ticket};
use crate::stream::{Owner, Work};
use crate::sync::Mutex;

/// What a connection that carries one request at a time can do for that request.
pub(crate) trait Transport: Send + Sync {
    /// Whether the connection can end with a reset, which its client cannot take for a clean end.
    fn can_reset(&self) -> bool;

    /// Keeps `unwritten` until everything that has been sent so far is written.
    fn hold_until_flushed(&self, unwritten: Unwritten);

    /// The response's body is gone. `was_closed` says that it was a stream that we ended.
    fn finish_response(&self, unwritten: Unwritten, was_closed: bool);

    /// Gives up on a client that has stopped reading.
    fn cut(&self);
}

/// Where a request is, between its admission and its last byte.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Progress {
    /// Its handler has yet to answer.
    #[default]
    Handling,
    /// Its response ends by itself. A close does not affect it.
    Replying,
    /// Its response is a stream, or may be one. A close starts the flush timeout.
    Streaming,
    /// Its stream was closed, and has not ended within the flush timeout.
    Overdue,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) progress: Progress,
    /// The choice of the innermost layer that has made one.
    pub(super) ending: Option<BodyEnding>,
    /// A layer has refused the request, and runs the handler only for its headers.
    pub(super) is_refused: bool,
    /// A layer has put a refusal in place of the handler's response.
    pub(super) has_refusal: bool,
    /// It is an event stream that was refused, and that is sure to end cleanly.
    pub(super) is_clean_refusal: bool,
    /// Some layer's body is following the stream. The layers outside it leave the stream alone.
    pub(super) is_scanned: bool,
    /// Waking it drops the body, for a stream that shares its connection with others.
    pub(super) revoker: Option<Waker>,
    /// Its connection has been given the whole body, and may have moved on to another request.
    pub(super) is_handed_over: bool,
    flush_timeout: Option<Timer>,
    lifetime: Option<Timer>,
}

pub(crate) struct Record {
    pub(crate) work: Arc<Work>,
    pub(crate) client: Client,
    pub(super) state: Mutex<State>,
    transport: Option<Weak<dyn Transport>>,

    // The task that sends the response registers its waker and then reads these. Whoever changes one
    // then wakes it. `AtomicWaker` orders the two sides, and SeqCst keeps that easy to see.
    has_news: AtomicBool,
    unwritten: AtomicUsize,
    awaits_writes: AtomicBool,
    sender: AtomicWaker,

    /// The error with which the response's stream was ended, and the task that reads the request.
    ended_with: OnceLock<ShutdownInProgress>,
    reader: AtomicWaker,
}

impl Record {
    pub(super) fn new(
        ticket: Ticket,
        site: Site,
        client: Client,
        transport: Option<Weak<dyn Transport>>,
    ) -> Arc<Self> {
        let record = Arc::new_cyclic(|record: &Weak<Self>| Self {
            work: Work::owned(ticket, site, record.clone()),
            client,
            state: Mutex::default(),
            transport,
            has_news: AtomicBool::new(false),
            unwritten: AtomicUsize::new(0),
            awaits_writes: AtomicBool::new(false),
            sender: AtomicWaker::new(),
            ended_with: OnceLock::new(),
            reader: AtomicWaker::new(),
        });
        // The ticket may have been closed before it could reach the record.
        if record.work.error().is_some() {
            record.tell_sender();
        }
        record
    }

    /// The record that owns this work, if its handler has yet to answer.
    pub(super) fn handling(work: &Work) -> Option<Arc<Self>> {
        let owner: Arc<dyn Any + Send + Sync> = work.owner()?;
        owner.downcast::<Self>().ok().filter(|record| record.progress() == Progress::Handling)
    }

    pub(super) fn progress(&self) -> Progress {
        self.state.lock().progress
    }

    pub(crate) fn transport(&self) -> Option<Arc<dyn Transport>> {
        self.transport.as_ref()?.upgrade()
    }

    pub(crate) fn has_transport(&self) -> bool {
        self.transport.is_some()
    }
}

/// Waking the task that sends the response.
impl Record {
    pub(crate) fn register_sender(&self, cx: &Context<'_>) {
        self.sender.register(cx.waker());
    }

    /// Whether something has been closed, or a deadline has passed, since the news was last taken.
    pub(super) fn has_news(&self) -> bool {
        self.has_news.load(Ordering::SeqCst)
    }

    pub(super) fn take_news(&self) -> bool {
        self.has_news() && self.has_news.swap(false, Ordering::SeqCst)
    }

    pub(super) fn tell_sender(&self) {
        self.has_news.store(true, Ordering::SeqCst);
        self.sender.wake();
    }

    pub(super) fn deadline_in(self: &Arc<Self>, wait: Duration) -> Deadline {
        self.deadline_at(plan::after(driver::now(), wait))
    }

    pub(super) fn deadline_at(self: &Arc<Self>, at: Instant) -> Deadline {
        Deadline { at, _timer: self.timer(at, Self::tell_sender) }
    }

    fn timer(self: &Arc<Self>, at: Instant, action: fn(&Self)) -> Timer {
        let record = Arc::downgrade(self);
        Timer::new(at, move || _ = record.upgrade().inspect(|record| action(record)))
    }

    /// If so, the sender is woken when the last of it has been written.
    pub(super) fn has_unwritten(&self) -> bool {
        self.awaits_writes.store(true, Ordering::SeqCst);
        self.unwritten.load(Ordering::SeqCst) > 0
    }

    pub(super) fn unwritten(self: &Arc<Self>) -> Unwritten {
        self.unwritten.fetch_add(1, Ordering::SeqCst);
        Unwritten(self.clone())
    }
}

/// The life of a stream.
impl Record {
    /// From now on a close starts the flush timeout.
    pub(crate) fn begin_stream(self: &Arc<Self>) {
        let mut state = self.state.lock();
        if state.progress != Progress::Overdue {
            state.progress = Progress::Streaming;
        }
        drop(state);
        if self.work.error().is_some() {
            self.clone().on_close();
        }
    }

    /// The response has turned out to be a stream, so it has metrics and a maximum lifetime.
    pub(crate) fn become_stream(self: &Arc<Self>) {
        self.work.become_stream();
        // Each stream that is counted in its place has a lifetime of its own, but several in turn
        // would outlast it.
        if let Some(longest) = self.work.scope().policy().max_lifetime {
            let timer = self.timer(plan::after(driver::now(), longest), |record| {
                record.work.close(record.work.scope().error(Reason::LifetimeReached));
            });
            let other = self.state.lock().lifetime.replace(timer);
            drop(other);
        }
    }

    /// The response has turned out not to be a stream.
    pub(super) fn become_reply(&self) {
        self.state.lock().progress = Progress::Replying;
        self.stop_flush_timeout();
    }

    /// The error if the request has been closed. Call it whenever there is news.
    ///
    /// The news may be only that a stream of its handler's was closed. That has started the flush
    /// timeout too, in case the client had stalled. This call shows that it has not.
    pub(crate) fn check_for_close(self: &Arc<Self>) -> Option<ShutdownInProgress> {
        if self.work.error().is_none() {
            self.stop_flush_timeout();
        }
        // It is read again, because a close may have come just before the timeout was stopped.
        self.work.error().inspect(|_| self.start_flush_timeout())
    }

    /// Notes that the stream is being ended with this error, and fails the request's body with it.
    pub(super) fn end_stream(self: &Arc<Self>, error: &ShutdownInProgress) {
        self.work.close(error.clone());
        self.start_flush_timeout();
        self.end_request(error);
    }

    fn end_request(&self, error: &ShutdownInProgress) {
        self.ended_with.get_or_init(|| error.clone());
        self.reader.wake();
    }

    pub(crate) fn ended_with(&self) -> Option<&ShutdownInProgress> {
        self.ended_with.get()
    }

    #[cfg(any(feature = "axum", feature = "tonic"))]
    pub(crate) fn register_reader(&self, cx: &Context<'_>) {
        self.reader.register(cx.waker());
    }

    /// Why an end of the handler's own output would be a cut, if it would be one.
    pub(crate) fn cut_short(&self) -> Option<ShutdownInProgress> {
        self.started_cut().unwrap_or_else(|| self.work.error().or_else(|| self.close_under_way()))
    }

    /// `None` if nothing that the handler started was cut or refused, and `Some(None)` if what was cut
    /// has an ending of its own. Otherwise it gives the error.
    pub(super) fn started_cut(&self) -> Option<Option<ShutdownInProgress>> {
        self.work.with(|state| match &state.started.cut {
            Some(cut) => Some((!cut.has_own_ending).then(|| cut.error.clone())),
            None => state.started.refusal.clone().map(Some),
        })
    }

    /// A large close takes several turns. It may reach a stream that feeds this response before it
    /// reaches the response, and that stream may have been tracked by a task that we know nothing of.
    fn close_under_way(&self) -> Option<ShutdownInProgress> {
        let scope = Some(self.work.scope()).filter(|scope| scope.stage() >= Stage::Closing)?;
        scope.status().plan.filter(|plan| plan.end_at <= driver::now())?;
        Some(scope.error(Reason::Closed))
    }

    pub(crate) fn start_flush_timeout(self: &Arc<Self>) {
        let is_due =
            |state: &State| state.progress == Progress::Streaming && state.flush_timeout.is_none();
        if is_due(&self.state.lock()) {
            let timeout = self.work.scope().policy().flush_timeout;
            let timer = self.timer(plan::after(driver::now(), timeout), Self::give_up);
            let other = self.state.lock().flush_timeout.replace(timer);
            drop(other);
        }
    }

    fn stop_flush_timeout(&self) {
        let timer = self.state.lock().flush_timeout.take();
        drop(timer);
    }

    pub(crate) fn is_overdue(&self) -> bool {
        self.progress() == Progress::Overdue
    }

    fn give_up(&self) {
        let mut state = self.state.lock();
        if state.progress != Progress::Streaming {
            return;
        }
        state.progress = Progress::Overdue;
        let (revoker, is_scanned) = (state.revoker.take(), state.is_scanned);
        let is_written = state.is_handed_over && self.unwritten.load(Ordering::SeqCst) == 0;
        drop(state);

        let error = self.work.error().unwrap_or_else(|| self.work.scope().error(Reason::Closed));
        self.work.close(error.clone());
        self.end_request(&error);
        self.tell_sender();
        self.transport().filter(|_| !is_written).inspect(|transport| transport.cut());
        revoker.into_iter().for_each(Waker::wake);
        if !is_scanned {
            self.stop_counting();
        }
    }

    /// The stream's source is gone. If it is overdue, what is left unwritten no longer counts.
    pub(super) fn end_scan(&self) {
        let mut state = self.state.lock();
        let is_overdue = mem::take(&mut state.is_scanned) && state.progress == Progress::Overdue;
        drop(state);
        if is_overdue {
            self.stop_counting();
        }
    }

    pub(super) fn stop_counting(&self) {
        self.work.change(|state| state.is_held_by_owner = false);
    }
}

impl Owner for Record {
    fn on_close(self: Arc<Self>) {
        // The timeout starts here and not in the body, which is never polled if its client has stalled.
        self.start_flush_timeout();
        self.tell_sender();
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        self.stop_counting();
    }
}

/// An instant at which the task that sends the response gets news.
pub(super) struct Deadline {
    pub(super) at: Instant,
    _timer: Timer,
}

impl Deadline {
    pub(super) fn has_passed(&self) -> bool {
        self.at <= driver::now()
    }
}

/// Stands for bytes of the response that have not been written yet. It keeps the request counted.
pub(crate) struct Unwritten(Arc<Record>);

impl Drop for Unwritten {
    fn drop(&mut self) {
        let record = &self.0;
        let was_last = record.unwritten.fetch_sub(1, Ordering::SeqCst) == 1;
        if was_last && record.awaits_writes.load(Ordering::SeqCst) {
            record.sender.wake();
        }
    }
}

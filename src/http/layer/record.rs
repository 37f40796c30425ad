//! The one record of a request, which every layer that the request passes through shares.
//!
//! The numbers in comments are those of the invariants in the [module above](super).

use std::any::Any;
use std::mem;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Context, Waker};
use std::time::Duration;

use futures_util::task::AtomicWaker;
use tokio::time::Instant;

use super::name::Name;
use crate::http::format::{BodyEnding, Client};
use crate::registry::{Describe, Reason, Site, Waiting, WaitsFor, catch_panic};
use crate::schedule::plan::{self, Stage};
use crate::schedule::{driver, timer::Timer};
use crate::scope::{ShutdownInProgress, Ticket};
use crate::stream::{Cut, Owner, Work};
use crate::sync::Mutex;

/// What a connection of ours can do for a request. All but the first need a connection that carries
/// one request at a time.
pub(crate) trait Transport: Send + Sync {
    /// Has the client make a new connection for its next request. What is under way may finish.
    fn send_away(&self);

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
    /// Some layer's body is following the stream. The layers outside it leave the stream alone.
    pub(super) is_scanned: bool,
    /// Waking it drops the body, for a stream that shares its connection with others.
    pub(super) revoker: Option<Waker>,
    /// Its connection has been given the whole body, and may have moved on to another request.
    pub(super) is_handed_over: bool,
    flush_timeout: Option<Timer>,
}

pub(crate) struct Record {
    pub(crate) work: Arc<Work>,
    pub(crate) client: Client,
    pub(super) state: Mutex<State>,
    name: Name,
    began: coarsetime::Instant,
    connection: Option<Weak<dyn Transport>>,
    /// Whether the response's body was pending at its last poll. It only goes into logs and reports.
    pub(super) is_body_pending: AtomicBool,

    // The task that sends the response registers its waker and then reads these. Whoever changes one
    // then wakes it (6). `AtomicWaker` orders the two sides, and SeqCst keeps that easy to see.
    was_notified: AtomicBool,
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
        name: Name,
        connection: Option<Weak<dyn Transport>>,
    ) -> Arc<Self> {
        let record = Arc::new_cyclic(|record: &Weak<Self>| Self {
            work: Work::owned(ticket, site, record.clone()),
            client,
            state: Mutex::default(),
            name,
            began: coarsetime::Instant::now_without_cache_update(),
            connection,
            is_body_pending: AtomicBool::new(false),
            was_notified: AtomicBool::new(false),
            unwritten: AtomicUsize::new(0),
            awaits_writes: AtomicBool::new(false),
            sender: AtomicWaker::new(),
            ended_with: OnceLock::new(),
            reader: AtomicWaker::new(),
        });
        // The ticket may have been closed before it could reach the record.
        if record.work.error().is_some() {
            record.notify();
        }
        record
    }

    /// The record that owns this work, if its handler has yet to answer.
    pub(super) fn handling(work: &Work) -> Option<Arc<Self>> {
        let owner: Arc<dyn Any + Send + Sync> = work.owner()?;
        owner.downcast::<Self>().ok().filter(|record| record.progress() == Progress::Handling)
    }

    /// Moves the request to an inner layer's scope, unless a layer has refused it.
    pub(super) fn move_to(&self, ticket: Ticket) {
        if !self.state.lock().is_refused {
            self.work.move_to(ticket);
        }
    }

    pub(super) fn progress(&self) -> Progress {
        self.state.lock().progress
    }

    /// The connection, if it is ours and carries one request at a time.
    pub(crate) fn transport(&self) -> Option<Arc<dyn Transport>> {
        self.connection.as_ref().filter(|_| self.has_transport())?.upgrade()
    }

    pub(crate) fn has_transport(&self) -> bool {
        self.connection.is_some() && self.client.speaks_http1()
    }
}

/// Waking the task that sends the response (6).
impl Record {
    pub(crate) fn register_sender(&self, cx: &Context<'_>) {
        self.sender.register(cx.waker());
    }

    /// Whether something has been closed, or a deadline has passed, since the last notification was taken.
    pub(super) fn was_notified(&self) -> bool {
        self.was_notified.load(Ordering::SeqCst)
    }

    pub(super) fn take_notification(&self) -> bool {
        self.was_notified() && self.was_notified.swap(false, Ordering::SeqCst)
    }

    fn notify(&self) {
        self.was_notified.store(true, Ordering::SeqCst);
        self.sender.wake();
    }

    pub(super) fn deadline_in(self: &Arc<Self>, wait: Duration) -> Deadline {
        self.deadline_at(plan::after(driver::now(), wait))
    }

    pub(super) fn deadline_at(self: &Arc<Self>, at: Instant) -> Deadline {
        Deadline { at, _timer: self.timer(at, |record| record.notify()) }
    }

    fn timer(self: &Arc<Self>, at: Instant, action: fn(&Arc<Self>)) -> Timer {
        let record = Arc::downgrade(self);
        Timer::new(at, move || _ = record.upgrade().inspect(action))
    }

    /// Whether some of the response has yet to be written. If so, the sender is woken once it has been.
    pub(super) fn has_unwritten(&self) -> bool {
        self.awaits_writes.store(true, Ordering::SeqCst);
        self.unwritten.load(Ordering::SeqCst) > 0
    }

    pub(crate) fn unwritten(self: &Arc<Self>) -> Unwritten {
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
        self.work.set_ordinary(false);
        if self.check_for_close().is_some() {
            self.notify();
        }
    }

    /// The response has turned out not to be a stream.
    pub(super) fn become_reply(&self) {
        self.state.lock().progress = Progress::Replying;
        self.work.set_ordinary(true);
        self.stop_flush_timeout();
    }

    /// Returns the error if the request has been closed, and makes the flush timeout agree. Call it after
    /// each notification.
    ///
    /// The close of a stream that the handler tracked also starts that timeout, in case the client has
    /// stopped reading (7). If the sender gets here, the client is still reading, so the timeout stops.
    pub(crate) fn check_for_close(self: &Arc<Self>) -> Option<ShutdownInProgress> {
        if self.work.error().is_none() {
            self.stop_flush_timeout();
        }
        // It is read again, because a close may have come just before the timeout was stopped.
        self.work.error().inspect(|_| self.start_flush_timeout())
    }

    /// Notes that the response is being ended or refused with this error, and fails the request's body
    /// with it. A request that was never admitted counts as refused only now, since it might have been
    /// answered.
    pub(crate) fn end_with(self: &Arc<Self>, error: &ShutdownInProgress) {
        let was_refused = self.work.error().is_some_and(|it| it.reason() == Reason::Refused);
        self.work.close(error);
        self.start_flush_timeout();
        if self.ended_with.set(error.clone()).is_ok() {
            was_refused.then(|| self.work.scope().refuse());
            (error.reason() == Reason::Refused).then(|| self.log_refusal());
        }
        self.reader.wake();
    }

    pub(super) fn log_refusal(&self) {
        let (scope, path) = (self.work.scope(), self.name.path());
        let (name, stage) = (&*scope.policy().name, scope.stage());
        catch_panic(|| tracing::debug!(scope = name, %stage, path, "refused a request"));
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
        let closed = || self.work.error().or_else(|| self.close_under_way());
        self.work.with_cuts(|cuts| cuts.most_telling()).map_or_else(closed, Cut::into_error)
    }

    /// A large close takes several turns. It may reach a stream that feeds this response before it
    /// reaches the response, and that stream may have been tracked by a task that we know nothing of.
    fn close_under_way(&self) -> Option<ShutdownInProgress> {
        let scope = Some(self.work.scope()).filter(|scope| scope.stage() >= Stage::Closing)?;
        scope.status().plan.filter(|plan| plan.end_at <= driver::now())?;
        Some(scope.error(Reason::Closed))
    }

    fn start_flush_timeout(self: &Arc<Self>) {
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

    /// Keeps the request's name for the last report, which comes after the request is gone.
    pub(super) fn note_out_of_time(&self) {
        self.work.scope().note_out_of_time(self.describe().as_slice());
    }

    /// The flush timeout has passed.
    fn give_up(self: &Arc<Self>) {
        // If all that was closed is a stream that some task has since dropped, the client holds nothing up.
        if self.work.with_cuts(|cuts| cuts.closed_and_held == 0) && self.check_for_close().is_none()
        {
            return;
        }
        self.note_out_of_time();
        let mut state = self.state.lock();
        if state.progress != Progress::Streaming {
            return;
        }
        state.progress = Progress::Overdue;
        let (revoker, is_scanned) = (state.revoker.take(), state.is_scanned);
        let is_written = state.is_handed_over && self.unwritten.load(Ordering::SeqCst) == 0;
        drop(state);

        self.end_with(
            &self.work.error().unwrap_or_else(|| self.work.scope().error(Reason::Closed)),
        );
        self.notify();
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
        self.work.change(|holders| holders.has_owner = false);
    }
}

impl Owner for Record {
    fn on_close(self: Arc<Self>, reason: Reason) {
        // A client that opened its next stream on the same connection would never reach another server.
        if reason == Reason::LifetimeReached && self.progress() == Progress::Streaming {
            self.connection.iter().filter_map(Weak::upgrade).for_each(|it| it.send_away());
        }
        self.start_flush_timeout();
        self.notify();
    }
}

impl Describe for Record {
    fn describe(&self) -> Option<Waiting> {
        let state = self.state.lock();
        let (progress, is_handed_over) = (state.progress, state.is_handed_over);
        drop(state);
        let is_written = self.unwritten.load(Ordering::SeqCst) == 0;
        let waits_for = match progress {
            // It was named when it ran out of time.
            Progress::Overdue => return None,
            Progress::Handling => WaitsFor::Handler,
            _ if is_written && is_handed_over => WaitsFor::Handler,
            _ if is_written && self.is_body_pending.load(Ordering::Relaxed) => WaitsFor::Body,
            _ => WaitsFor::Client,
        };
        let id = std::ptr::from_ref(self).addr() as u64;
        Some(Waiting::new(id, self.name.to_string(), self.began.elapsed().into(), waits_for))
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        self.stop_counting();
    }
}

/// An instant at which the task that sends the response is notified.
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

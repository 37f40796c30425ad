//! The one allocation of a request, and all that follows from a change of its state.
//!
//! The numbers in comments are those of the invariants in `layer/mod.rs`.

use std::panic::RefUnwindSafe;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Poll, Wake, Waker};
use std::time::Duration;

use tokio::time::Instant;

use super::name::Name;
use super::progress::{Progress, Step};
use super::state::{Released, State, Timeout};
use crate::http::format::Client;
use crate::registry::{Describe, Reason, Site, Waiting, catch_panic};
use crate::schedule::plan::{self, Limit};
use crate::schedule::{driver, timer::Timer};
use crate::scope::{Scope, ShutdownInProgress, Ticket};
use crate::stream::work::{self, Holder, Owner, StreamEvent, Work, WorkState};
use crate::sync::{AtomicBool, AtomicWaker, Mutex, Ordering};

/// What a connection of ours can do for a request. All but the first need a connection that carries
/// one request at a time.
pub(crate) trait Transport: Send + Sync {
    /// Has the client make a new connection for its next request. What is under way may finish.
    fn send_away(&self);

    /// Keeps `unwritten` until everything that has been sent so far is written.
    fn hold_until_flushed(&self, unwritten: Unwritten);

    /// The response's body is gone. `was_ended` says that we ended it.
    fn finish_response(&self, unwritten: Unwritten, was_ended: bool);

    /// When the client last took some bytes, if that was during a stop.
    fn last_write(&self) -> Option<Instant>;

    /// Gives up on a client that has stopped reading.
    fn cut(&self);
}

pub(super) struct Shared {
    /// The ticket and the error.
    pub(super) work: WorkState,
    pub(super) state: Mutex<State>,
    pub(super) client: Client,
    name: Name,
    began: coarsetime::Instant,
    /// It tells requests apart in reports, and is drawn when one is first named there.
    id: OnceLock<u64>,
    pub(super) connection: Option<Weak<dyn Transport>>,
    /// The task that sends the response registers its waker and then reads the flag. Whoever sets the flag
    /// then wakes it (6). `AtomicWaker` orders the two sides, and SeqCst keeps that easy to see.
    sender: AtomicWaker,
    was_notified: AtomicBool,
    /// The task that reads the body of a call.
    reader: AtomicWaker,
    /// It only goes into logs and reports, so Relaxed is enough.
    is_body_pending: AtomicBool,
}

// No foreign code runs under the lock, so a panic cannot leave the state half changed.
impl RefUnwindSafe for Shared {}

impl Shared {
    /// The caller makes one handle, one permit and one marker.
    #[inline]
    pub(super) fn new(
        ticket: Ticket,
        site: Site,
        client: Client,
        name: Name,
        connection: Option<Weak<dyn Transport>>,
    ) -> Arc<Self> {
        let shared = Arc::new(Self {
            work: WorkState::new(ticket, site, &[Holder::Owner, Holder::Marker, Holder::Permit]),
            state: Mutex::new(State::new()),
            client,
            name,
            began: coarsetime::Instant::now_without_cache_update(),
            id: OnceLock::new(),
            connection,
            sender: AtomicWaker::default(),
            was_notified: AtomicBool::new(false),
            reader: AtomicWaker::default(),
            is_body_pending: AtomicBool::new(false),
        });
        work::attach(&shared);
        shared
    }

    /// The connection, if it is ours and carries one request at a time.
    pub(super) fn transport(&self) -> Option<Arc<dyn Transport>> {
        self.connection.as_ref().filter(|_| self.client.speaks_http1())?.upgrade()
    }

    /// Moves the request on, and makes its ticket and its flush timeout agree. Returns whether it moved.
    pub(super) fn take_step(self: &Arc<Self>, step: Step) -> bool {
        let mut state = self.state.lock();
        let (old, was_ordinary) = (state.progress(), state.is_ordinary());
        let timers = state.take_step(step);
        let (new, is_ordinary) = (state.progress(), state.is_ordinary());
        drop(state);
        drop(timers);
        if was_ordinary != is_ordinary {
            self.work.set_ordinary(is_ordinary);
        }
        match new {
            Progress::Flushing | Progress::Ending => self.start(Timeout::Flush),
            // A close that comes after this finds the new progress, and starts the timeout itself (7).
            Progress::Streaming if self.work.error().is_some() => self.start(Timeout::Flush),
            Progress::Undecided if self.work.is_closed() => self.start(Timeout::Deadline),
            _ => {}
        }
        old != new
    }

    pub(super) fn end_with(self: &Arc<Self>, error: &ShutdownInProgress) {
        let was_never_admitted = self.work.error().is_some_and(|it| it.reason() == Reason::Refused);
        self.work.close(error);
        if !self.take_step(Step::EndedByUs) {
            return;
        }
        // It counts as refused only now, since it might have been answered.
        if was_never_admitted {
            self.work.scope().refuse();
        }
        if error.reason() == Reason::Refused {
            self.log_refusal();
        }
        self.work.announce_close();
        self.send_away_at_lifetime(error.reason());
        self.reader.wake();
    }

    pub(super) fn log_refusal(&self) {
        let (scope, path) = (self.work.scope(), self.name.path());
        let (name, stage) = (&*scope.policy().name, scope.stage());
        catch_panic(|| tracing::debug!(scope = name, %stage, path, "refused a request"));
    }

    /// A client that opened its next stream on the same connection would never reach another server.
    fn send_away_at_lifetime(&self, reason: Reason) {
        if reason == Reason::LifetimeReached
            && self.state.lock().progress().can_run_out_of_time()
            && let Some(connection) = self.connection.as_ref().and_then(Weak::upgrade)
        {
            connection.send_away();
        }
    }
}

/// Counting (1).
impl Shared {
    /// Changes the state, and stops counting the request if nothing is left that holds it.
    #[inline]
    pub(super) fn release_after<T>(self: &Arc<Self>, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state);
        let released = state.release_if_due();
        drop(state);
        if let Some(released) = released {
            self.release(released);
        }
        result
    }

    pub(super) fn release_if_due(self: &Arc<Self>) {
        self.release_after(|_| {});
    }

    fn release(self: &Arc<Self>, Released { was_answered, was_ordinary }: Released) {
        // Unwritten bytes are also dropped when a server cuts their connection, at its deadline.
        let is_out_of_time =
            || self.work.scope().status().deadline().is_some_and(|at| at <= driver::now());
        if was_answered && !(self.work.is_closed() && is_out_of_time()) {
            self.work.count_as_finished();
        }
        work::release(self, Holder::Owner);
        if !was_ordinary {
            // If it still has its ticket, that is for a permit which the handler has passed on.
            self.work.set_ordinary(true);
        }
    }
}

/// Waking the sender (6).
impl Shared {
    pub(super) fn register_sender(&self, waker: &Waker) {
        self.sender.register(waker);
    }

    #[cfg(any(feature = "axum", feature = "tonic"))]
    pub(super) fn register_reader(&self, waker: &Waker) {
        self.reader.register(waker);
    }

    #[inline]
    pub(super) fn note_body_polled(&self, is_pending: bool) {
        self.is_body_pending.store(is_pending, Ordering::Relaxed);
        // The clock is read only once the request is closed.
        if !is_pending && self.was_notified() {
            self.note_frame();
        }
    }

    pub(super) fn note_frame(&self) {
        let now = driver::now();
        self.state.lock().note_frame(now);
    }

    pub(super) fn notify(&self) {
        self.was_notified.store(true, Ordering::SeqCst);
        self.sender.wake();
    }

    #[inline]
    pub(super) fn was_notified(&self) -> bool {
        self.was_notified.load(Ordering::SeqCst)
    }

    /// That the sender gets here shows that its client is still reading.
    pub(super) fn clear_notification(&self) {
        // Unlike a store, a swap sees all that came before a notification which it clears.
        self.was_notified.swap(false, Ordering::SeqCst);
        let timer = self.state.lock().take_timer(Timeout::Stall);
        drop(timer);
    }
}

/// The timeouts (7).
impl Shared {
    pub(super) fn timer(self: &Arc<Self>, at: Instant, action: fn(&Arc<Self>)) -> Timer {
        let shared = Arc::downgrade(self);
        Timer::new(at, move || {
            if let Some(shared) = shared.upgrade() {
                action(&shared);
            }
        })
    }

    /// It does nothing if that timeout is running already, or does not apply to the request.
    fn start(self: &Arc<Self>, timeout: Timeout) {
        if self.state.lock().lacks(timeout) {
            let (scope, now) = (self.work.scope(), driver::now());
            let at = plan::after(now, scope.policy().flush_timeout);
            // Making a timer spawns a task, so it is done outside the lock.
            let timer = match timeout {
                Timeout::Flush => self.timer(at, |it| it.give_up(Step::TimedOut)),
                Timeout::Stall => self.timer(at, Self::give_up_if_stalled),
                Timeout::Deadline => {
                    self.timer(deadline(&scope, now).max(at), |it| it.give_up(Step::DeadlinePassed))
                }
            };
            let needless = self.state.lock().keep_timer(timeout, timer);
            drop(needless);
        }
    }

    /// If a task has dropped the stream that was closed, the client holds nothing up.
    fn give_up_if_stalled(self: &Arc<Self>) {
        let mut state = self.state.lock();
        let timer = state.take_timer(Timeout::Stall);
        let holds_a_closed_stream = state.cuts().holds_a_closed_stream();
        drop(state);
        drop(timer);
        if holds_a_closed_stream && self.was_notified() {
            self.give_up(Step::TimedOut);
        }
    }

    fn give_up(self: &Arc<Self>, step: Step) {
        // The last report comes after the request is gone, so it is named now.
        let (waiting, was_flushing) =
            (self.describe(), self.state.lock().progress() == Progress::Flushing);
        // This decides, under the lock, whether an answer that has just finished came in time.
        if !self.take_step(step) {
            return;
        }
        if !was_flushing {
            // After a stall, only the handler's stream has been closed so far.
            self.work.close(&self.work.scope().error(Reason::Closed));
            self.work.announce_close();
        }
        match waiting {
            Some(waiting) if step == Step::DeadlinePassed => {
                self.work.scope().note_abandoned(&waiting)
            }
            _ => self.work.scope().note_out_of_time(waiting.as_slice()),
        }
        let mut state = self.state.lock();
        let (is_written, revoker) = (state.is_written(), state.take_revoker());
        drop(state);

        // Once all is written, the connection may have moved on to another request.
        if !is_written && let Some(transport) = self.transport() {
            transport.cut();
        }
        if let Some(revoker) = revoker {
            revoker.wake();
        }
        self.notify();
        self.reader.wake();
        self.release_if_due();
    }
}

/// Until when ordinary work is waited for. Outside a shutdown, it is as if one began `now`.
fn deadline(scope: &Scope, now: Instant) -> Instant {
    let status = scope.status();
    match (status.plan.filter(|_| status.is_shutting_down()), scope.policy().timing().limit) {
        (Some(plan), _) => plan.deadline,
        (None, Some(Limit::Deadline(time))) => plan::after(now, time),
        (None, Some(Limit::FlushTimeout)) => plan::after(now, scope.policy().flush_timeout),
        (None, None) => now + plan::DEFAULT_DEADLINE,
    }
}

impl Work for Shared {
    fn state(&self) -> &WorkState {
        &self.work
    }

    fn park(self: Arc<Self>, ticket: &Ticket) -> Poll<()> {
        let describer = Arc::downgrade(&self);
        ticket.park(self.into(), Some(describer))
    }

    fn on_ticket_closed(self: Arc<Self>) {
        let Some(error) = self.work.announce_close() else { return };
        let now = driver::now();
        self.state.lock().note_close(now);
        self.send_away_at_lifetime(error.reason());
        self.start(Timeout::Flush);
        self.start(Timeout::Deadline);
        self.notify();
    }

    fn owner(self: Arc<Self>) -> Option<Arc<dyn Owner>> {
        Some(self)
    }
}

impl Wake for Shared {
    fn wake(self: Arc<Self>) {
        self.on_ticket_closed();
    }
}

impl Owner for Shared {
    fn on_stream(self: Arc<Self>, event: StreamEvent) {
        let closed = if let StreamEvent::Closed(reason) = event { Some(reason) } else { None };
        let now = driver::now();
        self.state.lock().note_stream(event, now);
        if let Some(reason) = closed {
            self.send_away_at_lifetime(reason);
            self.start(Timeout::Stall);
            self.notify();
        }
    }
}

impl Describe for Shared {
    fn describe(&self) -> Option<Waiting> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let is_body_pending = self.is_body_pending.load(Ordering::Relaxed);
        // A client that is slow has not stopped reading, and loses an answer if it is cut.
        let last_write = self.transport().and_then(|transport| transport.last_write());
        let last_read = last_write.or_else(|| self.state.lock().last_frame());
        let lately = self.work.scope().within_flush(Duration::MAX);
        let is_reading = last_read.is_some_and(|at| driver::now() < plan::after(at, lately));
        let waits_for = self.state.lock().waits_for(is_body_pending, is_reading)?;
        // Relaxed is enough, because the numbers only have to differ.
        let id = *self.id.get_or_init(|| NEXT_ID.fetch_add(1, Ordering::Relaxed));
        Some(Waiting::new(id, self.name.to_string(), self.began, waits_for))
    }
}

/// Stands for bytes of the response that have not been written yet. Until the request is overdue, it
/// keeps the request counted (1).
pub(crate) struct Unwritten(Arc<Shared>);

impl Unwritten {
    pub(super) fn new(shared: &Arc<Shared>, its_state: &mut State) -> Self {
        its_state.add_unwritten();
        Self(shared.clone())
    }
}

impl Drop for Unwritten {
    fn drop(&mut self) {
        let was_awaited = self.0.release_after(State::remove_unwritten);
        if was_awaited {
            self.0.sender.wake();
        }
    }
}

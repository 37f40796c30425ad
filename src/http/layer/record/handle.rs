//! What the rest of the layer can ask of a request, and tell it.

use std::any::Any;
use std::sync::{Arc, Weak};
use std::task::{Context, Waker};
use std::time::Duration;

use tokio::time::Instant;

use super::cuts::Output;
use super::name::Name;
use super::progress::{Progress, Step};
use super::shared::{Shared, Transport, Unwritten};
use super::state::State;
use crate::http::format::{BodyEnding, Client};
use crate::registry::{Describe, Outcome, Reason, Site};
use crate::schedule::plan::{self, Stage};
use crate::schedule::{driver, timer::Timer};
use crate::scope::{Scope, ShutdownInProgress, Ticket};
use crate::stream::work::{self, MetBy, Work};
use crate::stream::{Marker, Permit, current};

/// A handle to a request, which keeps it counted.
pub(crate) struct Record(Arc<Shared>);

/// Admission.
impl Record {
    /// Also returns the request's permit, and the marker that goes beside it.
    #[inline]
    pub(crate) fn new(
        ticket: Ticket,
        site: Site,
        client: Client,
        name: Name,
        connection: Option<Weak<dyn Transport>>,
    ) -> (Self, Marker, Permit) {
        let shared = Shared::new(ticket, site, client, name, connection);
        let (marker, permit) = Marker::with_permit(shared.clone());
        (Self(shared), marker, permit)
    }

    /// A handle to this work, if it is a request whose handler is running.
    pub(crate) fn if_handling(work: Arc<dyn Work>) -> Option<Self> {
        let shared = (work as Arc<dyn Any + Send + Sync>).downcast::<Shared>().ok()?;
        let is_handling = shared.state.lock().add_handle_if_handling();
        is_handling.then(|| Self(shared))
    }

    /// An inner layer has admitted the request to its own scope. That does not undo a refusal.
    pub(crate) fn move_to(&self, ticket: Ticket) {
        if self.progress() != Progress::Refusing {
            work::move_to(&self.0, ticket);
        }
    }

    /// A layer has refused the request. The ticket is a [refused](Ticket::refused) one.
    pub(crate) fn refuse(&self, ticket: Ticket) {
        self.0.take_step(Step::LayerRefused);
        work::move_to(&self.0, ticket);
    }

    pub(crate) fn choose_ending(&self, ending: BodyEnding) {
        let outer_choice = self.0.state.lock().choose_ending(ending);
        drop(outer_choice);
    }

    /// Calls code of the handler or of its response's body, as admitted work.
    #[inline]
    pub(crate) fn enter<T>(&self, code: impl FnOnce() -> T) -> T {
        current::enter(self.work(), MetBy::Owner, code)
    }

    #[inline]
    pub(crate) fn work(&self) -> Arc<dyn Work> {
        self.0.clone()
    }
}

/// What happens to the response.
impl Record {
    /// The handler has answered, with a response that no layer has taken in hand yet.
    pub(crate) fn note_answer(&self, may_be_stream: bool) {
        self.0.state.lock().note_answer(may_be_stream);
    }

    /// The response is being given to the server.
    pub(crate) fn send_head(&self) {
        self.0.take_step(Step::HeadSent);
    }

    /// It is for a record that no layer has made, since nobody will say when its head is sent.
    #[cfg(feature = "axum")]
    pub(crate) fn assume_head_is_sent(&self) {
        self.0.state.lock().note_head();
    }

    /// The response is likely to be a finished answer, so it has the time of ordinary work.
    pub(crate) fn treat_as_answer(&self) {
        self.0.take_step(Step::MayBeAnswer);
    }

    /// From now on the request has a stream's metrics and lifetime, and a close starts the flush timeout.
    pub(crate) fn treat_as_stream(&self) {
        // A stream with an ending of its own should reach its lifetime first, so that it can give it.
        let has_jitter = self.wait_for_own_ending().is_zero();
        self.0.take_step(Step::MayBeStream);
        self.0.work.become_stream(has_jitter);
    }

    /// The request is a stream that ends by itself when its socket is dropped.
    #[cfg(feature = "hyper")]
    pub(crate) fn begin_websocket(&self) {
        self.note_answer(true);
        self.treat_as_stream();
        self.0.work.count_as(Outcome::Finished);
    }

    pub(crate) fn begin_health_watch(&self) {
        self.0.work.count_as(Outcome::Uncounted);
        self.0.take_step(Step::WatchBegan);
        self.0.release_if_due();
    }

    /// If the flush timeout passes, waking `revoker` drops the body.
    #[cfg_attr(not(any(feature = "hyper", feature = "tonic")), allow(dead_code))]
    pub(crate) fn set_revoker(&self, revoker: Waker) {
        let due = self.0.state.lock().keep_revoker(revoker);
        if let Some(revoker) = due {
            revoker.wake();
        }
    }

    /// The source of a body that was being followed has ended or failed by itself.
    pub(crate) fn finish_source(&self, is_finished_answer: bool) {
        self.0.work.count_as(Outcome::Finished);
        if is_finished_answer {
            self.0.take_step(Step::AnswerFinished);
        }
    }

    /// A body that was being followed has been dropped.
    pub(crate) fn stop_following(&self) {
        let has_sent_head = self.0.state.lock().has_sent_head();
        if !has_sent_head && self.0.take_step(Step::Discarded) {
            // That body may have taken a notification, which whatever replaces it needs too.
            self.0.notify();
        }
    }

    /// All that is left to do is to get the last bytes to the client. They have the flush timeout.
    pub(crate) fn begin_flush(&self) {
        self.0.take_step(Step::OnlyLastBytesLeft);
    }

    /// We are ending the response, or refusing it, with this error. That closes the request.
    pub(crate) fn end_with(&self, error: &ShutdownInProgress) {
        self.0.end_with(error);
    }

    /// The handler is about to be dropped unfinished, because its server is out of time.
    pub(crate) fn note_abandoned(&self) {
        if let Some(waiting) = self.0.describe() {
            self.scope().note_abandoned(&waiting);
        }
    }

    #[inline]
    pub(crate) fn note_body_polled(&self, is_pending: bool) {
        self.0.note_body_polled(is_pending);
    }

    /// The server has taken a frame of a response that is closed, so its client is reading.
    pub(crate) fn note_frame(&self) {
        self.0.note_frame();
    }

    pub(crate) fn unwritten(&self) -> Unwritten {
        Unwritten::new(&self.0, &mut self.0.state.lock())
    }

    /// The server is done with the body, though it may not have written all of it.
    pub(crate) fn hand_over(&self, is_whole: bool) {
        let transport = self.transport();
        let mut state = self.0.state.lock();
        state.hand_over(is_whole);
        let was_ended = state.progress().was_ended();
        if let Some(transport) = transport {
            let unwritten = Unwritten::new(&self.0, &mut state);
            drop(state);
            transport.finish_response(unwritten, was_ended);
        }
    }

    pub(crate) fn log_refusal(&self) {
        self.0.log_refusal();
    }
}

/// Questions.
impl Record {
    #[inline]
    pub(crate) fn client(&self) -> &Client {
        &self.0.client
    }

    pub(crate) fn progress(&self) -> Progress {
        self.0.state.lock().progress()
    }

    #[cfg(any(feature = "hyper", feature = "tonic"))]
    pub(crate) fn is_replying(&self) -> bool {
        self.progress() == Progress::Replying
    }

    pub(crate) fn is_overdue(&self) -> bool {
        self.progress() == Progress::Overdue
    }

    pub(crate) fn scope(&self) -> Scope {
        self.0.work.scope()
    }

    /// Whether its scope says that nothing in it ends by itself.
    pub(crate) fn is_endless(&self) -> bool {
        self.0.work.is_endless()
    }

    /// `None` until the request has been closed.
    pub(crate) fn error(&self) -> Option<ShutdownInProgress> {
        self.0.work.error()
    }

    /// The error, if the response has been ended for it and not merely closed.
    pub(crate) fn ended_with(&self) -> Option<ShutdownInProgress> {
        if self.progress().was_ended() { self.error() } else { None }
    }

    pub(crate) fn chosen_ending(&self) -> Option<BodyEnding> {
        self.0.state.lock().ending().cloned()
    }

    /// How long a closed response should wait for an ending of its handler's choice. Zero if it has none.
    pub(crate) fn wait_for_own_ending(&self) -> Duration {
        self.0.state.lock().cuts().wait_for_own_ending()
    }

    /// Whether the body has polled a stream that ended in its own way.
    pub(crate) fn has_met_own_ending(&self) -> bool {
        self.0.state.lock().cuts().owner_met_an_ending()
    }

    pub(crate) fn error_given_to_handler(&self) -> Option<ShutdownInProgress> {
        self.0.state.lock().cuts().given_to_handler().cloned()
    }

    /// The cut of a stream that the handler tracked, if that may be why the body has ended.
    pub(crate) fn cut_behind(&self, output: Output) -> Option<ShutdownInProgress> {
        self.0.state.lock().cuts().behind_the_end(output).cloned()
    }

    /// Why the end of a stream would be a cut, if it would be one. Beside the streams that the handler
    /// tracked, it may be fed by one that we know nothing of, and that is closed when the request is.
    pub(crate) fn cut_behind_stream(&self) -> Option<ShutdownInProgress> {
        if let Some(error) = self.cut_behind(Output::Other) {
            return Some(error);
        }
        if self.0.state.lock().cuts().has_given_own_ending() {
            return None;
        }
        self.error().or_else(|| {
            // A large close takes several turns, and may reach that other stream before this request.
            let scope = Some(self.scope()).filter(|scope| scope.stage() >= Stage::Closing)?;
            scope.status().plan.filter(|plan| plan.end_at <= driver::now())?;
            Some(scope.error(Reason::Closed))
        })
    }

    /// If so, the sender of a response that is ending or flushing is woken once all has been written.
    pub(crate) fn has_unwritten(&self) -> bool {
        self.0.state.lock().has_unwritten()
    }

    /// The connection, if it is ours and carries one request at a time.
    pub(crate) fn transport(&self) -> Option<Arc<dyn Transport>> {
        self.0.transport()
    }

    #[inline]
    pub(crate) fn has_transport(&self) -> bool {
        self.0.connection.is_some() && self.0.client.speaks_http1()
    }
}

/// Waking the tasks that send the response and read the request.
impl Record {
    pub(crate) fn register_sender(&self, cx: &Context<'_>) {
        self.0.register_sender(cx.waker());
    }

    /// It is woken when the response is [ended](Self::ended_with).
    #[cfg(any(feature = "axum", feature = "tonic"))]
    pub(crate) fn register_reader(&self, cx: &Context<'_>) {
        self.0.register_reader(cx.waker());
    }

    /// Whether something has been closed, or a deadline has passed, since the last notification was taken.
    #[inline]
    pub(crate) fn was_notified(&self) -> bool {
        self.0.was_notified()
    }

    #[inline]
    pub(crate) fn take_notification(&self) -> bool {
        let was_notified = self.was_notified();
        if was_notified {
            self.0.clear_notification();
        }
        was_notified
    }

    pub(crate) fn deadline_in(&self, wait: Duration) -> Deadline {
        self.deadline_at(plan::after(driver::now(), wait))
    }

    pub(crate) fn deadline_at(&self, at: Instant) -> Deadline {
        Deadline { at, _timer: self.0.timer(at, |shared| shared.notify()) }
    }
}

impl Clone for Record {
    fn clone(&self) -> Self {
        self.0.state.lock().add_handle();
        Self(self.0.clone())
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        self.0.release_after(State::remove_handle);
    }
}

/// An instant at which the task that sends the response is notified.
pub(crate) struct Deadline {
    pub(crate) at: Instant,
    _timer: Timer,
}

impl Deadline {
    pub(crate) fn has_passed(&self) -> bool {
        self.at <= driver::now()
    }
}

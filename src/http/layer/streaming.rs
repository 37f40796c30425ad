//! Decides what goes on the wire for a response that is, or may turn out to be, a stream.

use std::collections::VecDeque;
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use http_body::{Body, Frame};
use tokio::task::coop;
use tokio::time::Instant;

use super::body::Polled;
use super::delivery::Delivery;
use super::tickets::Tickets;
use crate::http::format::Scanner;
use crate::registry::Outcome;
use crate::schedule::driver;
use crate::stream::nested;
use crate::{BoxError, Notice, ShutdownInProgress, Stage, Stages};

/// How long a body has to end in its handler's own way, before it gets the layer's ending after all.
const OWN_ENDING: Duration = Duration::from_secs(1);

pub(super) struct Streaming {
    scanner: Box<dyn Scanner>,
    pub(super) delivery: Arc<Delivery>,
    tickets: Tickets,
    phase: Phase,
    stages: Option<Stages>,
    /// A notice that waits for a boundary.
    notice: Option<Notice>,
    /// A few frames at most, which go out before the source is polled again.
    ready: VecDeque<Frame<Bytes>>,
    failure: Option<Failure>,
}

enum Phase {
    Open,
    /// Closed, but the source may end in its own way until this instant.
    LeftToHandler(ShutdownInProgress, Instant),
    /// Closed. The source is polled on to the next boundary.
    Closing(ShutdownInProgress),
    /// Only `ready` and `failure` are left.
    Ended,
}

/// The error that ends the body. Hyper discards what it has not written when a body fails.
struct Failure {
    error: BoxError,
    /// Hyper flushes when a body is pending.
    has_yielded: bool,
    /// Only a closed stream waits for its chunks, since only it has a deadline.
    awaits_chunks: bool,
}

impl Streaming {
    pub(super) fn new(
        scanner: Box<dyn Scanner>,
        delivery: Arc<Delivery>,
        tickets: Tickets,
        stages: Option<Stages>,
    ) -> Box<Self> {
        let (notice, ready, failure) = Default::default();
        Box::new(Self {
            scanner,
            delivery,
            tickets,
            phase: Phase::Open,
            stages,
            notice,
            ready,
            failure,
        })
    }

    /// Call it once the delivery is in flight.
    pub(super) fn begin(&mut self, refusal: Option<ShutdownInProgress>) {
        if let Some(error) = refusal {
            self.close(error);
        } else if !self.scanner.may_be_one_reply() {
            self.become_stream();
        }
    }

    #[inline]
    pub(super) fn poll<B: Body<Data = Bytes, Error: Into<BoxError>>>(
        &mut self,
        mut source: Pin<&mut Option<B>>,
        cx: &mut Context<'_>,
    ) -> Polled {
        let mut looks_ahead = false;
        loop {
            if !mem::take(&mut looks_ahead) && !self.is_quiet() {
                if self.ready.is_empty() {
                    self.before_poll(cx);
                }
                if matches!(self.phase, Phase::Ended) {
                    source.set(None);
                    return self.poll_last(cx);
                }
                if let Some(frame) = self.ready.pop_front() {
                    return Poll::Ready(Some(Ok(frame)));
                }
            }
            let Some(body) = source.as_mut().as_pin_mut() else { return Poll::Ready(None) };
            let polled = nested::find(&mut self.tickets.nested, || body.poll_frame(cx));
            if self.tickets.nested_changed() {
                self.look();
            }
            match polled {
                Poll::Ready(Some(Ok(mut frame))) => {
                    let Some(chunk) = frame.data_mut() else {
                        self.ready.push_back(frame);
                        self.source_ended();
                        continue;
                    };
                    let earlier = self.ready.len();
                    self.on_data(chunk);
                    // What follows a first message says whether this is a stream. If the client
                    // stalls on that message, hyper may never ask.
                    looks_ahead =
                        earlier == 0 && self.is_undecided() && self.scanner.is_between_records();
                    if earlier == 0 && !looks_ahead && !matches!(self.phase, Phase::Ended) {
                        return Poll::Ready(Some(Ok(frame)));
                    }
                    self.ready.insert(earlier, frame);
                }
                Poll::Ready(Some(Err(error))) => self.on_error(error.into()),
                Poll::Ready(None) => self.source_ended(),
                Poll::Pending if self.on_pending(cx) && self.ready.is_empty() => {
                    return Poll::Pending;
                }
                Poll::Pending => {}
            }
        }
    }

    /// Whether there is nothing to do but poll the source, as for nearly every item.
    #[inline]
    fn is_quiet(&self) -> bool {
        matches!(self.phase, Phase::Open)
            && self.ready.is_empty()
            && self.stages.is_none()
            && !self.tickets.is_until_stopped()
            && !self.delivery.has_news()
    }

    #[inline(never)]
    fn before_poll(&mut self, cx: &mut Context<'_>) {
        if self.delivery.has_news() {
            self.delivery.clear_news();
            self.look();
        }
        if matches!(self.phase, Phase::Open)
            && let Some(error) = self.tickets.poll_stopped(&self.delivery, cx)
        {
            self.close(error);
        }
        while let Some(stages) = &mut self.stages
            && let Poll::Ready(Some(notice)) = stages.poll_next_unpin(cx)
        {
            self.notice = Some(notice).filter(|notice| notice.stage() == Stage::Draining);
        }
        if self.wants_boundary() {
            if self.scanner.is_between_records() {
                self.at_boundary();
            } else if let (Phase::Closing(error), true) = (&self.phase, self.delivery.is_overdue())
            {
                self.fail(error.clone().into(), false);
            }
        }
    }

    /// Acts on a change in the tickets, or on a deadline.
    #[cold]
    fn look(&mut self) {
        match &self.phase {
            Phase::Open => {
                if let Some(error) = self.tickets.look(&self.delivery) {
                    self.close(error);
                }
            }
            Phase::LeftToHandler(error, until) if driver::now() >= *until => {
                self.tickets.close_nested(error.reason());
                self.phase = Phase::Closing(error.clone());
            }
            Phase::LeftToHandler(error, _) | Phase::Closing(error) => {
                self.tickets.close_nested(error.reason());
            }
            Phase::Ended => {}
        }
    }

    #[cold]
    fn close(&mut self, error: ShutdownInProgress) {
        let is_left_to_handler = self.tickets.is_left_to_handler();
        self.tickets.close_nested(error.reason());
        self.delivery.start_flush_timeout();
        self.delivery.end_request(&error);
        self.phase = if is_left_to_handler {
            let until = driver::now() + self.delivery.scope.within_flush(OWN_ENDING);
            self.delivery.tell_body_at(until);
            Phase::LeftToHandler(error, until)
        } else {
            Phase::Closing(error)
        };
    }

    fn become_stream(&mut self) {
        if let Some(error) = self.tickets.become_stream(&self.delivery) {
            self.close(error);
        }
    }

    #[inline]
    fn is_undecided(&self) -> bool {
        self.tickets.is_undecided() && matches!(self.phase, Phase::Open)
    }

    /// Returns false if there is more to do at once.
    #[inline]
    fn on_pending(&mut self, cx: &mut Context<'_>) -> bool {
        if self.is_undecided() {
            // A reply that is ready still waits if its task has spent tokio's budget.
            if !coop::has_budget_remaining() {
                cx.waker().wake_by_ref();
                return true;
            }
            self.become_stream();
        }
        self.delivery.wake_body_with(cx);
        let can_act = self.wants_boundary() && self.scanner.is_between_records();
        !can_act && !self.delivery.has_news()
    }

    /// Leaves in `chunk` what is to be sent now. Anything that follows it is in `ready`.
    #[inline]
    fn on_data(&mut self, chunk: &mut Bytes) {
        let boundary = self.scanner.scan(chunk, self.delivery.request());
        if self.is_undecided() && !self.scanner.may_be_one_reply() {
            self.become_stream();
        }
        if let Some(boundary) = boundary.filter(|_| self.wants_boundary()) {
            let rest = chunk.split_off(boundary);
            self.at_boundary();
            if !matches!(self.phase, Phase::Ended) && !rest.is_empty() {
                self.ready.push_back(Frame::data(rest));
            }
        }
    }

    /// If a stream tracked by hand was closed first, its error becomes the ending where it can.
    fn on_error(&mut self, error: BoxError) {
        self.tickets.count_as(Outcome::Finished);
        match ShutdownInProgress::find(&*error) {
            Some(closed) if self.scanner.is_between_records() => {
                self.tickets.count_as(Outcome::Superseded);
                self.delivery.start_flush_timeout();
                self.delivery.end_request(&closed);
                self.end(closed);
            }
            _ => self.fail(error, false),
        }
    }

    fn source_ended(&mut self) {
        if let Some(error) = self.tickets.nested_error() {
            self.delivery.end_request(&error);
        }
        self.tickets.count_as(Outcome::Finished);
        self.phase = Phase::Ended;
    }

    #[inline]
    fn wants_boundary(&self) -> bool {
        match self.phase {
            Phase::Open => self.notice.is_some(),
            Phase::Closing(_) => true,
            Phase::LeftToHandler(..) | Phase::Ended => false,
        }
    }

    #[cold]
    fn at_boundary(&mut self) {
        if let Phase::Closing(error) = &self.phase {
            self.end(error.clone());
        } else if let Some(notice) = self.notice.take() {
            let (ending, request) = (self.delivery.ending(), self.delivery.request());
            let record = self.scanner.announce(notice.time_left(), ending, request);
            self.ready.extend(record.map(Frame::data));
        }
    }

    fn end(&mut self, error: ShutdownInProgress) {
        let end = self.scanner.end(&error, self.delivery.ending(), self.delivery.request());
        self.ready.extend((!end.data.is_empty()).then(|| Frame::data(end.data)));
        self.ready.extend(end.trailers.map(Frame::trailers));
        self.phase = Phase::Ended;
        if end.is_broken {
            self.fail(error.into(), true);
        }
    }

    fn fail(&mut self, error: BoxError, awaits_chunks: bool) {
        self.failure = Some(Failure { error, has_yielded: false, awaits_chunks });
        self.phase = Phase::Ended;
    }

    fn poll_last(&mut self, cx: &mut Context<'_>) -> Polled {
        self.stages = None;
        if let Some(frame) = self.ready.pop_front() {
            return Poll::Ready(Some(Ok(frame)));
        }
        if let Some(failure) = &mut self.failure {
            if !mem::replace(&mut failure.has_yielded, true) {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            self.delivery.wake_body_with(cx);
            let delivery = &self.delivery;
            if failure.awaits_chunks && delivery.has_unwritten_chunks() && !delivery.is_overdue() {
                return Poll::Pending;
            }
        }
        Poll::Ready(self.failure.take().map(|failure| Err(failure.error)))
    }

    #[inline]
    pub(super) fn will_break(&self) -> bool {
        self.failure.is_some()
    }

    #[inline]
    pub(super) fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Ended) && self.ready.is_empty() && self.failure.is_none()
    }
}

/// Leaves the tickets to whatever of the response is still unwritten.
impl Drop for Streaming {
    fn drop(&mut self) {
        self.delivery.keep(self.tickets.take());
    }
}

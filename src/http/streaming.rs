//! Decides what goes on the wire for a response that is, or may turn out to be, a stream.

use std::collections::VecDeque;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use http_body::Frame;

use super::{grpc, sse};
use crate::manager::{Shutdown, ShutdownManager, Stages};
use crate::registry::{Outcome, Reason, Site};
use crate::schedule::plan::Stage;
use crate::scope::{BoxError, Kind, Notice, ShutdownInProgress, Ticket};
use crate::stream::Permit;

pub(super) enum Wire {
    Sse(sse::Scanner),
    Grpc(grpc::Scanner),
    /// Compressed events. Nothing can be put in, so they end in an error.
    Opaque,
}

/// What can close the response.
pub(super) enum Hold {
    /// Nothing: it is a gRPC response that may still be unary.
    Request(Permit, Site),
    Stream(Ticket),
    /// The end of the shutdown, for a health `Watch`, which must not delay it.
    Watch(Shutdown, ShutdownManager),
    Released,
}

pub(super) struct Streaming {
    wire: Wire,
    pub(super) hold: Hold,
    /// Set once closed, while the body is polled on to a boundary.
    closing: Option<ShutdownInProgress>,
    stages: Option<Stages>,
    /// A `draining` event that waits for a boundary.
    notice: Option<Notice>,
    /// A few frames at most, which go out before the body is polled again.
    pub(super) ready: VecDeque<Frame<Bytes>>,
    /// The error that ends the body, and whether hyper has had its turn to flush before it.
    failure: Option<(BoxError, bool)>,
}

/// What the body must do next.
#[derive(PartialEq)]
pub(super) enum Next {
    Continue,
    /// Drop the source, and then call [`Streaming::release`].
    End,
}

/// Exchanges a request's permit for the ticket of the stream that it turned out to be.
pub(super) fn promote(permit: Permit, site: Site) -> Result<Ticket, ShutdownInProgress> {
    if permit.is_closed()
        && let Some(error) = permit.closed().now_or_never()
    {
        return Err(error);
    }
    let admission = permit.child(Kind::Stream, site);
    permit.retire();
    admission
}

impl Streaming {
    pub(super) fn new(wire: Wire, hold: Hold, stages: Option<Stages>) -> Box<Self> {
        let (closing, notice, failure, ready) = Default::default();
        Box::new(Self { wire, hold, closing, stages, notice, ready, failure })
    }

    /// Looks for a close and for a notice, and sees to it that the task is woken for either.
    #[inline]
    pub(super) fn before_poll(&mut self, cx: &mut Context<'_>) -> Next {
        if self.closing.is_none() {
            self.closing = match &mut self.hold {
                Hold::Stream(ticket) => (ticket.is_closed() || ticket.poll_closed(cx).is_ready())
                    .then(|| ticket.error()),
                Hold::Watch(stopped, manager) => match stopped.poll_unpin(cx) {
                    Poll::Ready(report) if report.forced() => Some(Reason::Forced),
                    Poll::Ready(_) => Some(Reason::Closed),
                    Poll::Pending => None,
                }
                .map(|reason| manager.as_scope().error(reason)),
                Hold::Request(..) | Hold::Released => None,
            };
        }
        while let Some(stages) = &mut self.stages
            && let Poll::Ready(Some(notice)) = stages.poll_next_unpin(cx)
        {
            self.notice = Some(notice).filter(|notice| notice.stage() == Stage::Draining);
        }
        if self.has_something_to_say() && self.is_at_boundary() {
            self.speak()
        } else {
            Next::Continue
        }
    }

    /// Returns true if the response has just become a stream.
    pub(super) fn become_stream(&mut self) -> bool {
        let Hold::Request(..) = self.hold else { return false };
        if let Hold::Request(permit, site) = std::mem::replace(&mut self.hold, Hold::Released) {
            // A closed permit stays as the hold, since the source is not dropped yet.
            let kept = permit.is_closed().then(|| permit.clone());
            match promote(permit, site) {
                Ok(ticket) => self.hold = Hold::Stream(ticket),
                Err(error) => {
                    self.closing = Some(error);
                    self.hold = kept.map_or(Hold::Released, |permit| Hold::Request(permit, site));
                }
            }
        }
        true
    }

    /// Leaves in `chunk` what is to be sent now. Anything that follows it is in `ready`.
    #[inline]
    pub(super) fn on_data(&mut self, chunk: &mut Bytes) -> Next {
        let boundary = match &mut self.wire {
            Wire::Sse(scanner) => {
                scanner.drop_byte_order_mark(chunk);
                scanner.scan(chunk)
            }
            Wire::Grpc(scanner) => {
                let boundary = scanner.scan(chunk);
                if scanner.has_begun_second_message() && self.closing.is_none() {
                    self.become_stream();
                }
                boundary
            }
            Wire::Opaque => None,
        };
        let Some(boundary) = boundary.filter(|_| self.has_something_to_say()) else {
            return Next::Continue;
        };
        let rest = chunk.split_off(boundary);
        let next = self.speak();
        if next == Next::Continue && !rest.is_empty() {
            self.ready.push_back(Frame::data(rest));
        }
        next
    }

    /// If a stream tracked by hand was closed first, its error becomes the ending where it can.
    pub(super) fn on_error(&mut self, error: BoxError) {
        match ShutdownInProgress::find(&*error) {
            Some(closed) if self.is_at_boundary() => {
                self.end_with(closed);
                self.count_as(Outcome::Superseded);
            }
            _ => self.failure = Some((error, false)),
        }
    }

    pub(super) fn is_closing(&self) -> bool {
        self.closing.is_some()
    }

    pub(super) fn count_as(&mut self, outcome: Outcome) {
        if let Hold::Stream(ticket) = &mut self.hold {
            ticket.set_outcome(outcome);
        }
    }

    pub(super) fn release(&mut self) {
        (self.hold, self.stages) = (Hold::Released, None);
    }

    pub(super) fn has_ended(&self) -> bool {
        self.ready.is_empty() && self.failure.is_none()
    }

    /// What is left once the source is gone and `ready` is empty.
    pub(super) fn poll_failure(&mut self, cx: &mut Context<'_>) -> Poll<Option<BoxError>> {
        if let Some((_, flushed)) = &mut self.failure {
            ready!(yield_once(flushed, cx));
        }
        Poll::Ready(self.failure.take().map(|(error, _)| error))
    }

    pub(super) fn end_with(&mut self, error: ShutdownInProgress) {
        match &self.wire {
            Wire::Sse(scanner) if scanner.said_shutdown => {}
            Wire::Sse(_) => self.ready.push_back(Frame::data(sse::shutdown_event(&error))),
            Wire::Grpc(scanner) => {
                if matches!(self.hold, Hold::Watch(..)) && !scanner.said_not_serving {
                    self.ready.push_back(Frame::data(Bytes::from_static(grpc::NOT_SERVING)));
                }
                self.ready.push_back(Frame::trailers(grpc::trailers(&error)));
            }
            Wire::Opaque => self.failure = Some((error.into(), false)),
        }
    }

    fn has_something_to_say(&self) -> bool {
        self.closing.is_some() || self.notice.is_some()
    }

    fn is_at_boundary(&self) -> bool {
        match &self.wire {
            Wire::Sse(scanner) => scanner.is_between_events(),
            Wire::Grpc(scanner) => scanner.is_between_messages(),
            Wire::Opaque => true,
        }
    }

    #[cold]
    fn speak(&mut self) -> Next {
        if let Some(error) = self.closing.take() {
            self.end_with(error);
            return Next::End;
        }
        if let Some(notice) = self.notice.take() {
            self.ready.push_back(Frame::data(sse::draining_event(notice.time_left())));
        }
        Next::Continue
    }
}

/// Hyper discards what it has buffered when a body fails, and flushes it when a body is pending.
fn yield_once(yielded: &mut bool, cx: &mut Context<'_>) -> Poll<()> {
    if std::mem::replace(yielded, true) {
        return Poll::Ready(());
    }
    cx.waker().wake_by_ref();
    Poll::Pending
}

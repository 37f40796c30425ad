//! The tickets that a streamed response counts by, and the moment at which they close it.
//!
//! A response counts once. If its handler has tracked the stream too, in the layer's scope or one
//! below it, that stream's ticket stands in for the response's own for as long as it is open.

use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures_util::FutureExt;
use http::uri::PathAndQuery;

use super::admission::StreamingMethods;
use super::delivery::Delivery;
use crate::registry::{Outcome, Site};
use crate::scope::{Kind, Ticket};
use crate::stream::SharedTicket;
use crate::stream::nested::Nested;
use crate::{Reason, Shutdown, ShutdownInProgress};

pub(super) enum Own {
    /// The request's permit, which closes nothing: the response is not known to be a stream yet.
    /// For a call, it comes with where to record that its method streams.
    Request(Arc<SharedTicket>, Option<(Arc<StreamingMethods>, PathAndQuery)>),
    Stream(Ticket),
    /// A stream inside the body stands in for it.
    Delegated,
    /// It does not count, and is closed when the shutdown ends.
    UntilStopped(Shutdown),
    None,
}

pub(super) struct Tickets {
    own: Own,
    /// The tracked streams inside the body.
    pub(super) nested: Vec<Nested>,
    /// How many of those have been looked at.
    known: usize,
    site: Site,
    /// Whether another ticket has counted this response.
    is_counted_elsewhere: bool,
    handler_chose_ending: bool,
    last_nested_error: Option<ShutdownInProgress>,
}

impl Tickets {
    pub(super) fn new(own: Own, site: Site, handler_chose_ending: bool) -> Self {
        let (nested, known, is_counted_elsewhere, last_nested_error) = Default::default();
        Self {
            own,
            nested,
            known,
            site,
            is_counted_elsewhere,
            handler_chose_ending,
            last_nested_error,
        }
    }

    /// Moves the tickets out, leaving none.
    pub(super) fn take(&mut self) -> Self {
        mem::replace(self, Self::new(Own::None, self.site, false))
    }

    #[inline]
    pub(super) fn is_undecided(&self) -> bool {
        matches!(self.own, Own::Request(..))
    }

    /// Exchanges the request's permit for a stream's ticket, unless the permit has been closed.
    pub(super) fn become_stream(&mut self, delivery: &Arc<Delivery>) -> Option<ShutdownInProgress> {
        if let Own::Request(permit, method) = &mut self.own {
            if let Some((methods, path)) = method.take() {
                methods.insert(path.path());
            }
            // A closed permit stays, since the source is not dropped yet.
            if permit.is_closed() {
                return Some(permit.error());
            }
            let own = match permit.child(Kind::Stream, self.site) {
                Ok(ticket) => Own::Stream(ticket),
                Err(error) => return Some(error),
            };
            if let Own::Request(permit, _) = mem::replace(&mut self.own, own) {
                permit.retire();
            }
        }
        let Own::Stream(ticket) = &self.own else { return None };
        ticket.park(delivery.clone().into()).is_ready().then(|| ticket.error())
    }

    #[inline]
    pub(super) fn is_until_stopped(&self) -> bool {
        matches!(self.own, Own::UntilStopped(_))
    }

    pub(super) fn poll_stopped(
        &mut self,
        delivery: &Delivery,
        cx: &mut Context<'_>,
    ) -> Option<ShutdownInProgress> {
        let Own::UntilStopped(stopped) = &mut self.own else { return None };
        let Poll::Ready(report) = stopped.poll_unpin(cx) else { return None };
        Some(delivery.scope.error(if report.forced() { Reason::Forced } else { Reason::Closed }))
    }

    /// Whether a stream inside the body has appeared or gone since the last look.
    #[inline]
    pub(super) fn nested_changed(&self) -> bool {
        self.nested.len() != self.known || self.nested.iter().any(Nested::is_gone)
    }

    /// Follows the streams inside the body, and returns the error if the response is closed.
    pub(super) fn look(&mut self, delivery: &Arc<Delivery>) -> Option<ShutdownInProgress> {
        if !self.nested.is_empty() {
            // One of them may have been closed alone, which need not end the response.
            delivery.stop_flush_timeout();
            if let Some(error) = self.follow_nested(delivery) {
                return Some(error);
            }
        }
        match &self.own {
            Own::Stream(ticket) if ticket.is_closed() => Some(ticket.error()),
            _ => {
                self.nested.retain(|nested| !nested.is_gone());
                self.known = self.nested.len();
                None
            }
        }
    }

    fn follow_nested(&mut self, delivery: &Arc<Delivery>) -> Option<ShutdownInProgress> {
        let (scope, waker) = (&delivery.scope, Waker::from(delivery.clone()));
        self.nested[self.known..].iter_mut().for_each(|nested| nested.wake_at_close(&waker));
        // That was a guess about a stream that had not been seen yet.
        self.handler_chose_ending &= !self.nested.iter().any(|nested| nested.has_own_ending);
        if self.is_undecided()
            && let Some(error) = self.become_stream(delivery)
        {
            return Some(error);
        }

        let closed = self.nested.iter().map(|it| &it.ticket).find(|ticket| ticket.is_closed());
        let has_stand_in = self.nested.iter().any(|nested| {
            !nested.is_gone()
                && !nested.ticket.is_closed()
                && nested.ticket.scope().is_within(scope)
        });
        self.is_counted_elsewhere |= has_stand_in || closed.is_some();
        self.last_nested_error = closed.map(|closed| closed.error());
        let mut error = None;
        match (&mut self.own, closed) {
            (Own::Stream(ticket), _) if has_stand_in && !ticket.is_closed() => {
                ticket.set_outcome(Outcome::Superseded);
                self.own = Own::Delegated;
            }
            (Own::Delegated, _) if has_stand_in => {}
            (Own::Delegated, Some(closed)) if closed.scope() == scope => {
                error = Some(closed.error())
            }
            // The body may go on without it, so the response needs a ticket of its own again.
            (Own::Delegated, _) => {
                let ticket = scope.admit_late(Kind::Stream, self.site);
                if ticket.park(waker).is_ready() {
                    error = Some(closed.map_or_else(|| ticket.error(), |closed| closed.error()));
                }
                self.own = Own::Stream(ticket);
            }
            _ => {}
        }
        self.count_as(Outcome::Dropped);
        error
    }

    /// Whether the body should be left to end itself, now that the response is closed: its handler
    /// has chosen an ending, or the stream inside it has just finished and a last record may follow.
    pub(super) fn is_left_to_handler(&self) -> bool {
        let will_end = |it: &Nested| it.has_own_ending || (it.is_gone() && !it.ticket.is_closed());
        self.handler_chose_ending || self.nested.iter().any(will_end)
    }

    /// The error of a stream inside the body that has been closed.
    pub(super) fn nested_error(&self) -> Option<ShutdownInProgress> {
        self.last_nested_error.clone()
    }

    /// Closes the streams inside a response that is closed.
    pub(super) fn close_nested(&mut self, reason: Reason) {
        let open = self.nested.iter().filter(|nested| !nested.is_gone());
        open.for_each(|nested| nested.ticket.close(reason));
        self.known = self.nested.len();
    }

    /// A closed ticket counts as closed whatever it is told here.
    pub(super) fn count_as(&mut self, outcome: Outcome) {
        if let Own::Stream(ticket) = &mut self.own {
            ticket.set_outcome(if self.is_counted_elsewhere {
                Outcome::Superseded
            } else {
                outcome
            });
        }
    }
}

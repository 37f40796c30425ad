//! A future that counts as the stream it will produce.

use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project::pin_project;

use crate::scope::{ShutdownInProgress, Ticket};

/// Yields the source with its ticket. It is abandoned if the ticket is closed first.
#[pin_project]
pub(crate) struct Opening<F> {
    // In this order, so that the future is gone before it stops counting.
    #[pin]
    future: Option<F>,
    admission: Option<Result<Ticket, ShutdownInProgress>>,
}

impl<F> Opening<F> {
    /// Calls `open` only if admitted.
    pub(crate) fn new(
        admission: Result<Ticket, ShutdownInProgress>,
        open: impl FnOnce() -> F,
    ) -> Self {
        Self { future: admission.is_ok().then(open), admission: Some(admission) }
    }
}

impl<F, S, E> Future for Opening<F>
where
    F: Future<Output = Result<S, E>>,
    E: From<ShutdownInProgress>,
{
    type Output = Result<(S, Ticket), E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let mut opened = Poll::Pending;
        if let (Some(future), Some(Ok(ticket))) =
            (this.future.as_mut().as_pin_mut(), &mut *this.admission)
            && !ticket.is_closed()
        {
            opened = future.poll(cx);
            if opened.is_pending() && ticket.poll_closed(cx).is_pending() {
                return Poll::Pending;
            }
        }
        this.future.set(None);
        let ticket = this.admission.take().expect("a future is not polled after it is ready")?;
        Poll::Ready(match opened {
            Poll::Ready(source) => source.map(|source| (source, ticket)),
            Poll::Pending => Err(ticket.error().into()),
        })
    }
}

//! A future that counts as the stream it will produce.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project::pin_project;

use super::registration::{Registration, note_refusal};
use crate::registry::poll_budget;
use crate::scope::ShutdownInProgress;

/// Yields the source with its registration. It is abandoned if the registration is closed first.
#[pin_project]
pub(crate) struct Opening<F> {
    // The fields are in this order so that the future is gone before it stops counting.
    #[pin]
    future: Option<F>,
    admission: Option<Result<Registration, ShutdownInProgress>>,
}

impl<F> Opening<F> {
    /// Calls `open` only if admitted.
    pub(crate) fn new(
        admission: Result<Registration, ShutdownInProgress>,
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
    type Output = Result<(S, Registration), E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let mut opened = Poll::Pending;
        if let Some(Err(_)) = this.admission {
            ready!(poll_budget(cx));
        }
        if let (Some(future), Some(Ok(registration))) =
            (this.future.as_mut().as_pin_mut(), &mut *this.admission)
            && !registration.is_closed()
        {
            opened = future.poll(cx);
            if opened.is_pending() && registration.poll_closed(cx).is_pending() {
                return Poll::Pending;
            }
        }
        this.future.set(None);
        let registration = this.admission.take().expect("a future is not polled after it is ready");
        let registration = registration.map_err(note_refusal)?;
        Poll::Ready(match opened {
            Poll::Ready(source) => source.map(|source| (source, registration)),
            Poll::Pending => Err(note_refusal(registration.error()).into()),
        })
    }
}

//! A request's body as its handler reads it.

use std::pin::Pin;
use std::task::{Context, Poll};

use http_body::{Body, Frame, SizeHint};
use pin_project::pin_project;

use crate::http::layer::Record;
use crate::registry::poll_budget;
use crate::scope::{BoxError, ShutdownInProgress};

/// It keeps its request counted, so a drain waits for a task that has been handed the request.
///
/// The body of a call also fails once the call's stream has been ended. Otherwise a task that reads
/// it would carry on, or would take the cut for the client's own end.
#[pin_project]
pub(crate) struct RequestBody<B> {
    #[pin]
    body: B,
    record: Record,
}

impl<B> RequestBody<B> {
    pub(crate) fn new(body: B, record: &Record) -> Self {
        Self { body, record: record.clone() }
    }
}

impl<B: Body<Error: Into<BoxError>>> Body for RequestBody<B> {
    type Data = B::Data;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, BoxError>>> {
        let this = self.project();
        let polled = this.body.poll_frame(cx).map_err(Into::into);
        if !this.record.client().is_call() {
            return polled;
        }
        if polled.is_pending() {
            this.record.register_reader(cx);
        }
        // This is read last, because the reset that follows a close looks like a clean end.
        let Some(error) = this.record.ended_with() else { return polled };
        poll_budget(cx).map(|()| Some(Err(for_a_call(error))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// tonic passes a `Status` on as it is, and would turn any other error into UNKNOWN.
fn for_a_call(error: ShutdownInProgress) -> BoxError {
    #[cfg(feature = "tonic")]
    let error = tonic::Status::from(error);
    error.into()
}

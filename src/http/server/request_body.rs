//! A request's body as its handler reads it.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use futures_util::task::AtomicWaker;
use http_body::{Body, Frame, SizeHint};
use pin_project::pin_project;

use crate::http::format;
use crate::{BoxError, ShutdownInProgress};

/// Tells a call's request body that the call has been closed.
#[derive(Default)]
pub(super) struct RequestEnd {
    error: OnceLock<ShutdownInProgress>,
    reader: AtomicWaker,
}

impl RequestEnd {
    pub(super) fn end(&self, error: &ShutdownInProgress) {
        self.error.get_or_init(|| error.clone());
        self.reader.wake();
    }
}

/// A call's body fails once the call is closed, so that a task that reads it neither carries on nor
/// takes the cut for the client's own end.
#[pin_project]
pub(crate) struct RequestBody<B> {
    #[pin]
    pub(crate) body: B,
    pub(super) end: Option<Arc<RequestEnd>>,
    #[cfg(feature = "hyper")]
    pub(super) upload: Option<super::hyper::Upload>,
}

impl<B> RequestBody<B> {
    #[inline]
    pub(super) fn new(body: B, end: Option<Arc<RequestEnd>>) -> Self {
        Self {
            body,
            end,
            #[cfg(feature = "hyper")]
            upload: None,
        }
    }
}

impl<B: Body<Error: Into<BoxError>>> Body for RequestBody<B> {
    type Data = B::Data;
    type Error = BoxError;

    #[inline]
    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, BoxError>>> {
        let mut this = self.project();
        let polled = this.body.as_mut().poll_frame(cx);
        #[cfg(feature = "hyper")]
        if let Some(upload) = this.upload {
            if matches!(polled, Poll::Ready(None)) || this.body.is_end_stream() {
                *this.upload = None;
            } else {
                upload.begin();
            }
        }
        let Some(end) = this.end else { return polled.map_err(Into::into) };
        if polled.is_pending() {
            end.reader.register(cx.waker());
        }
        // Read last, because the reset that follows a close looks like a clean end.
        match end.error.get() {
            Some(error) => Poll::Ready(Some(Err(format::grpc::request_error(error.clone())))),
            None => polled.map_err(Into::into),
        }
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

//! The response body.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use pin_project::pin_project;

use super::streaming::{Hold, Next, Streaming};
use crate::registry::Outcome;
use crate::scope::BoxError;
use crate::stream::Permit;

/// A chunk this long may wait in hyper for a slow client well after its body is gone.
const LONG_CHUNK: usize = 16 * 1024;

/// The body of a response that has passed a [`ShutdownLayer`](super::ShutdownLayer).
#[pin_project]
pub struct ShutdownBody<B> {
    // In this order, so that the source is gone before it stops counting.
    #[pin]
    source: Option<B>,
    mode: Mode,
}

enum Mode {
    /// The source's frames, untouched.
    Ordinary {
        permit: Option<Permit>,
        is_outermost: bool,
    },
    Streaming(Box<Streaming>),
}

type Polled = Poll<Option<Result<Frame<Bytes>, BoxError>>>;

impl<B> ShutdownBody<B> {
    pub(super) fn untracked(source: Option<B>) -> Self {
        Self { source, mode: Mode::Ordinary { permit: None, is_outermost: false } }
    }

    pub(super) fn ordinary(source: B, permit: Permit, is_outermost: bool) -> Self {
        Self { source: Some(source), mode: Mode::Ordinary { permit: Some(permit), is_outermost } }
    }

    pub(super) fn streaming(source: Option<B>, streaming: Box<Streaming>) -> Self {
        Self { source, mode: Mode::Streaming(streaming) }
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> Body for ShutdownBody<B> {
    type Data = Bytes;
    type Error = BoxError;

    #[inline]
    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let this = self.project();
        match this.mode {
            Mode::Streaming(streaming) => poll_streaming(this.source, streaming, cx),
            Mode::Ordinary { permit, is_outermost } => {
                let Some(source) = this.source.as_pin_mut() else { return Poll::Ready(None) };
                let mut polled = source.poll_frame(cx).map_err(Into::into);
                // An inner layer's chunks may end up in a cache, which would keep the permit.
                if let (Poll::Ready(Some(Ok(frame))), Some(permit), true) =
                    (&mut polled, permit, is_outermost)
                    && let Some(chunk) = frame.data_mut()
                {
                    keep_in_flight(chunk, permit);
                }
                polled
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.mode {
            Mode::Ordinary { .. } => self.source.as_ref().is_none_or(B::is_end_stream),
            Mode::Streaming(streaming) => self.source.is_none() && streaming.has_ended(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.mode {
            Mode::Ordinary { .. } => {
                self.source.as_ref().map_or(SizeHint::with_exact(0), B::size_hint)
            }
            // An exact hint would become a Content-Length that an ending breaks.
            Mode::Streaming(_) => SizeHint::default(),
        }
    }
}

#[inline]
fn poll_streaming<B: Body<Data = Bytes, Error: Into<BoxError>>>(
    mut source: Pin<&mut Option<B>>,
    streaming: &mut Streaming,
    cx: &mut Context<'_>,
) -> Polled {
    loop {
        if source.is_some() && streaming.ready.is_empty() && streaming.before_poll(cx) == Next::End
        {
            source.set(None);
            streaming.release();
        }
        if let Some(frame) = streaming.ready.pop_front() {
            return Poll::Ready(Some(Ok(frame)));
        }
        let Some(body) = source.as_mut().as_pin_mut() else {
            return Poll::Ready(ready!(streaming.poll_failure(cx)).map(Err));
        };

        let mut polled = body.poll_frame(cx).map_err(Into::into);
        match &mut polled {
            Poll::Pending if !streaming.is_closing() && streaming.become_stream() => continue,
            Poll::Pending => return polled,
            Poll::Ready(Some(Ok(frame))) => {
                if let Some(chunk) = frame.data_mut() {
                    let next = streaming.on_data(chunk);
                    if let Hold::Request(permit, _) = &streaming.hold {
                        keep_in_flight(chunk, permit);
                    }
                    if next == Next::Continue {
                        return polled;
                    }
                }
            }
            Poll::Ready(None | Some(Err(_))) => {}
        }

        // A closed ticket counts as closed whatever it is told here.
        streaming.count_as(Outcome::Finished);
        match polled {
            Poll::Ready(Some(Ok(last))) => streaming.ready.push_front(last),
            Poll::Ready(Some(Err(error))) => streaming.on_error(error),
            _ => {}
        }
        source.set(None);
        streaming.release();
    }
}

/// Keeps a request in flight until hyper has written this chunk, so that draining waits for it.
#[inline]
fn keep_in_flight(chunk: &mut Bytes, permit: &Permit) {
    struct Owner(Bytes, #[expect(dead_code, reason = "held for its drop")] Permit);

    impl AsRef<[u8]> for Owner {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }

    if chunk.len() >= LONG_CHUNK {
        *chunk = Bytes::from_owner(Owner(std::mem::take(chunk), permit.clone()));
    }
}

impl<B> fmt::Debug for ShutdownBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ShutdownBody").finish_non_exhaustive()
    }
}

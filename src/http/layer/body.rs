//! The response body.

use std::collections::VecDeque;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use pin_project::pin_project;

use super::delivery::InFlight;
use super::streaming::Streaming;
use crate::{BoxError, ShutdownInProgress};

/// On HTTP/1, a shorter chunk soon reaches the socket, and is not worth an allocation.
const LONG_CHUNK: u16 = 16 * 1024;

/// The body of a response that has passed a [`ShutdownLayer`](super::ShutdownLayer).
#[pin_project]
pub struct ShutdownBody<B> {
    // In this order, so that the source is gone before it stops counting.
    #[pin]
    source: Option<B>,
    mode: Mode,
    in_flight: Option<InFlight>,
    /// Chunks of this length or more keep the response in flight until they are written.
    guards_from: Option<u16>,
    is_refusal: bool,
}

enum Mode {
    /// The source's frames, untouched.
    Ordinary,
    /// There is no source.
    Buffered(Box<Frames>),
    Streaming(Box<Streaming>),
}

struct Frames(VecDeque<Frame<Bytes>>);

pub(crate) type Polled = Poll<Option<Result<Frame<Bytes>, BoxError>>>;

impl<B> ShutdownBody<B> {
    #[inline]
    fn of(source: Option<B>, mode: Mode, in_flight: Option<InFlight>) -> Self {
        Self { source, mode, in_flight, guards_from: None, is_refusal: false }
    }

    #[inline]
    pub(super) fn new(source: B, in_flight: impl Into<Option<InFlight>>) -> Self {
        Self::of(Some(source), Mode::Ordinary, in_flight.into())
    }

    pub(super) fn buffered(frames: VecDeque<Frame<Bytes>>, in_flight: Option<InFlight>) -> Self {
        Self::of(None, Mode::Buffered(Box::new(Frames(frames))), in_flight)
    }

    pub(super) fn streaming(
        source: Option<B>,
        mut streaming: Box<Streaming>,
        refusal: Option<ShutdownInProgress>,
    ) -> Self {
        let in_flight = InFlight::stream(&streaming.delivery);
        streaming.begin(refusal);
        Self::of(source, Mode::Streaming(streaming), Some(in_flight))
    }

    pub(super) fn refusal_if(self, is_refusal: bool) -> Self {
        Self { is_refusal, ..self }
    }

    /// Only for the outermost layer: an inner one's chunks may end up in a cache. On HTTP/2 a chunk
    /// of any length may wait for the client's window.
    #[inline]
    pub(super) fn guard_chunks(&mut self, is_http1: bool) {
        self.guards_from = Some(if is_http1 { LONG_CHUNK } else { 1 });
    }

    #[inline]
    pub(crate) fn is_refusal(&self) -> bool {
        self.is_refusal
    }

    pub(crate) fn in_flight(&self) -> Option<&InFlight> {
        self.in_flight.as_ref()
    }

    /// For a connection that knows for itself when the last byte is written.
    #[cfg(feature = "hyper")]
    #[inline]
    pub(crate) fn take_over_in_flight(&mut self) -> Option<InFlight> {
        self.guards_from = None;
        match &self.in_flight {
            Some(InFlight::Stream(holder)) => Some(InFlight::stream(&holder.delivery)),
            _ => self.in_flight.take(),
        }
    }
}

impl<B: Body> ShutdownBody<B> {
    #[inline]
    fn length(&self) -> SizeHint {
        match &self.mode {
            Mode::Ordinary => self.source.as_ref().map_or(SizeHint::with_exact(0), B::size_hint),
            Mode::Buffered(frames) => {
                let lengths = frames.0.iter().map(|frame| Some(frame.data_ref()?.len() as u64));
                lengths.sum::<Option<u64>>().map_or_else(SizeHint::default, SizeHint::with_exact)
            }
            // An exact hint would become a Content-Length that an ending breaks.
            Mode::Streaming(_) => SizeHint::default(),
        }
    }

    pub(crate) fn has_length(&self) -> bool {
        self.length().exact().is_some()
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> Body for ShutdownBody<B> {
    type Data = Bytes;
    type Error = BoxError;

    #[inline]
    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let mut this = self.project();
        let mut polled = match this.mode {
            Mode::Ordinary => match this.source.as_mut().as_pin_mut() {
                Some(source) => source.poll_frame(cx).map_err(Into::into),
                None => Poll::Ready(None),
            },
            Mode::Buffered(frames) => Poll::Ready(frames.0.pop_front().map(Ok)),
            Mode::Streaming(stream) => stream.poll(this.source.as_mut(), cx),
        };
        if let (Some(shortest), Some(in_flight)) = (*this.guards_from, &*this.in_flight)
            && let Poll::Ready(Some(Ok(frame))) = &mut polled
            && let Some(chunk) = frame.data_mut()
            // Chunks are written in order, so the last before a break vouches for all the rest.
            && (chunk.len() >= usize::from(shortest) || matches!(this.mode, Mode::Streaming(it) if it.will_break()))
        {
            in_flight.until_written(chunk);
        }

        let has_ended = match (&*this.mode, &polled) {
            (Mode::Streaming(stream), _) => stream.has_ended(),
            (_, Poll::Ready(None | Some(Err(_)))) => true,
            _ => false,
        };
        // A stream stops counting at its end, and any other response when it is dropped.
        if has_ended && matches!(this.in_flight, Some(InFlight::Stream(_))) {
            if let Mode::Streaming(_) = this.mode {
                *this.mode = Mode::Ordinary;
            }
            *this.in_flight = None;
        }
        polled
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        match &self.mode {
            Mode::Ordinary => self.source.as_ref().is_none_or(B::is_end_stream),
            Mode::Buffered(frames) => frames.0.is_empty(),
            Mode::Streaming(_) => false,
        }
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        self.length()
    }
}

impl<B> fmt::Debug for ShutdownBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ShutdownBody").finish_non_exhaustive()
    }
}

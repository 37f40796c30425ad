//! Tells a call's single reply from a stream, before anything has been set up for a stream.
//!
//! Most calls are unary, and nothing in a head says so. But a reply is ready at once, as one message
//! and its trailers. So those two frames are read ahead, and given out again when hyper asks.

use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use pin_project::pin_project;

use crate::BoxError;
use crate::http::format::Format;
use crate::http::layer::Polled;
use crate::stream::nested::{self, Nested};

/// A handler's response body.
#[pin_project(project = Projected)]
pub(super) enum HandlerBody<B> {
    Unread(#[pin] B),
    ReadAhead(Pin<Box<ReadAhead<B>>>),
}

#[pin_project]
pub(super) struct ReadAhead<B> {
    /// A first frame that was one whole message.
    message: Option<Bytes>,
    /// What the last poll gave. `Pending` once it has been passed on.
    next: Polled,
    /// The tracked streams that the last poll found.
    nested: Vec<Nested>,
    /// Dropped at once after a reply.
    #[pin]
    rest: Option<B>,
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> HandlerBody<B> {
    /// Also returns whether the body is a single reply.
    pub(super) fn read_ahead(body: B, format: &dyn Format, cx: &mut Context<'_>) -> (Self, bool) {
        let (message, next, nested) = (None, Poll::Pending, Vec::new());
        let mut ahead = Box::pin(ReadAhead { message, next, nested, rest: Some(body) });
        let is_reply = ahead.as_mut().read(format, cx);
        (Self::ReadAhead(ahead), is_reply)
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> ReadAhead<B> {
    fn read(self: Pin<&mut Self>, format: &dyn Format, cx: &mut Context<'_>) -> bool {
        let mut this = self.project();
        while let Some(rest) = this.rest.as_mut().as_pin_mut() {
            *this.next = nested::find(this.nested, || rest.poll_frame(cx)).map_err(Into::into);
            let (Poll::Ready(Some(Ok(frame))), []) = (&mut *this.next, &this.nested[..]) else {
                return false;
            };
            match (frame.data_mut(), &this.message) {
                (Some(chunk), None) if format.is_one_reply(chunk) => {
                    *this.message = Some(mem::take(chunk));
                }
                (None, Some(_)) => this.rest.set(None),
                _ => return false,
            }
        }
        true
    }

    #[inline]
    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let this = self.project();
        if let Some(message) = this.message.take() {
            return Poll::Ready(Some(Ok(Frame::data(message))));
        }
        if !this.nested.is_empty() {
            nested::pass_on(mem::take(this.nested));
        }
        if this.next.is_ready() {
            return mem::replace(this.next, Poll::Pending);
        }
        let rest = this.rest.as_pin_mut();
        rest.map_or(Poll::Ready(None), |rest| rest.poll_frame(cx).map_err(Into::into))
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> Body for HandlerBody<B> {
    type Data = Bytes;
    type Error = BoxError;

    #[inline]
    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        match self.project() {
            Projected::Unread(body) => body.poll_frame(cx).map_err(Into::into),
            Projected::ReadAhead(ahead) => ahead.as_mut().poll_frame(cx),
        }
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        matches!(self, Self::Unread(body) if body.is_end_stream())
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Unread(body) => body.size_hint(),
            Self::ReadAhead(_) => SizeHint::default(),
        }
    }
}

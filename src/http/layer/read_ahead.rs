//! Reads the body of a response that was closed before its head was sent.
//!
//! A finished answer still goes out, and a stream that would go on is refused in place of its head.
//! Only the body can tell which of the two it is. It ends a closed stream as soon as it knows it for
//! one, and that bounds what is read here.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::response::Parts;
use http_body::{Body, Frame};

use super::body::ShutdownBody;
use super::record::Record;
use super::tail::Tail;
use crate::scope::{BoxError, ShutdownInProgress};

pub(super) struct ReadAhead<B> {
    head: Parts,
    error: ShutdownInProgress,
    body: Pin<Box<ShutdownBody<B>>>,
    frames: Vec<Frame<Bytes>>,
}

impl<B> ReadAhead<B> {
    pub(super) fn new(head: Parts, body: ShutdownBody<B>, error: ShutdownInProgress) -> Box<Self> {
        Box::new(Self { head, error, body: Box::pin(body), frames: Vec::new() })
    }

    /// Drops the body, and gives the head and the error with which it was closed.
    pub(super) fn into_head(self) -> (Parts, ShutdownInProgress) {
        (self.head, self.error)
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> ReadAhead<B> {
    /// Gives the whole body, or `None` if it is a stream.
    pub(super) fn poll(&mut self, record: &Record, cx: &mut Context<'_>) -> Poll<Option<Tail>> {
        loop {
            let polled = self.body.as_mut().poll_frame(cx);
            if record.ended_with().is_some() {
                return Poll::Ready(None);
            }
            match ready!(polled) {
                Some(Ok(frame)) => self.frames.push(frame),
                Some(Err(_)) => return Poll::Ready(None),
                None => return Poll::Ready(Some(Tail::of(self.frames.drain(..)))),
            }
        }
    }
}

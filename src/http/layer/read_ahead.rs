//! Reads the body of a response that was closed before its head was sent.
//!
//! A finished answer still goes out, and a stream that would go on is refused in place of its head.
//! Only the body can show which of the two it is. It ends a closed stream as soon as it knows it for
//! one, and that bounds what is read here.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::Response;
use http_body::{Body, Frame};

use super::body::ShutdownBody;
use super::response::{Exchange, Tracked};
use super::tail::Tail;
use crate::scope::{BoxError, ShutdownInProgress};

pub(super) struct ReadAhead<B> {
    response: Response<Pin<Box<ShutdownBody<B>>>>,
    error: ShutdownInProgress,
    frames: Vec<Frame<Bytes>>,
    has_ended: bool,
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> ReadAhead<B> {
    pub(super) fn new(response: Tracked<B>, error: ShutdownInProgress) -> Box<Self> {
        Box::new(Self {
            response: response.map(Box::pin),
            error,
            frames: Vec::new(),
            has_ended: false,
        })
    }

    /// It is ready once the body has ended or failed, or has turned out to be a stream.
    pub(super) fn poll(&mut self, exchange: &Exchange, cx: &mut Context<'_>) -> Poll<()> {
        loop {
            let polled = self.response.body_mut().as_mut().poll_frame(cx);
            if exchange.record.ended_with().is_some() {
                return Poll::Ready(());
            }
            match ready!(polled) {
                Some(Ok(frame)) => self.frames.push(frame),
                end => {
                    self.has_ended = end.is_none();
                    return Poll::Ready(());
                }
            }
        }
    }

    /// The whole response, or its refusal.
    pub(super) fn finish(self, exchange: &Exchange) -> Tracked<B> {
        // A body that has met a cut and then ended is only the handler's ending, and no answer. A refusal
        // sends its client elsewhere. A call keeps that ending, because it may carry a status.
        let record = &exchange.record;
        let was_cut = record.work.with_cuts(|cuts| cuts.by_owner.is_some());
        if self.has_ended && (!was_cut || record.client.is_call()) {
            self.response.map(|_| ShutdownBody::of_tail(record, Tail::of(self.frames)))
        } else {
            exchange.refuse(&self.error, &self.response.into_parts().0.headers)
        }
    }
}

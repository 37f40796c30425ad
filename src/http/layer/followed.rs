//! A handler's body that is a stream, or may be one, together with what follows it.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::Body;

use super::readiness::MOST_YIELDS;
use super::record::Record;
use super::streaming::{Next, Streaming};
use crate::scope::{BoxError, ShutdownInProgress};

pub(super) struct Followed<B> {
    // The fields are in this order so that the source is gone before the request stops counting.
    /// It has a box of its own, so that it can be polled before the response is given to the server.
    source: Pin<Box<B>>,
    /// What a peek has found, until it is sent.
    first: Option<Next>,
    streaming: Streaming,
}

/// What a closed stream has for its client before its head is sent.
pub(super) enum Peeked {
    Something,
    /// It has ended by itself, with no data and no status.
    End,
    /// It has nothing ready.
    Cut(ShutdownInProgress),
}

impl<B> Followed<B> {
    pub(super) fn new(source: B, streaming: Streaming) -> Box<Self> {
        Box::new(Self { source: Box::pin(source), first: None, streaming })
    }

    pub(super) fn streaming(&self) -> &Streaming {
        &self.streaming
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> Followed<B> {
    pub(super) fn poll(&mut self, record: &Record, cx: &mut Context<'_>) -> Poll<Next> {
        match self.first.take() {
            Some(first) => Poll::Ready(first),
            None => record.enter(|| self.streaming.poll(self.source.as_mut(), cx)),
        }
    }

    /// Waits for the first frame, and keeps it for the next poll. That does not take long, because a
    /// closed stream is cut as soon as it waits.
    pub(super) fn poll_peek(&mut self, record: &Record, cx: &mut Context<'_>) -> Poll<Peeked> {
        // Nothing has been sent that a yield could flush, so a source that yields is polled again at once.
        for _ in 0..=MOST_YIELDS {
            if let Poll::Ready(first) = self.poll(record, cx) {
                return Poll::Ready(match self.first.insert(first) {
                    Next::Cut(before, error) if before.is_empty() => Peeked::Cut(error.clone()),
                    Next::Last(tail) if tail.is_empty() => Peeked::End,
                    _ => Peeked::Something,
                });
            }
        }
        Poll::Pending
    }
}

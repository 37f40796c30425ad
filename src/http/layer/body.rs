//! The body of every response that has passed the layer.

use std::fmt;
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, SizeHint};
use pin_project::pin_project;

use super::followed::Followed;
use super::record::{Record, Unwritten};
use super::streaming::Next;
use super::tail::{Polled, Tail};
use super::undeclared::Undeclared;
use crate::scope::BoxError;
use crate::stream::RevocableCell;

/// On HTTP/1 a shorter chunk soon reaches the socket, so following it is not worth an allocation.
const LONG_CHUNK: usize = 16 * 1024;

/// The body of a response that has passed a [`ShutdownLayer`](super::ShutdownLayer).
#[pin_project]
pub struct ShutdownBody<B> {
    // The fields are in this order so that the source is gone before the request stops counting.
    #[pin]
    content: Content<B>,
    /// It is dropped at the end of the body.
    sending: Option<Sending>,
}

/// Where the frames come from.
#[pin_project(project = Projected)]
pub(super) enum Content<B> {
    /// The handler's body, which a close does not affect.
    Source(#[pin] B),
    Stream(Box<Followed<B>>),
    Tail(Box<Tail>),
    /// A stream that shares its connection with others. If its client stalls, the stream is dropped
    /// where it lies, and the others carry on.
    #[cfg_attr(not(any(feature = "hyper", feature = "tonic")), expect(dead_code))]
    Revocable(Arc<RevocableCell<Pin<Box<ShutdownBody<B>>>>>),
    Ended,
}

struct Sending {
    record: Record,
    receiver: Receiver,
}

/// Who takes the frames.
pub(super) enum Receiver {
    /// They go on to another layer, and may end up in a cache.
    Layer,
    Server {
        /// How many bytes are still to come, if that is known. A server drops a body once it has them.
        left: Option<u64>,
        undeclared: Option<Box<Undeclared>>,
    },
}

impl<B> ShutdownBody<B> {
    pub(super) fn new(content: Content<B>, record: Record, receiver: Receiver) -> Self {
        Self { content, sending: Some(Sending { record, receiver }) }
    }

    #[cfg(feature = "hyper")]
    pub(crate) fn record(&self) -> Option<&Record> {
        self.sending.as_ref().map(|sending| &sending.record)
    }

    /// Whether the server will know from the head how long the body is.
    #[cfg(any(feature = "hyper", feature = "tonic"))]
    pub(crate) fn has_length(&self) -> bool {
        matches!(
            self.sending,
            Some(Sending { receiver: Receiver::Server { left: Some(_), .. }, .. })
        )
    }
}

#[cfg(any(feature = "hyper", feature = "tonic"))]
impl<B: Send + 'static> ShutdownBody<B> {
    /// Lets the flush timeout drop a stream whose connection cannot be cut for it alone. The layer
    /// cannot do this by itself, because it also takes bodies that must stay on their thread.
    pub(crate) fn make_revocable(&mut self) {
        let record = self.sending.as_ref().map(|sending| &sending.record);
        // A refusal has a length, and must keep it. For a call, that is what makes it trailers-only.
        let is_stream = |record: &&Record| !self.has_length() && !record.is_replying();
        let Some(record) = record.filter(is_stream).cloned() else { return };
        let body = mem::replace(self, Self { content: Content::Ended, sending: None });
        let cell = Arc::new(RevocableCell::new(Some(Box::pin(body))));
        record.set_revoker(cell.revoker(|_| {}));
        self.content = Content::Revocable(cell);
    }
}

impl<B: Body> Content<B> {
    pub(super) fn size_hint(&self) -> SizeHint {
        match self {
            Self::Source(source) => source.size_hint(),
            Self::Tail(tail) => tail.size_hint(),
            // hyper would turn an exact hint into a Content-Length, which an ending would break.
            Self::Stream(_) | Self::Revocable(_) => SizeHint::default(),
            Self::Ended => SizeHint::with_exact(0),
        }
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> Content<B> {
    fn poll(mut self: Pin<&mut Self>, sending: &mut Sending, cx: &mut Context<'_>) -> Polled {
        let Sending { record, receiver } = sending;
        loop {
            let tail = match self.as_mut().project() {
                Projected::Source(source) => {
                    let polled = record.enter(|| source.poll_frame(cx)).map_err(Into::into);
                    let mut undeclared = receiver.undeclared();
                    if let Some(undeclared) = &mut undeclared {
                        undeclared.note(&polled, cx);
                    }
                    match ready!(polled) {
                        Some(Ok(frame)) if frame.is_data() => return Poll::Ready(Some(Ok(frame))),
                        Some(Err(error)) => Tail::default().then_fail(error),
                        end => match undeclared.and_then(|it| it.cut_behind_the_end(record)) {
                            Some(error) => {
                                record.end_with(&error);
                                Tail::default().then_fail(error.into())
                            }
                            None => return Poll::Ready(end),
                        },
                    }
                }
                Projected::Stream(stream) => match ready!(stream.poll(record, cx)) {
                    Next::Frame(frame) => return Poll::Ready(Some(Ok(frame))),
                    Next::Last(tail) => tail,
                    Next::Cut(before, error) => stream.streaming().end(before, &error),
                },
                Projected::Tail(tail) => {
                    let is_sent = matches!(receiver, Receiver::Server { .. });
                    return tail.poll(is_sent.then_some(record), cx);
                }
                Projected::Revocable(_) | Projected::Ended => return Poll::Ready(None),
            };
            self.set(Self::Tail(Box::new(tail)));
        }
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> Body for ShutdownBody<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let mut this = self.project();
        if let Content::Revocable(cell) = &*this.content {
            let revoked = || Some(Err("the client did not read in time".into()));
            let polled = cell.poll_with(cx, |body, cx| body.as_mut().poll_frame(cx));
            return polled.map(|polled| polled.unwrap_or_else(revoked));
        }
        let Some(sending) = this.sending else { return Poll::Ready(None) };
        let mut polled = this.content.as_mut().poll(sending, cx);
        sending.record.note_body_polled(polled.is_pending());
        match &mut polled {
            Poll::Pending => {}
            Poll::Ready(Some(Ok(frame))) => match frame.data_mut() {
                Some(chunk) => {
                    let will_fail = matches!(&*this.content, Content::Tail(it) if it.will_fail());
                    sending.follow(chunk, will_fail);
                    if let Content::Source(source) = &*this.content
                        && sending.receiver.undeclared().is_some()
                        && source.is_end_stream()
                        && !sending.hides_a_cut()
                    {
                        sending.receiver.note_end(true);
                    }
                }
                None => sending.receiver.note_end(true),
            },
            Poll::Ready(end @ (None | Some(Err(_)))) => {
                sending.receiver.note_end(end.is_none());
                this.content.set(Content::Ended);
                *this.sending = None;
            }
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        match &self.content {
            // A server that is told of the end polls no further, and so would miss a cut.
            Content::Source(source) => {
                source.is_end_stream() && !self.sending.as_ref().is_some_and(Sending::hides_a_cut)
            }
            Content::Tail(tail) => tail.is_empty(),
            Content::Stream(_) | Content::Revocable(_) => false,
            Content::Ended => true,
        }
    }

    fn size_hint(&self) -> SizeHint {
        self.content.size_hint()
    }
}

impl Receiver {
    fn undeclared(&mut self) -> Option<&mut Undeclared> {
        match self {
            Self::Server { undeclared, .. } => undeclared.as_deref_mut(),
            Self::Layer => None,
        }
    }

    fn note_end(&mut self, is_whole: bool) {
        if let Self::Server { .. } = self {
            *self = Self::Server { left: is_whole.then_some(0), undeclared: None };
        }
    }
}

impl Sending {
    fn hides_a_cut(&self) -> bool {
        matches!(&self.receiver, Receiver::Server { undeclared: Some(undeclared), .. }
            if undeclared.cut_behind_the_end(&self.record).is_some())
    }

    /// Keeps the request counted until hyper has written this chunk, and so drops it. A connection
    /// of ours needs none of this, since it knows when it has flushed.
    fn follow(&mut self, chunk: &mut Bytes, will_fail: bool) {
        struct Counted(Bytes, #[expect(dead_code, reason = "it is held for its drop")] Unwritten);

        impl AsRef<[u8]> for Counted {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }

        let Receiver::Server { left, .. } = &mut self.receiver else { return };
        *left = left.map(|left| left.saturating_sub(chunk.len() as u64));
        // On HTTP/2, a chunk of any length may have to wait for the client's window.
        let is_http1 = self.record.client().speaks_http1();
        let may_wait = !is_http1 || chunk.len() >= LONG_CHUNK || will_fail;
        if may_wait && !self.record.has_transport() {
            *chunk = Bytes::from_owner(Counted(mem::take(chunk), self.record.unwritten()));
        }
    }
}

impl Drop for Sending {
    fn drop(&mut self) {
        if let Receiver::Server { left, undeclared } = &self.receiver {
            if let Some(undeclared) = undeclared {
                undeclared.note_cut_off();
            }
            self.record.hand_over(*left == Some(0));
        }
    }
}

impl<B> fmt::Debug for ShutdownBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ShutdownBody").finish_non_exhaustive()
    }
}

//! The body of every response that has passed the layer.

use std::fmt;
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, SizeHint};
use pin_project::pin_project;

use super::ready_output::ReadyOutput;
use super::record::{Record, Unwritten};
use super::settings::ShutdownLayer;
use super::streaming::{Next, Streaming};
use super::tail::{Polled, Tail};
use crate::http::format;
use crate::schedule::driver;
use crate::schedule::plan::Stage;
use crate::scope::{BoxError, ShutdownInProgress};
use crate::stream::{RevocableCell, current};

/// On HTTP/1 a shorter chunk soon reaches the socket, so following it is not worth an allocation.
const LONG_CHUNK: usize = 16 * 1024;

/// The body of a response that has passed a [`ShutdownLayer`].
#[pin_project]
pub struct ShutdownBody<B> {
    // The fields are in this order so that the source is gone before the request stops counting.
    #[pin]
    content: Content<B>,
    /// It is dropped at the end of the body.
    sending: Option<Sending>,
}

#[pin_project(project = Projected)]
enum Content<B> {
    /// The handler's body, which is followed if it may be a stream.
    Source {
        #[pin]
        source: B,
        stream: Option<Box<Streaming>>,
    },
    Tail(Tail),
    /// A stream that shares its connection with others. If its client stalls, the stream is dropped
    /// where it lies, and the others carry on.
    #[cfg_attr(not(any(feature = "hyper", feature = "tonic")), expect(dead_code))]
    Revocable(Arc<RevocableCell<Pin<Box<ShutdownBody<B>>>>>),
}

struct Sending {
    record: Arc<Record>,
    /// Only the outermost layer's body is sent. An inner one's chunks may end up in a cache.
    is_sent: bool,
    /// It is `None` once the body has ended, so a body that is dropped with it was cut off.
    undeclared: Option<Box<Undeclared>>,
}

/// A body of unknown length, which may be a stream that nobody has declared.
pub(super) struct Undeclared {
    layer: ShutdownLayer,
    media_type: Option<Box<[u8]>>,
    output: ReadyOutput,
}

impl Undeclared {
    pub(super) fn new(layer: &ShutdownLayer, headers: &HeaderMap) -> Box<Self> {
        let media_type = format::media_type(headers).map(Into::into);
        Box::new(Self { layer: layer.clone(), media_type, output: ReadyOutput::default() })
    }
}

impl<B> ShutdownBody<B> {
    pub(super) fn of_source(
        record: &Arc<Record>,
        source: B,
        stream: Option<Box<Streaming>>,
    ) -> Self {
        Self::new(record, Content::Source { source, stream })
    }

    pub(super) fn of_tail(record: &Arc<Record>, tail: Tail) -> Self {
        Self::new(record, Content::Tail(tail))
    }

    fn new(record: &Arc<Record>, content: Content<B>) -> Self {
        let sending = Sending { record: record.clone(), is_sent: false, undeclared: None };
        Self { content, sending: Some(sending) }
    }

    /// Makes this the body that the server sends.
    pub(super) fn send(&mut self, undeclared: Option<Box<Undeclared>>) {
        if let Some(sending) = &mut self.sending {
            (sending.is_sent, sending.undeclared) = (true, undeclared);
        }
    }

    #[cfg(feature = "hyper")]
    pub(crate) fn record(&self) -> Option<&Arc<Record>> {
        self.sending.as_ref().map(|sending| &sending.record)
    }
}

#[cfg(any(feature = "hyper", feature = "tonic"))]
impl<B: Send + 'static> ShutdownBody<B> {
    /// Lets the flush timeout drop a stream whose connection cannot be cut for it alone. The layer
    /// cannot do this by itself, because it also takes bodies that must stay on their thread.
    pub(crate) fn revocable(self) -> Self {
        let record = self.sending.as_ref().map(|sending| sending.record.clone());
        let Some(record) = record.filter(|it| !it.has_transport() && it.state.lock().is_scanned)
        else {
            return self;
        };
        let cell = Arc::new(RevocableCell::new(Some(Box::pin(self))));
        record.state.lock().revoker = Some(cell.revoker(|_| {}));
        Self { content: Content::Revocable(cell), sending: None }
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> Content<B> {
    fn poll(
        mut self: Pin<&mut Self>,
        sending: &mut Option<Sending>,
        cx: &mut Context<'_>,
    ) -> Polled {
        loop {
            let tail = match (self.as_mut().project(), &mut *sending) {
                (Projected::Revocable(cell), _) => {
                    let revoked = || Some(Err("the client did not read in time".into()));
                    let polled = cell.poll_with(cx, |body, cx| body.as_mut().poll_frame(cx));
                    return polled.map(|polled| polled.unwrap_or_else(revoked));
                }
                (_, None) => return Poll::Ready(None),
                (Projected::Tail(tail), Some(sending)) => {
                    return tail.poll(sending.is_sent.then_some(&sending.record), cx);
                }
                (Projected::Source { source, stream: Some(stream) }, Some(sending)) => {
                    match ready!(current::enter(&sending.record.work, || stream.poll(source, cx))) {
                        Next::Frame(frame) => return Poll::Ready(Some(Ok(frame))),
                        Next::Last(tail) => tail,
                    }
                }
                (Projected::Source { source, stream: None }, Some(sending)) => {
                    let polled = current::enter(&sending.record.work, || source.poll_frame(cx));
                    sending.undeclared.iter_mut().for_each(|it| it.output.note(&polled));
                    match ready!(polled) {
                        Some(Ok(frame)) if frame.is_data() => return Poll::Ready(Some(Ok(frame))),
                        Some(Err(error)) => Tail::default().then_fail(error.into()),
                        end => match sending.cut_behind_the_end() {
                            Some(error) => Tail::default().then_fail(error.into()),
                            None => return Poll::Ready(end.map(|it| it.map_err(Into::into))),
                        },
                    }
                }
            };
            self.set(Self::Tail(tail));
        }
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> Body for ShutdownBody<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let mut this = self.project();
        let mut polled = this.content.as_mut().poll(this.sending, cx);
        let Some(sending) = this.sending else { return polled };
        sending.record.is_body_pending.store(polled.is_pending(), Ordering::Relaxed);
        match &mut polled {
            Poll::Pending => {}
            Poll::Ready(Some(Ok(frame))) => {
                let will_fail = matches!(&*this.content, Content::Tail(tail) if tail.will_fail());
                frame.data_mut().into_iter().for_each(|chunk| sending.follow(chunk, will_fail));
            }
            Poll::Ready(None | Some(Err(_))) => {
                sending.undeclared = None;
                this.content.set(Content::Tail(Tail::default()));
                *this.sending = None;
            }
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        match &self.content {
            Content::Source { source, stream: None } => source.is_end_stream(),
            Content::Tail(tail) => tail.is_empty(),
            Content::Source { .. } | Content::Revocable(_) => false,
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.content {
            Content::Source { source, stream: None } => source.size_hint(),
            Content::Tail(tail) => tail.size_hint(),
            // hyper would turn an exact hint into a Content-Length, which an ending would break.
            Content::Source { .. } | Content::Revocable(_) => SizeHint::default(),
        }
    }
}

impl Sending {
    /// Keeps the request counted until hyper has written this chunk, and so drops it. A connection
    /// of ours needs none of this, since it knows when it has flushed.
    fn follow(&self, chunk: &mut Bytes, will_fail: bool) {
        struct Followed(Bytes, #[expect(dead_code, reason = "it is held for its drop")] Unwritten);

        impl AsRef<[u8]> for Followed {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }

        // On HTTP/2, a chunk of any length may have to wait for the client's window.
        let may_wait = !self.record.client.speaks_http1() || chunk.len() >= LONG_CHUNK || will_fail;
        if may_wait && self.is_sent && !self.record.has_transport() {
            *chunk = Bytes::from_owner(Followed(mem::take(chunk), self.record.unwritten()));
        }
    }

    /// A body of unknown length may have ended only because a stream that fed it was cut. What a task
    /// has met is not held against a finished answer, unless that answer is empty.
    fn cut_behind_the_end(&self) -> Option<ShutdownInProgress> {
        let output = &self.undeclared.as_ref()?.output;
        let error =
            self.record.work.with_cuts(|cuts| match output.is_prompt() && !output.is_empty() {
                true => cuts.given_to_owner(),
                false => cuts.most_telling()?.into_error(),
            })?;
        self.record.end_with(&error);
        Some(error)
    }
}

impl Drop for Sending {
    fn drop(&mut self) {
        if let Some(Undeclared { layer, media_type: Some(media_type), .. }) =
            self.undeclared.as_deref()
            && layer.scope().stage() > Stage::Running
            && layer.scope().status().cut_at().is_some_and(|cut_at| cut_at <= driver::now())
        {
            layer.suggest_declaring(media_type);
        }
        if self.is_sent {
            self.record.state.lock().is_handed_over = true;
            let (record, was_closed) = (&self.record, self.record.ended_with().is_some());
            record.transport().inspect(|it| it.finish_response(record.unwritten(), was_closed));
        }
    }
}

impl<B> fmt::Debug for ShutdownBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ShutdownBody").finish_non_exhaustive()
    }
}

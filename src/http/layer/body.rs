//! The body of every response that has passed the layer.

use std::fmt;
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::Version;
use http_body::{Body, SizeHint};
use pin_project::pin_project;

use super::record::{Record, Unwritten};
use super::settings::ShutdownLayer;
use super::streaming::{Next, Streaming};
use super::tail::{Polled, Tail};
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
    Tail {
        tail: Tail,
        /// Whether the body's length may be given away. An event stream never has one.
        is_whole: bool,
    },
    /// A stream that shares its connection with others. If its client stalls, the stream is dropped
    /// where it lies, and the others carry on.
    #[cfg_attr(not(any(feature = "hyper", feature = "tonic")), expect(dead_code))]
    Revocable(Arc<RevocableCell<Pin<Box<ShutdownBody<B>>>>>),
}

struct Sending {
    record: Arc<Record>,
    /// Only the outermost layer has this. An inner one's chunks may end up in a cache.
    wire: Option<Wire>,
}

struct Wire {
    version: Version,
    /// It is `None` once the body has ended, so a body that is dropped with it was cut off.
    undeclared: Option<Box<Undeclared>>,
}

/// The layer and the media type of a body of unknown length, which may be a stream that nobody has
/// declared.
type Undeclared = (ShutdownLayer, Option<Box<[u8]>>);

impl<B> ShutdownBody<B> {
    pub(super) fn of_source(
        record: &Arc<Record>,
        source: B,
        stream: Option<Box<Streaming>>,
    ) -> Self {
        Self::new(record, Content::Source { source, stream })
    }

    pub(super) fn of_tail(record: &Arc<Record>, tail: Tail, is_whole: bool) -> Self {
        Self::new(record, Content::Tail { tail, is_whole })
    }

    fn new(record: &Arc<Record>, content: Content<B>) -> Self {
        Self { content, sending: Some(Sending { record: record.clone(), wire: None }) }
    }

    /// Makes this the body that the server sends.
    pub(super) fn send_over(&mut self, version: Version, undeclared: Option<Undeclared>) {
        if let Some(sending) = &mut self.sending {
            sending.wire = Some(Wire { version, undeclared: undeclared.map(Box::new) });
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
        struct Revoker<T>(std::sync::Weak<RevocableCell<T>>);

        impl<T: Send + 'static> std::task::Wake for Revoker<T> {
            fn wake(self: Arc<Self>) {
                let retry = self.clone().into();
                drop(self.0.upgrade().and_then(|cell| cell.take_if(|_| true, &retry)));
            }
        }

        let record = self.sending.as_ref().map(|sending| sending.record.clone());
        let Some(record) = record.filter(|it| !it.has_transport() && it.state.lock().is_scanned)
        else {
            return self;
        };
        let cell = Arc::new(RevocableCell::new(Some(Box::pin(self))));
        record.state.lock().revoker = Some(Arc::new(Revoker(Arc::downgrade(&cell))).into());
        Self { content: Content::Revocable(cell), sending: None }
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> Content<B> {
    fn poll(mut self: Pin<&mut Self>, sending: Option<&Sending>, cx: &mut Context<'_>) -> Polled {
        loop {
            let tail = match (self.as_mut().project(), sending) {
                (Projected::Revocable(cell), _) => {
                    let polled =
                        ready!(cell.poll_with(cx, |body, cx| body.as_mut().poll_frame(cx)));
                    return Poll::Ready(
                        polled
                            .unwrap_or_else(|| Some(Err("the client did not read in time".into()))),
                    );
                }
                (_, None) => return Poll::Ready(None),
                (Projected::Tail { tail, .. }, Some(sending)) => {
                    let record = sending.wire.as_ref().map(|_| &sending.record);
                    return tail.poll(record, sending.will_reset(), cx);
                }
                (Projected::Source { source, stream: Some(stream) }, Some(sending)) => {
                    match ready!(current::enter(&sending.record.work, || stream.poll(source, cx))) {
                        Next::Frame(frame) => return Poll::Ready(Some(Ok(frame))),
                        Next::Last(tail) => tail,
                    }
                }
                (Projected::Source { source, stream: None }, Some(sending)) => {
                    match ready!(current::enter(&sending.record.work, || source.poll_frame(cx))) {
                        Some(Ok(frame)) if frame.is_data() => return Poll::Ready(Some(Ok(frame))),
                        Some(Err(error)) => Tail::default().then_fail(error.into()),
                        end => match sending.cut_behind_the_end() {
                            Some(error) => Tail::default().then_fail(error.into()),
                            None => return Poll::Ready(end.map(|it| it.map_err(Into::into))),
                        },
                    }
                }
            };
            self.set(Self::Tail { tail, is_whole: false });
        }
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> Body for ShutdownBody<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let mut this = self.project();
        let mut frame = ready!(this.content.as_mut().poll(this.sending.as_ref(), cx));
        let Some(sending) = this.sending else { return Poll::Ready(frame) };
        match &mut frame {
            Some(Ok(frame)) => {
                let will_fail =
                    matches!(&*this.content, Content::Tail { tail, .. } if tail.will_fail());
                frame.data_mut().into_iter().for_each(|chunk| sending.follow(chunk, will_fail));
            }
            None | Some(Err(_)) => {
                sending.wire.iter_mut().for_each(|wire| wire.undeclared = None);
                this.content.set(Content::Tail { tail: Tail::default(), is_whole: false });
                *this.sending = None;
            }
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        match &self.content {
            Content::Source { source, stream: None } => source.is_end_stream(),
            Content::Tail { tail, is_whole } => {
                tail.is_empty() && (*is_whole || self.sending.is_none())
            }
            Content::Source { .. } | Content::Revocable(_) => false,
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.content {
            Content::Source { source, stream: None } => source.size_hint(),
            Content::Tail { tail, is_whole: true } => tail.size_hint(),
            // hyper would turn an exact hint into a Content-Length, which an ending would break.
            _ => SizeHint::default(),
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

        let Some(wire) = self.wire.as_ref().filter(|_| !self.record.has_transport()) else {
            return;
        };
        // On HTTP/2, a chunk of any length may have to wait for the client's window.
        if wire.version > Version::HTTP_11 || chunk.len() >= LONG_CHUNK || will_fail {
            *chunk = Bytes::from_owner(Followed(mem::take(chunk), self.record.unwritten()));
        }
    }

    /// A body of unknown length may have ended only because a stream that fed it was cut.
    fn cut_behind_the_end(&self) -> Option<ShutdownInProgress> {
        self.wire.as_ref()?.undeclared.as_ref()?;
        let error = self.record.started_cut().flatten()?;
        self.record.end_stream(&error);
        Some(error)
    }

    fn will_reset(&self) -> bool {
        self.wire.as_ref().is_some_and(|wire| wire.version <= Version::HTTP_10)
            && self.record.transport().is_some_and(|transport| transport.can_reset())
    }
}

impl Drop for Sending {
    fn drop(&mut self) {
        let Some(Wire { undeclared, .. }) = &self.wire else { return };
        if let Some((layer, Some(media_type))) = undeclared.as_deref()
            && layer.scope().stage() > Stage::Running
            && layer.scope().status().cut_at().is_some_and(|cut_at| cut_at <= driver::now())
        {
            layer.suggest_declaring(media_type);
        }
        if let Some(transport) = self.record.transport() {
            self.record.state.lock().is_handed_over = true;
            transport.finish_response(self.record.unwritten(), self.record.ended_with().is_some());
        }
    }
}

impl<B> fmt::Debug for ShutdownBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ShutdownBody").finish_non_exhaustive()
    }
}

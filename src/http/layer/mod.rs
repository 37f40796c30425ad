//! Admits requests and tracks their responses. What differs between formats is in `format`.
//!
//! `service` and `future` put an `exchange` around the handler. It asks `admission` about a request,
//! and `response` turns the answer into a `body`. For a stream, `streaming` decides what is sent,
//! `tickets` when it is closed, and `delivery` how long its last bytes may take.

mod admission;
mod body;
mod delivery;
mod exchange;
mod future;
mod response;
mod service;
mod streaming;
mod tickets;

use std::fmt;
use std::panic::Location;
use std::sync::Arc;

use http::request::Parts;
use tower_layer::Layer;

#[cfg(feature = "axum")]
pub(crate) use self::admission::PROBES;
use self::admission::StreamingMethods;
pub use self::admission::Verdict;
#[cfg(any(feature = "hyper", feature = "tonic"))]
pub(crate) use self::body::Polled;
pub use self::body::ShutdownBody;
#[cfg(any(feature = "hyper", feature = "tonic"))]
pub(crate) use self::delivery::{InFlight, Transport};
#[cfg(any(feature = "hyper", feature = "tonic"))]
pub(crate) use self::exchange::Exchange;
pub use self::future::ResponseFuture;
#[cfg(feature = "hyper")]
pub(crate) use self::response::Handled;
#[cfg(feature = "axum")]
pub(crate) use self::response::{log_refusal, track_by_hand};
pub use self::service::ShutdownService;
use super::BodyEnding;
use crate::ShutdownManager;
use crate::registry::Site;
use crate::scope::Scope;

/// Tracks the responses of an HTTP service, with its handlers untouched.
///
/// | Response | At the close | New while draining |
/// |---|---|---|
/// | Events, to a GET | a `shutdown` event, then a clean end | the handler's headers and that event alone |
/// | Events, to another method | a broken body | 503 if the request accepts nothing else; otherwise served |
/// | gRPC or grpc-web stream | UNAVAILABLE | trailers-only UNAVAILABLE if the method has been seen to stream; otherwise served |
/// | WebSocket, under `serve` | Close 1012 | served |
/// | A [declared](Self::treat_as_stream) stream | a broken body | served |
/// | Anything else | left to finish | served |
///
/// A stream that is served while draining is closed with the rest. Once closing has begun, it gets
/// 503 or trailers-only UNAVAILABLE in place of its head.
///
/// An ending goes in only between whole records, and never into a compressed body, so put this
/// layer inside a compression layer. If the handler has tracked the stream itself and chosen an
/// ending with [`end_with`](crate::Tracked::end_with) or
/// [`end_quietly`](crate::Tracked::end_quietly), the client gets that one.
///
/// Every request holds a [`Permit`](crate::Permit), which is also in its extensions. Taking it from
/// there keeps a drain waiting; keeping the extensions does not. Where layers are nested, the
/// innermost tracks the stream.
#[derive(Clone)]
#[must_use]
pub struct ShutdownLayer(Arc<Settings>);

#[derive(Clone)]
struct Settings {
    manager: ShutdownManager,
    site: Site,
    predicate: Option<Predicate>,
    announces: bool,
    ending: Option<BodyEnding>,
    /// The media types of `treat_as_stream`.
    declared: Vec<Box<str>>,
    streaming_methods: Arc<StreamingMethods>,
    /// Whether `serve` has applied it, and so reads what it needs from the body itself.
    is_served: bool,
}

type Predicate = Arc<dyn Fn(&Parts) -> Verdict + Send + Sync>;

impl ShutdownLayer {
    /// A layer that tracks with this manager or scope.
    #[track_caller]
    pub fn new(manager: &ShutdownManager) -> Self {
        Self(Arc::new(Settings {
            manager: manager.clone(),
            site: Location::caller(),
            predicate: None,
            announces: false,
            ending: None,
            declared: Vec::new(),
            streaming_methods: Arc::default(),
            is_served: false,
        }))
    }

    fn with(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }

    /// Chooses how streamed bodies end, whatever the request's method. It also holds for the layers
    /// inside this one that make no choice of their own.
    pub fn ending(self, ending: BodyEnding) -> Self {
        self.with(|settings| settings.ending = Some(ending))
    }

    /// Says that responses of this media type and of unknown length are streams, to be closed like
    /// any other, and not downloads to be waited for. Call it once for each type. Letter case and
    /// parameters are ignored.
    ///
    /// NDJSON and JSON Lines are closed after a whole line, `multipart/*` after a whole part, and
    /// anything else after any chunk.
    ///
    /// ```
    /// # let streams = stream_shutdown::ShutdownManager::close_immediately();
    /// let layer = stream_shutdown::http::ShutdownLayer::new(&streams)
    ///     .treat_as_stream("application/x-ndjson")
    ///     .treat_as_stream("multipart/mixed");
    /// ```
    pub fn treat_as_stream(self, media_type: impl AsRef<str>) -> Self {
        let media_type = media_type.as_ref().split(';').next().unwrap_or_default().trim();
        self.with(|settings| settings.declared.push(media_type.into()))
    }

    /// Sends an event named `draining` when the grace period begins, and again if it is shortened.
    /// Its data is like `{"seconds_left":9.5}`, with `null` for no end. Only streams that would end
    /// with the [`shutdown` event](BodyEnding::event) get it.
    pub fn announce_draining(self) -> Self {
        self.with(|settings| settings.announces = true)
    }

    /// Decides for each request that arrives while admission is closed. Probes pass through here
    /// too, so leave those to [`Verdict::Usual`].
    ///
    /// ```
    /// use stream_shutdown::http::{ShutdownLayer, Verdict};
    ///
    /// # let streams = stream_shutdown::ShutdownManager::close_immediately();
    /// let layer = ShutdownLayer::new(&streams).while_draining(|request| {
    ///     if request.uri.path() == "/checkout/new" { Verdict::Refuse } else { Verdict::Usual }
    /// });
    /// ```
    pub fn while_draining(
        self,
        predicate: impl Fn(&Parts) -> Verdict + Send + Sync + 'static,
    ) -> Self {
        self.with(|settings| settings.predicate = Some(Arc::new(predicate)))
    }

    #[inline]
    fn scope(&self) -> &Scope {
        self.0.manager.as_scope()
    }
}

#[cfg(any(feature = "hyper", feature = "tonic"))]
impl ShutdownLayer {
    pub(crate) fn manager(&self) -> &ShutdownManager {
        &self.0.manager
    }

    #[cfg(feature = "tonic")]
    pub(crate) fn has_predicate(&self) -> bool {
        self.0.predicate.is_some()
    }

    pub(crate) fn served(self) -> Self {
        self.with(|settings| settings.is_served = true)
    }
}

impl From<&ShutdownManager> for ShutdownLayer {
    #[track_caller]
    fn from(manager: &ShutdownManager) -> Self {
        Self::new(manager)
    }
}

impl<S> Layer<S> for ShutdownLayer {
    type Service = ShutdownService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        ShutdownService { inner, layer: self.clone() }
    }
}

impl fmt::Debug for ShutdownLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ShutdownLayer")
            .field("manager", &self.0.manager)
            .field("announces", &self.0.announces)
            .field("ending", &self.0.ending)
            .field("declared", &self.0.declared)
            .finish_non_exhaustive()
    }
}

//! The layer, and what its user can set.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;

use http::request::Parts;

use crate::http::format::BodyEnding;
use crate::manager::ShutdownManager;
use crate::registry::{Site, catch_panic};
use crate::scope::Scope;
use crate::sync::Mutex;

/// A handler may make up any number of media types, so only this many are named in the log.
const MOST_TYPES_LOGGED: usize = 16;

/// Tracks the responses of an HTTP service, with its handlers untouched.
///
/// | Response | At the close |
/// |---|---|
/// | Events, to a browser's `EventSource` | a `shutdown` event, then a clean end |
/// | Events, to any other client | a broken body |
/// | A gRPC, grpc-web or Connect stream | UNAVAILABLE |
/// | A WebSocket, under `serve` | Close 1012 |
/// | A [declared](Self::treat_as_stream) stream | a broken body |
/// | Anything else | left to finish |
///
/// A request that arrives while draining is served, and its stream is closed with the rest. A body
/// that ends without waiting is sent whole. Once closing has begun, a stream that has nothing ready is
/// refused in place of its head: with 503, with UNAVAILABLE, or, if it is a GET of events, with 200
/// and its ending.
///
/// An ending goes in only between whole records, and never into a compressed body, so put this
/// layer inside a compression layer. If the handler has tracked the stream itself and chosen an
/// ending with [`end_with`](crate::Tracked::end_with) or
/// [`end_quietly`](crate::Tracked::end_quietly), the client gets that one.
///
/// A handler and its response's body run as [admitted work](crate::Permit::run). The request's
/// [`Permit`](crate::Permit) is also in its extensions. A clone of that permit keeps a drain waiting,
/// and the extensions themselves do not. The permit that you remove from them does so only once the
/// rest of them has been dropped, so clone it if you keep both. Where layers are nested, the request
/// counts once, in the scope of the innermost.
///
/// ```
/// # let streams = stream_shutdown::ShutdownManager::close_immediately();
/// use stream_shutdown::http::ShutdownLayer;
///
/// let feeds = streams.scope("feeds").build();
/// let route: axum::routing::MethodRouter = axum::routing::get("hello").layer(ShutdownLayer::new(&feeds));
/// ```
#[derive(Clone)]
#[must_use]
pub struct ShutdownLayer(pub(super) Arc<Settings>);

#[derive(Clone)]
pub(super) struct Settings {
    pub(super) manager: ShutdownManager,
    pub(super) site: Site,
    pub(super) select: Option<OfHead<Option<ShutdownManager>>>,
    pub(super) predicate: Option<OfHead<Verdict>>,
    pub(super) announces: bool,
    pub(super) ending: Option<BodyEnding>,
    /// The media types of `treat_as_stream`.
    pub(super) declared: Vec<Box<str>>,
    logged_types: Arc<Mutex<Vec<Box<[u8]>>>>,
}

type OfHead<T> = Arc<dyn Fn(&Parts) -> T + Send + Sync>;

impl ShutdownLayer {
    /// A layer that tracks with this manager or scope.
    #[track_caller]
    pub fn new(manager: &ShutdownManager) -> Self {
        Self(Arc::new(Settings {
            manager: manager.clone(),
            site: Location::caller(),
            select: None,
            predicate: None,
            announces: false,
            ending: None,
            declared: Vec::new(),
            logged_types: Arc::default(),
        }))
    }

    fn with(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }

    /// Chooses a scope for each request from its head. `None` leaves it in the layer's own, where
    /// probes and CORS preflights always stay.
    ///
    /// Use it where a layer on a route cannot tell requests apart, as with the methods of a gRPC
    /// service. Choose scopes below the layer's manager, since a server stops with that manager.
    ///
    /// ```
    /// # let streams = stream_shutdown::ShutdownManager::close_immediately();
    /// let subscriptions = streams.scope("subscriptions").endless().build();
    /// let layer = stream_shutdown::http::ShutdownLayer::new(&streams)
    ///     .select(move |head| head.uri.path().ends_with("/Subscribe").then(|| subscriptions.clone()));
    /// ```
    pub fn select(
        self,
        select: impl Fn(&Parts) -> Option<ShutdownManager> + Send + Sync + 'static,
    ) -> Self {
        self.with(|settings| settings.select = Some(Arc::new(select)))
    }

    /// Chooses how streamed bodies end, whoever the client is. It also holds for the layers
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
    ///
    /// ```
    /// # let streams = stream_shutdown::ShutdownManager::close_immediately();
    /// let layer = stream_shutdown::http::ShutdownLayer::new(&streams).announce_draining();
    /// ```
    pub fn announce_draining(self) -> Self {
        self.with(|settings| settings.announces = true)
    }

    /// Decides for each request that arrives while admission is closed. Probes pass through here
    /// too, so leave those to [`Verdict::Usual`].
    ///
    /// A server whose layer has a predicate keeps its port open until the shutdown ends.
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

    pub(crate) fn scope(&self) -> &Scope {
        self.0.manager.as_scope()
    }

    #[cfg(any(feature = "hyper", feature = "tonic"))]
    pub(crate) fn manager(&self) -> &ShutdownManager {
        &self.0.manager
    }

    #[cfg(any(feature = "hyper", feature = "tonic"))]
    pub(crate) fn has_predicate(&self) -> bool {
        self.0.predicate.is_some()
    }

    /// A response of unknown length was cut when time ran out. It may well have been a stream, and
    /// the user can say so.
    pub(super) fn suggest_declaring(&self, media_type: &[u8]) {
        let mut logged = self.0.logged_types.lock();
        if logged.len() == MOST_TYPES_LOGGED || logged.iter().any(|it| **it == *media_type) {
            return;
        }
        logged.push(media_type.into());
        drop(logged);
        let content_type = String::from_utf8_lossy(media_type);
        catch_panic(|| {
            tracing::warn!(
                %content_type,
                "cut a response at the deadline; if it is an endless stream, call \
                 `ShutdownLayer::treat_as_stream({content_type:?})`",
            );
        });
    }
}

impl From<&ShutdownManager> for ShutdownLayer {
    #[track_caller]
    fn from(manager: &ShutdownManager) -> Self {
        Self::new(manager)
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

/// What a [predicate](ShutdownLayer::while_draining) says of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// As without a predicate: serve it, and close its stream with the rest. While a lifecycle is
    /// starting, everything but `/healthz`, `/readyz` and gRPC health waits for that, and is refused if the
    /// start fails.
    Usual,
    /// Serve it, even while a lifecycle is starting. Once closing has begun, a stream is still refused.
    Serve,
    /// Refuse it: a stream in its own protocol, and anything else with 503 and `Retry-After`.
    ///
    /// This is no access control. A GET that accepts an event stream still runs its handler, for the
    /// response's headers, and a CORS preflight is always served.
    Refuse,
}

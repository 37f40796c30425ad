//! The layer and its settings.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;

use http::request::Parts;
use tower_layer::Layer;

use super::ShutdownService;
use crate::manager::ShutdownManager;
use crate::registry::Site;

/// Tracks the responses of an HTTP service, with its handlers untouched.
///
/// | | At the close | New, while admission is closed |
/// |---|---|---|
/// | Server-sent events | a `shutdown` event, then a clean end | the handler's headers and that event alone; 503 if not a GET |
/// | gRPC stream | UNAVAILABLE trailers | trailers-only UNAVAILABLE, health checks aside |
/// | Unary gRPC | left to finish | the same |
/// | Anything else | left to finish | served |
///
/// An ending goes in only between whole events or messages. Compressed events cannot take one and
/// end in a body error, so put this layer inside a compression layer.
///
/// Every request holds a [`Permit`](crate::Permit), which is also in its extensions. Where layers
/// are nested, the innermost tracks the stream.
#[derive(Clone)]
#[must_use]
pub struct ShutdownLayer {
    pub(crate) manager: ShutdownManager,
    pub(super) site: Site,
    pub(super) predicate: Option<Predicate>,
    pub(super) announces: bool,
}

type Predicate = Arc<dyn Fn(&Parts) -> Verdict + Send + Sync>;

/// What a [predicate](ShutdownLayer::while_draining) says of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// As without a predicate: refuse streams and gRPC calls, and serve the rest. While a lifecycle
    /// is starting, refuse everything but `/healthz`, `/readyz` and gRPC health.
    Usual,
    /// Serve it, and admit its stream until the grace period ends.
    Serve,
    /// Refuse it: a stream in its own protocol, and anything else with 503 and `Retry-After`.
    ///
    /// This is no access control: a GET that accepts an event stream still runs its handler, for the
    /// response's headers.
    Refuse,
}

impl ShutdownLayer {
    /// A layer that tracks with this manager or scope.
    #[track_caller]
    pub fn new(manager: &ShutdownManager) -> Self {
        let site = Location::caller();
        Self { manager: manager.clone(), site, predicate: None, announces: false }
    }

    /// Sends each open event stream an event named `draining` when the grace period begins, and
    /// again if it is shortened. Its data is like `{"seconds_left":9.5}`, with `null` for no end.
    pub fn announce_draining(mut self) -> Self {
        self.announces = true;
        self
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
        mut self,
        predicate: impl Fn(&Parts) -> Verdict + Send + Sync + 'static,
    ) -> Self {
        self.predicate = Some(Arc::new(predicate));
        self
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
            .field("manager", &self.manager)
            .field("announces", &self.announces)
            .finish_non_exhaustive()
    }
}

//! A tower layer that tracks every stream a service returns.
//!
//! ```
//! use futures::stream;
//! use stream_shutdown::query::QueryLayer;
//! use stream_shutdown::{BoxError, ShutdownManager};
//! use tower::{ServiceBuilder, ServiceExt};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! let streams = ShutdownManager::close_immediately();
//! let bus = ServiceBuilder::new()
//!     .layer(QueryLayer::new(&streams))
//!     .service_fn(|topic: &'static str| async move { Ok::<_, BoxError>(stream::repeat(topic)) });
//!
//! assert!(bus.clone().oneshot("orders").await.is_ok());
//! streams.shutdown();
//! assert!(bus.oneshot("orders").await.is_err());
//! # }
//! ```

use std::fmt;
use std::panic::Location;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::Stream;
use pin_project::pin_project;
use tower_layer::Layer;
use tower_service::Service;

use crate::manager::ShutdownManager;
use crate::registry::Site;
use crate::scope::{Kind, ShutdownInProgress};
use crate::stream::ending::{Convert, Ending, Wrap};
use crate::stream::{Opening, Tracked};

/// Turns each stream that a service returns into a [`Tracked`] one.
///
/// A query counts from the call. While admission is closed it is refused before it reaches the
/// handler, and a handler still at work at the close is abandoned. Both give the service's own
/// error, which must convert from [`ShutdownInProgress`].
#[must_use]
pub struct QueryLayer<Query, E = Wrap> {
    select: Select<Query>,
    site: Site,
    ending: E,
}

type Select<Query> = Arc<dyn Fn(&Query) -> ShutdownManager + Send + Sync>;

impl<Query> QueryLayer<Query> {
    /// Tracks every query with this manager or scope.
    #[track_caller]
    pub fn new(manager: &ShutdownManager) -> Self {
        let manager = manager.clone();
        Self::select(move |_| manager.clone())
    }

    /// Tracks each query with the scope that `select` picks for it.
    #[track_caller]
    pub fn select(select: impl Fn(&Query) -> ShutdownManager + Send + Sync + 'static) -> Self {
        Self { select: Arc::new(select), site: Location::caller(), ending: Wrap }
    }

    /// For streams of `Result`s: tracks as [`track_fallible`](ShutdownManager::track_fallible) does.
    pub fn fallible(self) -> QueryLayer<Query, Convert> {
        QueryLayer { select: self.select, site: self.site, ending: Convert }
    }
}

impl<S, Query, E: Copy> Layer<S> for QueryLayer<Query, E> {
    type Service = QueryService<S, Query, E>;

    fn layer(&self, inner: S) -> Self::Service {
        QueryService { inner, layer: self.clone() }
    }
}

/// A service behind a [`QueryLayer`].
pub struct QueryService<S, Query, E = Wrap> {
    inner: S,
    layer: QueryLayer<Query, E>,
}

impl<S, Query, E> Service<Query> for QueryService<S, Query, E>
where
    S: Service<Query, Response: Stream, Error: From<ShutdownInProgress>>,
    E: Ending<<S::Response as Stream>::Item> + Copy,
{
    type Response = Tracked<S::Response, E>;
    type Error = S::Error;
    type Future = ResponseFuture<S::Future, E>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, query: Query) -> Self::Future {
        let admission = (self.layer.select)(&query).enter(Kind::Stream, self.layer.site);
        let opening = Opening::new(admission, || self.inner.call(query));
        ResponseFuture { opening, ending: self.layer.ending }
    }
}

/// The future of a [`QueryService`]. Dropping it drops the handler's future and releases the query.
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture<F, E = Wrap> {
    #[pin]
    opening: Opening<F>,
    ending: E,
}

impl<F, E: Copy, S, Error> Future for ResponseFuture<F, E>
where
    F: Future<Output = Result<S, Error>>,
    Error: From<ShutdownInProgress>,
{
    type Output = Result<Tracked<S, E>, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        this.opening
            .poll(cx)
            .map_ok(|(source, ticket)| Tracked::new(source, Ok(ticket), *this.ending))
    }
}

// Deriving these would ask the same of the query.

impl<Query, E: Copy> Clone for QueryLayer<Query, E> {
    fn clone(&self) -> Self {
        Self { select: self.select.clone(), ..*self }
    }
}

impl<S: Clone, Query, E: Copy> Clone for QueryService<S, Query, E> {
    fn clone(&self) -> Self {
        self.layer.layer(self.inner.clone())
    }
}

impl<Query, E> fmt::Debug for QueryLayer<Query, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueryLayer").finish_non_exhaustive()
    }
}

impl<S: fmt::Debug, Query, E> fmt::Debug for QueryService<S, Query, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueryService").field("inner", &self.inner).finish_non_exhaustive()
    }
}

impl<F, E> fmt::Debug for ResponseFuture<F, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}

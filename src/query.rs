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
//!     .layer(QueryLayer::new(streams.clone()))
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
use std::task::{Context, Poll};

use futures_util::Stream;
use pin_project::pin_project;
use tower_layer::Layer;
use tower_service::Service;

use crate::ending::Wrap;
use crate::error::ShutdownInProgress;
use crate::manager::ShutdownManager;
use crate::opening::Opening;
use crate::registry::{Kind, Site};
use crate::tracked::Tracked;

/// Picks the manager or scope for a query: a [`ShutdownManager`] for all of them, or a closure from
/// `&Query` to one.
#[diagnostic::on_unimplemented(
    note = "pass a `ShutdownManager` by value, or a closure `|query: &{Query}| -> ShutdownManager`"
)]
pub trait SelectScope<Query> {
    /// The manager that tracks this query's stream.
    fn select(&self, query: &Query) -> ShutdownManager;
}

impl<Query> SelectScope<Query> for ShutdownManager {
    fn select(&self, _: &Query) -> ShutdownManager {
        self.clone()
    }
}

impl<Query, F: Fn(&Query) -> ShutdownManager> SelectScope<Query> for F {
    fn select(&self, query: &Query) -> ShutdownManager {
        self(query)
    }
}

/// Turns each stream that a service returns into a [`Tracked`] one.
///
/// A query counts from the call. While admission is closed it is refused before it reaches the
/// handler, and a handler still at work at the close is abandoned. Both give the service's own
/// error, which must convert from [`ShutdownInProgress`].
#[derive(Clone)]
pub struct QueryLayer<M = ShutdownManager> {
    scopes: M,
    site: Site,
}

impl<M> QueryLayer<M> {
    /// See [`SelectScope`] for what `scopes` can be.
    #[track_caller]
    pub fn new(scopes: M) -> Self {
        Self { scopes, site: Location::caller() }
    }
}

impl<S, M: Clone> Layer<S> for QueryLayer<M> {
    type Service = QueryService<S, M>;

    fn layer(&self, inner: S) -> Self::Service {
        QueryService { inner, layer: self.clone() }
    }
}

/// A service behind a [`QueryLayer`].
#[derive(Clone)]
pub struct QueryService<S, M = ShutdownManager> {
    inner: S,
    layer: QueryLayer<M>,
}

impl<S, M, Query> Service<Query> for QueryService<S, M>
where
    S: Service<Query, Response: Stream, Error: From<ShutdownInProgress>>,
    M: SelectScope<Query>,
{
    type Response = Tracked<S::Response>;
    type Error = S::Error;
    type Future = ResponseFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, query: Query) -> Self::Future {
        let admission = self.layer.scopes.select(&query).enter(Kind::Stream, self.layer.site);
        ResponseFuture(Opening::new(admission, || self.inner.call(query)))
    }
}

/// The future of a [`QueryService`]. Dropping it drops the handler's future and releases the query.
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture<F>(#[pin] Opening<F>);

impl<F, S, E> Future for ResponseFuture<F>
where
    F: Future<Output = Result<S, E>>,
    E: From<ShutdownInProgress>,
{
    type Output = Result<Tracked<S>, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.project().0.poll(cx).map_ok(|(source, ticket)| Tracked::new(source, Ok(ticket), Wrap))
    }
}

impl<M> fmt::Debug for QueryLayer<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueryLayer").finish_non_exhaustive()
    }
}

impl<S: fmt::Debug, M> fmt::Debug for QueryService<S, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueryService").field("inner", &self.inner).finish_non_exhaustive()
    }
}

impl<F> fmt::Debug for ResponseFuture<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}

//! Admitting a query, and calling its handler.

use std::fmt;
use std::task::{Context, Poll};

use futures_util::Stream;
use tower_service::Service;

use super::{QueryLayer, ResponseFuture};
use crate::scope::ShutdownInProgress;
use crate::stream::ending::{Ending, Wrap};
use crate::stream::{Opening, Revocable, Tracked};

/// A service behind a [`QueryLayer`].
pub struct QueryService<S, Query, E = Wrap, const REVOCABLE: bool = false> {
    pub(super) inner: S,
    pub(super) layer: QueryLayer<Query, E, REVOCABLE>,
}

impl<S, Query, E, const REVOCABLE: bool> QueryService<S, Query, E, REVOCABLE> {
    /// The inner service.
    pub fn get_ref(&self) -> &S {
        &self.inner
    }

    /// The inner service. Queries made on it directly are not tracked.
    pub fn get_mut(&mut self) -> &mut S {
        &mut self.inner
    }

    /// Removes the layer. Streams that it has tracked stay tracked.
    pub fn into_inner(self) -> S {
        self.inner
    }

    fn open(&mut self, query: Query) -> ResponseFuture<S::Future, E, REVOCABLE>
    where
        S: Service<Query>,
        E: Copy,
    {
        let opening = Opening::new(self.layer.admit(&query), || self.inner.call(query));
        ResponseFuture::new(opening, self.layer.ending)
    }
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
        self.open(query)
    }
}

impl<S, Query, E> Service<Query> for QueryService<S, Query, E, true>
where
    S: Service<Query, Response: Stream + Send + 'static, Error: From<ShutdownInProgress>>,
    E: Ending<<S::Response as Stream>::Item> + Copy,
{
    type Response = Revocable<<S::Response as Stream>::Item, E>;
    type Error = S::Error;
    type Future = ResponseFuture<S::Future, E, true>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, query: Query) -> Self::Future {
        self.open(query)
    }
}

impl<S: Clone, Query, E: Copy, const REVOCABLE: bool> Clone
    for QueryService<S, Query, E, REVOCABLE>
{
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), layer: self.layer.clone() }
    }
}

impl<S: fmt::Debug, Query, E, const REVOCABLE: bool> fmt::Debug
    for QueryService<S, Query, E, REVOCABLE>
{
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueryService").field("inner", &self.inner).finish_non_exhaustive()
    }
}

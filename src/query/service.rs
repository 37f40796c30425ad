//! Admitting a query, and calling its handler.

use std::fmt;
use std::task::{Context, Poll};

use tower_layer::Layer;
use tower_service::Service;

use super::answer::StreamOnly;
use super::future::ResponseFuture;
use super::layer::QueryLayer;
use crate::scope::ShutdownInProgress;
use crate::stream::Opening;
use crate::stream::ending::Wrap;

/// A service behind a [`QueryLayer`].
pub struct QueryService<S, Query, E = Wrap, const REVOCABLE: bool = false, A = StreamOnly> {
    inner: S,
    layer: QueryLayer<Query, E, REVOCABLE, A>,
}

impl<S, Query, E, const REVOCABLE: bool, A> QueryService<S, Query, E, REVOCABLE, A> {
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
}

impl<S, Query, E: Copy, const REVOCABLE: bool, A> Layer<S> for QueryLayer<Query, E, REVOCABLE, A> {
    type Service = QueryService<S, Query, E, REVOCABLE, A>;

    fn layer(&self, inner: S) -> Self::Service {
        QueryService { inner, layer: self.clone() }
    }
}

impl<S, Query, E, const REVOCABLE: bool, A, Answer> Service<Query>
    for QueryService<S, Query, E, REVOCABLE, A>
where
    S: Service<Query, Error: From<ShutdownInProgress>>,
    E: Copy,
    ResponseFuture<S::Future, E, REVOCABLE, A>: Future<Output = Result<Answer, S::Error>>,
{
    type Response = Answer;
    type Error = S::Error;
    type Future = ResponseFuture<S::Future, E, REVOCABLE, A>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, query: Query) -> Self::Future {
        let opening = Opening::new(self.layer.admit(&query), || self.inner.call(query));
        ResponseFuture::new(opening, self.layer.ending)
    }
}

impl<S: Clone, Query, E: Copy, const REVOCABLE: bool, A> Clone
    for QueryService<S, Query, E, REVOCABLE, A>
{
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), layer: self.layer.clone() }
    }
}

impl<S: fmt::Debug, Query, E, const REVOCABLE: bool, A> fmt::Debug
    for QueryService<S, Query, E, REVOCABLE, A>
{
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueryService").field("inner", &self.inner).finish_non_exhaustive()
    }
}

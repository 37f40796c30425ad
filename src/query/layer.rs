//! Choosing how queries are tracked.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;

use tower_layer::Layer;

use super::QueryService;
use crate::manager::ShutdownManager;
use crate::registry::Site;
use crate::scope::{Kind, ShutdownInProgress, Ticket};
use crate::stream::ending::{Convert, Wrap};

/// Turns each stream that a service returns into a [`Tracked`](crate::Tracked) one.
///
/// A query counts from the call. While admission is closed it is refused before it reaches the
/// handler, and a handler still at work at the close is abandoned. Both give the service's own
/// error, which must convert from [`ShutdownInProgress`].
#[must_use]
pub struct QueryLayer<Query, E = Wrap, const REVOCABLE: bool = false> {
    select: Select<Query>,
    site: Site,
    pub(super) ending: E,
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
}

impl<Query, const REVOCABLE: bool> QueryLayer<Query, Wrap, REVOCABLE> {
    /// For streams of `Result`s: tracks as [`track_fallible`](ShutdownManager::track_fallible) does.
    pub fn fallible(self) -> QueryLayer<Query, Convert, REVOCABLE> {
        QueryLayer { select: self.select, site: self.site, ending: Convert }
    }
}

impl<Query, E> QueryLayer<Query, E> {
    /// Returns [`Revocable`](crate::Revocable) streams, with the same items. At the close their
    /// sources are dropped without a poll, so a consumer that has stalled cannot keep a database
    /// cursor. The sources must be `Send` and `'static`, and are boxed.
    ///
    /// ```
    /// use futures::stream;
    /// use stream_shutdown::query::QueryLayer;
    /// use stream_shutdown::{BoxError, ShutdownManager};
    /// use tower::{ServiceBuilder, ServiceExt};
    ///
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), BoxError> {
    /// let streams = ShutdownManager::close_immediately();
    /// let bus = ServiceBuilder::new()
    ///     .layer(QueryLayer::new(&streams).revocable())
    ///     .service_fn(|()| async { Ok::<_, BoxError>(stream::repeat("row")) });
    ///
    /// let _never_polled = bus.oneshot(()).await?;
    /// streams.shutdown();
    /// streams.released().await;
    /// # Ok(()) }
    /// ```
    pub fn revocable(self) -> QueryLayer<Query, E, true> {
        QueryLayer { select: self.select, site: self.site, ending: self.ending }
    }
}

impl<Query, E, const REVOCABLE: bool> QueryLayer<Query, E, REVOCABLE> {
    pub(super) fn admit(&self, query: &Query) -> Result<Ticket, ShutdownInProgress> {
        (self.select)(query).enter(Kind::Stream, self.site)
    }
}

impl<S, Query, E: Copy, const REVOCABLE: bool> Layer<S> for QueryLayer<Query, E, REVOCABLE> {
    type Service = QueryService<S, Query, E, REVOCABLE>;

    fn layer(&self, inner: S) -> Self::Service {
        QueryService { inner, layer: self.clone() }
    }
}

// Derived, `Clone` and `Debug` would require the query to have them too.

impl<Query, E: Copy, const REVOCABLE: bool> Clone for QueryLayer<Query, E, REVOCABLE> {
    fn clone(&self) -> Self {
        Self { select: self.select.clone(), ..*self }
    }
}

impl<Query, E, const REVOCABLE: bool> fmt::Debug for QueryLayer<Query, E, REVOCABLE> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueryLayer").finish_non_exhaustive()
    }
}

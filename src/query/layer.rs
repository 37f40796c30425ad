//! Choosing how queries are tracked.

use std::fmt;
use std::marker::PhantomData;
use std::panic::Location;
use std::sync::Arc;

use super::answer::{StreamOnly, WithInitial};
use crate::manager::ShutdownManager;
use crate::registry::Site;
use crate::scope::ShutdownInProgress;
use crate::stream::Registration;
use crate::stream::ending::{Convert, Wrap};

/// Turns each stream that a service returns into a [`Tracked`](crate::Tracked) one.
///
/// A query counts from the call. While admission is closed it is refused before it reaches the
/// handler, and a handler still at work at the close is abandoned. Both give the service's own
/// error, which must convert from [`ShutdownInProgress`].
///
/// A query from [admitted work](crate::Permit::run), such as a request's handler, is admitted during
/// a drain too. The layer must be called by that work's own task to know of it, so put it outside a
/// `Buffer`.
#[must_use]
pub struct QueryLayer<Query, E = Wrap, const REVOCABLE: bool = false, A = StreamOnly> {
    select: Select<Query>,
    site: Site,
    pub(super) ending: E,
    shape: PhantomData<fn() -> A>,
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
        Self {
            select: Arc::new(select),
            site: Location::caller(),
            ending: Wrap,
            shape: PhantomData,
        }
    }
}

impl<Query, E, const REVOCABLE: bool> QueryLayer<Query, E, REVOCABLE> {
    /// For a subscription query whose handler answers with a pair: an initial result, and a stream of
    /// updates. The stream is tracked, and the initial result passes unchanged.
    ///
    /// ```
    /// use futures::{StreamExt, stream};
    /// use stream_shutdown::query::QueryLayer;
    /// use stream_shutdown::{BoxError, ShutdownManager};
    /// use tower::{ServiceBuilder, ServiceExt};
    ///
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), BoxError> {
    /// let streams = ShutdownManager::close_immediately();
    /// let bus = ServiceBuilder::new()
    ///     .layer(QueryLayer::new(&streams).with_initial_result())
    ///     .service_fn(|()| async { Ok::<_, BoxError>((100, stream::iter([110, 120]))) });
    ///
    /// let (balance, mut updates) = bus.oneshot(()).await?;
    /// assert_eq!((balance, updates.next().await.unwrap()?), (100, 110));
    /// # Ok(()) }
    /// ```
    pub fn with_initial_result(self) -> QueryLayer<Query, E, REVOCABLE, WithInitial> {
        QueryLayer { select: self.select, site: self.site, ending: self.ending, shape: PhantomData }
    }
}

impl<Query, const REVOCABLE: bool, A> QueryLayer<Query, Wrap, REVOCABLE, A> {
    /// For streams of `Result`s: tracks as [`track_fallible`](ShutdownManager::track_fallible) does.
    pub fn fallible(self) -> QueryLayer<Query, Convert, REVOCABLE, A> {
        QueryLayer { select: self.select, site: self.site, ending: Convert, shape: PhantomData }
    }
}

impl<Query, E, A> QueryLayer<Query, E, false, A> {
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
    pub fn revocable(self) -> QueryLayer<Query, E, true, A> {
        QueryLayer { select: self.select, site: self.site, ending: self.ending, shape: PhantomData }
    }
}

impl<Query, E, const REVOCABLE: bool, A> QueryLayer<Query, E, REVOCABLE, A> {
    pub(super) fn admit(&self, query: &Query) -> Result<Registration, ShutdownInProgress> {
        Registration::admit((self.select)(query).as_scope(), self.site)
    }
}

// Derived, `Clone` and `Debug` would require the query to have them too.

impl<Query, E: Copy, const REVOCABLE: bool, A> Clone for QueryLayer<Query, E, REVOCABLE, A> {
    fn clone(&self) -> Self {
        Self { select: self.select.clone(), ..*self }
    }
}

impl<Query, E, const REVOCABLE: bool, A> fmt::Debug for QueryLayer<Query, E, REVOCABLE, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueryLayer").finish_non_exhaustive()
    }
}

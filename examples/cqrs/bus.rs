//! The query bus. This is the only place where a query meets the shutdown.

use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use stream_shutdown::ending::Convert;
use stream_shutdown::query::QueryLayer;
use stream_shutdown::{BoxError, Revocable, ShutdownManager};
use tower::util::BoxCloneSyncService;
use tower::{ServiceBuilder, ServiceExt};

use crate::read_side::{Entry, Query, ReadSide};

type Updates = Revocable<Result<Entry, BoxError>, Convert>;

#[derive(Clone)]
pub struct Bus(BoxCloneSyncService<Query, (Entry, Updates), BoxError>);

impl Bus {
    pub fn new(read_side: ReadSide, streams: &ShutdownManager) -> Self {
        // A subscription never ends, so there is no point in waiting for it.
        let subscriptions = streams.scope("subscriptions").grace_period(Duration::ZERO).build();
        let statements = streams.scope("statements").build();
        let layer = QueryLayer::select(move |query: &Query| match query {
            Query::Subscribe { .. } => subscriptions.clone(),
            Query::Statement => statements.clone(),
        });
        let bus = ServiceBuilder::new()
            .layer(layer.with_initial_result().fallible().revocable())
            .service_fn(move |query| read_side.clone().handle(query));
        Self(BoxCloneSyncService::new(bus))
    }

    /// The initial result, followed by the updates.
    pub async fn ask(
        &self,
        query: Query,
    ) -> Result<impl Stream<Item = Result<Entry, BoxError>> + use<>, BoxError> {
        let (initial, updates) = self.0.clone().oneshot(query).await?;
        Ok(stream::iter([Ok(initial)]).chain(updates))
    }
}

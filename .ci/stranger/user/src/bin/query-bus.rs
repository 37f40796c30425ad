//! Streams tracked at a gateway, at a call site, and with a cursor that is saved at the close.

use futures::stream::{self, BoxStream, StreamExt};
use stream_shutdown::ending::Convert;
use stream_shutdown::query::QueryLayer;
use stream_shutdown::{BoxError, Reason, ShutdownInProgress, ShutdownManager, Tracked};
use tower::{ServiceBuilder, ServiceExt};

#[derive(Debug, PartialEq)]
struct ComeBack(Reason);

impl From<ShutdownInProgress> for ComeBack {
    fn from(error: ShutdownInProgress) -> Self {
        Self(error.reason())
    }
}

type Rows = Tracked<BoxStream<'static, Result<u64, ComeBack>>, Convert>;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let streams = ShutdownManager::close_immediately();
    let bus = ServiceBuilder::new()
        .layer(QueryLayer::new(&streams))
        .service_fn(|topic: &'static str| async move { Ok::<_, ComeBack>(stream::repeat(topic)) });
    let mut updates = bus.clone().oneshot("orders").await.expect("admitted");
    assert_eq!(updates.next().await.ok_or("ended")??, "orders");

    let mut rows: Rows = streams.track_fallible(stream::iter(1..).map(Ok).boxed());
    assert_eq!(rows.next().await, Some(Ok(1)));

    let (save, mut saved) = futures::channel::oneshot::channel();
    let mut events = streams
        .activate("orders", |_key| async { Ok::<_, BoxError>(stream::iter(1_u64..)) })
        .passivate(
            0,
            |cursor, event| *cursor = *event,
            |key, _ended, cursor| async move {
                save.send((key, cursor)).map_err(|_| "nobody is listening".into())
            },
        )
        .await?;
    events.next().await;
    events.next().await;

    let report = streams.shutdown().await;
    println!("{report}");
    assert_eq!(report.counts().closed(), 3);
    assert_eq!(updates.next().await.ok_or("ended")?.unwrap_err().reason(), Reason::Closed);
    assert_eq!(rows.collect::<Vec<_>>().await, [Err(ComeBack(Reason::Closed))]);
    assert_eq!(bus.oneshot("orders").await.unwrap_err(), ComeBack(Reason::Refused));

    streams.released().await;
    assert_eq!(saved.try_recv()?, Some(("orders", 2)));
    Ok(())
}

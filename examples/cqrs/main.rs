//! A query bus over cqrs-es shuts down in mid-flight, and its subscriber carries on with a second
//! instance.
//!
//! ```text
//! cargo run --features client,tower --example cqrs
//! ```
//!
//! The lines that begin with "loading" or "storing" are printed by the in-memory store.

mod account;
mod queries;

use std::time::Duration;

use cqrs_es::CqrsFramework;
use futures::TryStreamExt;
use stream_shutdown::ending::Convert;
use stream_shutdown::query::QueryLayer;
use stream_shutdown::{BoxError, Revocable, ShutdownManager, client};
use tower::util::BoxCloneSyncService;
use tower::{ServiceBuilder, ServiceExt};

use self::account::Deposit;
use self::queries::{ACCOUNT, Entry, Query, ReadSide};

const DEPOSITS: usize = 12;

type Answer = Revocable<Result<Entry, BoxError>, Convert>;

struct Instance {
    name: &'static str,
    streams: ShutdownManager,
    bus: BoxCloneSyncService<Query, Answer, BoxError>,
}

impl Instance {
    fn new(name: &'static str, read_side: ReadSide) -> Self {
        let streams = ShutdownManager::with_grace_period(Duration::from_secs(5));
        let subscriptions = streams.scope("subscriptions").grace_period(Duration::ZERO).build();
        let statements = streams.scope("statements").build();
        let layer = QueryLayer::select(move |query: &Query| match query {
            Query::Subscribe { .. } => subscriptions.clone(),
            Query::Statement => statements.clone(),
        });
        let bus = ServiceBuilder::new()
            .layer(layer.fallible().revocable())
            .service_fn(move |query| read_side.clone().handle(query));
        Self { name, streams, bus: BoxCloneSyncService::new(bus) }
    }

    async fn ask(&self, query: Query) -> Result<Answer, BoxError> {
        self.bus.clone().oneshot(query).await
    }

    /// Shuts down while a statement is under way.
    async fn hand_over_to(&self, successor: &Self) -> Result<(), BoxError> {
        let (name, statement) = (self.name, self.ask(Query::Statement).await?);
        println!("{name}: shutting down");
        self.streams.hand_over(successor.name)?;
        let shutdown = self.streams.shutdown();
        if let Err(error) = self.ask(Query::Statement).await {
            println!("{name}: a new query failed: {error}");
        }
        let lines: Vec<_> = statement.try_collect().await?;
        println!("{name}: the statement under way finished, with {} entries", lines.len());
        println!("{name}: {}", shutdown.await);
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let read_side = ReadSide::default();
    let commands =
        CqrsFramework::new(read_side.store.clone(), vec![Box::new(read_side.clone())], ());
    let deposit = async {
        for _ in 0..DEPOSITS {
            commands.execute(ACCOUNT, Deposit(10)).await?;
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    };
    let [first, second] = ["first", "second"].map(|name| Instance::new(name, read_side.clone()));
    tokio::try_join!(deposit, subscribe(&first, &second))?;
    println!("second: {}", second.streams.shutdown().await);
    Ok(())
}

async fn subscribe(first: &Instance, second: &Instance) -> Result<(), BoxError> {
    let mut entries = client::resume(
        0,
        |after, hand_over| async move {
            let instance = if hand_over.is_some() { second } else { first };
            Ok(instance
                .ask(Query::Subscribe { after })
                .await?
                .map_ok(|entry| (instance.name, entry)))
        },
        |after, (_, entry)| *after = entry.sequence,
    )
    .follow_hand_over(|name| name == second.name);

    while let Some((instance, Entry { sequence, balance })) = entries.try_next().await? {
        println!("{instance}: entry {sequence}, balance {balance}");
        match sequence {
            5 => first.hand_over_to(second).await?,
            DEPOSITS => break,
            _ => {}
        }
    }
    Ok(())
}

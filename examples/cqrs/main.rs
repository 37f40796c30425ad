//! A query bus over cqrs-es shuts down in mid-flight, and a second instance carries on.
//!
//! ```text
//! cargo run --features tower --example cqrs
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
use stream_shutdown::{BoxError, Revocable, ShutdownManager, Tracked};
use tokio::sync::watch;
use tower::util::BoxCloneService;
use tower::{ServiceBuilder, ServiceExt};

use self::account::Deposit;
use self::queries::{ACCOUNT, Entries, Entry, Query, ReadSide};

const DEPOSITS: usize = 12;

struct Instance {
    streams: ShutdownManager,
    /// For consumers whose place in a subscription must outlive this instance.
    consumers: ShutdownManager,
    bus: BoxCloneService<Query, Tracked<Entries, Convert>, BoxError>,
}

impl Instance {
    fn new(read_side: ReadSide) -> Self {
        let streams = ShutdownManager::with_grace_period(Duration::from_secs(5));
        let subscriptions = streams.scope("subscriptions").grace_period(Duration::ZERO).build();
        let consumers = streams.scope("consumers").grace_period(Duration::ZERO).build();
        let statements = streams.scope("statements").build();
        let bus = ServiceBuilder::new()
            .layer(
                QueryLayer::select(move |query: &Query| match query {
                    Query::Subscribe { .. } => subscriptions.clone(),
                    Query::Statement => statements.clone(),
                })
                .fallible(),
            )
            .service_fn(move |query| read_side.clone().handle(query));
        Self { streams, consumers, bus: BoxCloneService::new(bus) }
    }

    /// Subscribes from the saved cursor, and saves it again however the subscription ends.
    async fn follow(&self, saved: &watch::Sender<usize>) -> Result<Revocable<Update>, BoxError> {
        let (after, saved, bus) = (*saved.borrow(), saved.clone(), self.bus.clone());
        let subscribe = |_| bus.oneshot(Query::Subscribe { after });
        let advance = |cursor: &mut usize, update: &Update| {
            *cursor = update.as_ref().map_or(*cursor, |entry| entry.sequence);
        };
        let save = async move |account, ended, cursor| {
            println!("passivated {account} at entry {cursor}: {ended:?}");
            saved.send_replace(cursor);
            Ok(())
        };
        self.consumers.activate(ACCOUNT, subscribe).passivate(after, advance, save).await
    }
}

type Update = Result<Entry, BoxError>;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let read_side = ReadSide::default();
    let commands =
        CqrsFramework::new(read_side.store.clone(), vec![Box::new(read_side.clone())], ());
    let deposit = async |times| {
        for _ in 0..times {
            commands.execute(ACCOUNT, Deposit(10)).await?;
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok::<_, BoxError>(())
    };
    deposit(3).await?;

    // Stands in for a table that both instances can reach.
    let cursor = watch::Sender::new(0);
    let (deposited, read) = tokio::join!(deposit(DEPOSITS - 3), async {
        first_instance(Instance::new(read_side.clone()), &cursor).await?;
        second_instance(Instance::new(read_side.clone()), &cursor).await
    });
    deposited.and(read)
}

async fn first_instance(this: Instance, cursor: &watch::Sender<usize>) -> Result<(), BoxError> {
    let mut updates = this.follow(cursor).await?;
    while let Some(entry) = updates.try_next().await? {
        if show("first", entry?) == 5 {
            break;
        }
    }
    let statement = this.bus.clone().oneshot(Query::Statement).await?;

    println!("first: shutting down");
    let shutdown = this.streams.shutdown();
    if let Err(error) = updates.try_next().await {
        println!("first: the subscription ended: {error}");
    }
    if let Err(error) = this.bus.clone().oneshot(Query::Statement).await {
        println!("first: a new query failed: {error}");
    }
    let lines: Vec<_> = statement.try_collect().await?;
    println!("first: the statement under way finished, with {} entries", lines.len());

    shutdown.await;
    this.streams.released().await;
    println!("first: {}", this.streams.report());
    Ok(())
}

async fn second_instance(this: Instance, cursor: &watch::Sender<usize>) -> Result<(), BoxError> {
    let mut updates = this.follow(cursor).await?;
    while let Some(entry) = updates.try_next().await? {
        if show("second", entry?) == DEPOSITS {
            break;
        }
    }
    this.streams.shutdown().await;
    this.streams.released().await;
    println!("second: {}", this.streams.report());
    Ok(())
}

fn show(instance: &str, Entry { sequence, balance }: Entry) -> usize {
    println!("{instance}: entry {sequence}, balance {balance}");
    sequence
}

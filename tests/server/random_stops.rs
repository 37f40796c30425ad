//! A bus, scopes, permits, the layer and `serve` together, with the signal at a random moment.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use axum::extract::{Path, State};
use axum::response::sse::Event;
use axum::response::{IntoResponse, Response, Sse};
use axum::routing::any;
use axum::{Extension, Router};
use fastrand::Rng;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use stream_shutdown::http::ShutdownLayer;
use stream_shutdown::query::QueryLayer;
use stream_shutdown::{Permit, ShutdownInProgress, ShutdownManager};
use tokio::time::{Instant, sleep};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tower::{ServiceBuilder, ServiceExt};

use crate::client::{Client, EVENT_SOURCE, VERSIONS};
use crate::events;
use crate::memory::*;

const GRACE: u64 = 2000;
/// The time between two rows.
const ROW: u64 = 100;

/// The ways in which a handler can get its rows and answer with them.
const WAYS: [&str; 7] = ["plain", "layered", "bus", "tracked", "forwarded", "collected", "spawned"];

#[derive(Clone)]
struct App {
    scope: ShutdownManager,
    /// Handlers that have begun and whose rows have not been dropped yet.
    at_work: Arc<AtomicU64>,
}

struct AtWork(Arc<AtomicU64>);

impl Drop for AtWork {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::SeqCst);
    }
}

type Rows = BoxStream<'static, Result<u64, ShutdownInProgress>>;

async fn handle(
    State(App { scope, at_work }): State<App>,
    Extension(permit): Extension<Permit>,
    Path((way, delay, count)): Path<(String, u64, u64)>,
) -> Result<Response, ShutdownInProgress> {
    at_work.fetch_add(1, Ordering::SeqCst);
    let at_work = AtWork(at_work);
    sleep(ms(delay)).await;
    let source = async_stream::stream! {
        let _at_work = at_work;
        for row in 1..=count {
            sleep(ms(ROW)).await;
            yield row;
        }
    };
    let ask_the_bus = async |source| {
        let bus = ServiceBuilder::new().layer(QueryLayer::new(&scope));
        let bus = bus.service_fn(|source| std::future::ready(Ok::<_, ShutdownInProgress>(source)));
        bus.oneshot(source).await.map(StreamExt::boxed)
    };
    let rows: Rows = match &*way {
        "plain" | "layered" => source.map(Ok).boxed(),
        "bus" => ask_the_bus(source).await?,
        "tracked" => scope.track(source).boxed(),
        "forwarded" => {
            let (mut rows, (sender, receiver)) =
                (ask_the_bus(source).await?, tokio::sync::mpsc::unbounded_channel());
            tokio::spawn(async move {
                while let Some(Ok(row)) = rows.next().await {
                    let _ = sender.send(Ok(row));
                }
            });
            UnboundedReceiverStream::new(receiver).boxed()
        }
        "collected" => {
            stream::iter(ask_the_bus(source).await?.try_collect::<Vec<_>>().await?).map(Ok).boxed()
        }
        _ => {
            let job = async move {
                permit.run(async { scope.track(source).try_collect::<Vec<_>>().await }).await
            };
            stream::iter(tokio::spawn(job).await.unwrap()?).map(Ok).boxed()
        }
    };
    Ok(Sse::new(rows.map_ok(|row| Event::default().data(row.to_string()))).into_response())
}

/// How many rows came, and whether the client would take them for the whole answer.
async fn read(mut client: Client, path: String, is_event_source: bool) -> (u64, bool) {
    let (method, headers): (_, &[_]) =
        if is_event_source { ("GET", &EVENT_SOURCE) } else { ("POST", &[]) };
    let Ok(mut reply) = client.try_send(method, &path, headers, "").await else {
        return (0, false);
    };
    if reply.status() != 200 {
        assert!(reply.status() == 503 && !is_event_source, "{path}: {}", reply.status());
        return (0, false);
    }
    let is_clean = reply.read_to_end().await.is_ok();
    let mut events = events::whole_events(&reply.data);
    let was_told = events.pop_if(|last| last.name == "shutdown").is_some();
    assert!(events.iter().zip(1..).all(|(event, row)| event.data == row.to_string()), "{path}");
    (events.len() as u64, is_clean && !was_told)
}

async fn play(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let builder = ShutdownManager::builder().grace_period(ms(GRACE));
    let streams =
        builder.readiness_delay(ms(rng.u64(..2) * 300)).spread(ms(rng.u64(..2) * 500)).build();
    let scope = streams.scope("outer").build().scope("inner").build();
    let (at_work, handler) = (Arc::<AtomicU64>::default(), any(handle));
    let layered = Router::new()
        .route("/{way}/{delay}/{count}", handler.clone().layer(ShutdownLayer::new(&scope)));
    let app = Router::new()
        .route("/{way}/{delay}/{count}", handler)
        .nest("/inner", layered)
        .with_state(App { scope, at_work: at_work.clone() });
    let server = Memory::http(app, &streams);

    let (began, signal, manager) = (Instant::now(), ms(rng.u64(..1500)), streams.clone());
    streams.shutdown_on(sleep(signal)).unwrap();
    let at_draining = tokio::spawn(async move { (manager.draining().await, Instant::now()).1 });
    let mut requests = Vec::new();
    while requests.len() < 25 && !server.listener.is_closed() {
        let (way, delay) = (rng.choice(WAYS).unwrap(), rng.u64(..600));
        let count = rng.choice([0, 1, 5, 12, 22, 10_000]).unwrap();
        let is_layered = way == "layered" || rng.u8(..4) == 0;
        let path = format!("{}/{way}/{delay}/{count}", if is_layered { "/inner" } else { "" });
        let client = Client::over(server.connect(1 << 16), rng.choice(VERSIONS).unwrap()).await;
        let reading = tokio::spawn(read(client, path.clone(), rng.bool()));
        requests.push((path, began.elapsed(), ms(delay + count * ROW), count, reading));
        sleep(ms(rng.u64(1..250))).await;
    }

    let report = server.report().await;
    let deadline = at_draining.await.unwrap() - began + ms(GRACE);
    let (mut cut, mut most) = (0, 0);
    for (path, sent, takes, count, reading) in requests {
        let (rows, looks_complete) = reading.await.unwrap();
        assert!(rows == count || !looks_complete, "seed {seed}: {path} ended after {rows} rows");
        let fits = sent < signal && sent + takes + ms(5) < deadline;
        assert!(looks_complete || !fits, "seed {seed}: {path}, sent at {sent:?}, was cut");
        cut += u64::from(!looks_complete);
        // A stream that a handler tracks counts beside its request. A request that is closed counts as
        // closed even if its handler then finishes the answer.
        let is_tracked = !path.contains("plain") && !path.contains("layered");
        let is_late = !looks_complete || sent + takes + ms(5) >= deadline;
        most += u64::from(is_late) * (1 + u64::from(is_tracked));
    }
    let counts = report.counts();
    assert_eq!((counts.open(), counts.held(), report.connections_cut()), (0, 0, 0), "seed {seed}");
    let counted = counts.closed() + counts.refused();
    assert!((cut..=most).contains(&counted), "seed {seed}: {cut} cut; {report}");
    assert_eq!(at_work.load(Ordering::SeqCst), 0, "seed {seed}");
}

#[tokio::test(start_paused = true)]
async fn what_fits_is_whole_no_cut_looks_complete_and_the_counts_add_up() {
    for seed in 0..200 {
        play(seed).await;
    }
}

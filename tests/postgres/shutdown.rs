//! A lifecycle over a real PostgreSQL, at `DATABASE_URL`. The server itself says what is still open.

mod service;

use std::process::ExitCode;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use sqlx::postgres::PgConnectOptions;
use sqlx::{Executor, PgPool};
use stream_shutdown::lifecycle::{Lifecycle, LifecycleReport, Phase};
use stream_shutdown::query::QueryLayer;
use stream_shutdown::{BoxError, Reason, ShutdownInProgress, ShutdownManager};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tower::{Layer, ServiceExt, service_fn};

use self::service::{Query, Rows};

const PATIENCE: Duration = Duration::from_secs(10);

/// Looks at the service's sessions from outside its pool.
#[derive(Clone)]
struct Observer {
    pool: PgPool,
    service: &'static str,
}

impl Observer {
    async fn count_sessions(&self, condition: &str) -> i64 {
        let count = format!(
            "SELECT count(*) FROM pg_stat_activity WHERE application_name = $1 AND {condition}"
        );
        sqlx::query_scalar(&count).bind(self.service).fetch_one(&self.pool).await.unwrap()
    }

    /// A dropped transaction is rolled back by a task, so the count takes a moment to fall.
    async fn settled_count(&self, condition: &str) -> i64 {
        let falls_to_zero = async {
            while self.count_sessions(condition).await > 0 {
                sleep(Duration::from_millis(10)).await;
            }
        };
        let _ = timeout(PATIENCE / 4, falls_to_zero).await;
        self.count_sessions(condition).await
    }
}

/// What the database held when the pool's turn came, before it was closed.
#[derive(Debug, PartialEq)]
struct AtClose {
    open_transactions: i64,
    projector_had_stopped: bool,
}

/// Runs the service until a subscriber has had updates and an export has stalled, and stops it.
async fn run(
    name: &'static str,
    revocable: bool,
) -> (LifecycleReport, Arc<OnceLock<AtClose>>, Observer) {
    let url = std::env::var("DATABASE_URL").expect("DATABASE_URL is set by .ci/postgres");
    let server: PgConnectOptions = url.parse().unwrap();
    let create = format!("CREATE DATABASE {name}");
    PgPool::connect_lazy_with(server.clone()).execute(&*create).await.unwrap();
    let options = server.database(name);
    let observer = Observer { pool: PgPool::connect_lazy_with(options.clone()), service: name };
    let pool = PgPool::connect_lazy_with(options.application_name(name));

    let lifecycle = Lifecycle::with_deadline(6 * PATIENCE);
    let at_close = Arc::new(OnceLock::new());
    lifecycle.on_start(Phase::RESOURCES, "pool", {
        let pool = pool.clone();
        async move { Ok(pool.execute(service::SCHEMA).await.map(drop)?) }
    });
    lifecycle.phase_timeout(Phase::RESOURCES, PATIENCE).on_stop(Phase::RESOURCES, "pool", {
        let (pool, observer, at_close) = (pool.clone(), observer.clone(), at_close.clone());
        async move {
            let stopped = sqlx::query_scalar("SELECT stopped_cleanly FROM projection");
            let projector_had_stopped = stopped.fetch_one(&observer.pool).await?;
            let open_transactions = observer.settled_count("xact_start IS NOT NULL").await;
            at_close.get_or_init(|| AtClose { open_transactions, projector_had_stopped });
            pool.close().await;
            Ok(())
        }
    });
    lifecycle.worker(Phase::WORKERS, "projector", {
        let pool = pool.clone();
        |stop| service::project(pool, stop)
    });

    let streams = ShutdownManager::builder()
        .grace_period(Duration::from_millis(200))
        .flush_timeout(PATIENCE / 4)
        .build()
        .register_shutdown(&lifecycle);
    let handler = service_fn(|query| service::handle(pool.clone(), query));
    let ask = async |query| -> Rows {
        let layer = QueryLayer::new(&streams).fallible();
        match revocable {
            true => layer.revocable().layer(handler).oneshot(query).await.unwrap().boxed(),
            false => layer.layer(handler).oneshot(query).await.unwrap().boxed(),
        }
    };

    let ((ready, is_ready), (stop, stopped)) = (oneshot::channel(), oneshot::channel());
    lifecycle.on_ready("clients", async { ready.send(()).map_err(|()| "no clients".into()) });
    let clients = async {
        is_ready.await.unwrap();
        let (mut updates, mut export) = (ask(Query::Subscribe).await, ask(Query::Export).await);
        let first = updates.try_next().await.unwrap().unwrap();
        assert_eq!(updates.try_next().await.unwrap(), Some(first + 1));
        assert_eq!(export.try_next().await.unwrap(), Some(1));
        let stalled = "state = 'idle in transaction' AND query = 'FETCH export'";
        assert_eq!(observer.count_sessions(stalled).await, 1);
        assert_eq!(observer.count_sessions("query LIKE 'LISTEN%'").await, 1);

        stop.send(()).unwrap();
        assert_closed(updates.try_collect::<Vec<_>>().await.unwrap_err());
        export
    };
    let running = lifecycle.run_until(async { stopped.await.unwrap() });
    let both = async { tokio::join!(running, clients) };
    let (report, mut stalled_export) = timeout(9 * PATIENCE, both).await.unwrap();
    assert_closed(stalled_export.try_next().await.unwrap_err());
    (report, at_close, observer)
}

fn assert_closed(error: BoxError) {
    assert_eq!(
        ShutdownInProgress::find(&*error).map(|e| e.reason()),
        Some(Reason::Closed),
        "{error}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn the_pool_closes_last_with_no_transaction_open() {
    let (report, at_close, observer) = run("revoking", true).await;
    assert_eq!(
        at_close.get(),
        Some(&AtClose { open_transactions: 0, projector_had_stopped: true })
    );
    assert_eq!(report.exit_code(), ExitCode::SUCCESS, "{report}");
    assert_eq!((report.streams()[0].counts().closed(), report.streams()[0].held().len()), (2, 0));
    assert_eq!(observer.settled_count("true").await, 0);
}

/// The control: it shows that the test above can see an open transaction.
#[tokio::test(flavor = "multi_thread")]
async fn without_revocation_the_stalled_consumer_keeps_its_transaction() {
    let (report, at_close, _) = run("not_revoking", false).await;
    assert_eq!(
        at_close.get(),
        Some(&AtClose { open_transactions: 1, projector_had_stopped: true })
    );
    assert_eq!(report.streams()[0].held().len(), 1, "{report}");
}

//! Work that begins or ends after the streams have stopped.

use std::future::pending;
use std::process::ExitCode;

use stream_shutdown::ShutdownManager;
use stream_shutdown::lifecycle::{Lifecycle, Phase};
use tokio::time::sleep;

use crate::logs::Logs;
use crate::support::*;

/// Adds a worker whose last job ends a second after it is told to stop, and spawns its bill.
fn bill_at_the_end(
    lifecycle: &Lifecycle,
    phase: Phase,
    streams: &ShutdownManager,
    bill: impl Future<Output: Send> + Send + 'static,
) {
    let bills = streams.scope("bills").build();
    lifecycle.worker(phase, "jobs", async move |stop| {
        stop.await;
        sleep(secs(1)).await;
        bills.spawn(bill);
        Ok(())
    });
}

#[tokio::test(start_paused = true)]
async fn a_task_that_a_phase_spawns_is_waited_for_before_the_next() {
    for phase in [Phase::STREAMS, Phase::WORKERS] {
        let (lifecycle, journal, logs) = (Lifecycle::new(), Journal::new(), Logs::capture());
        // Its own deadline is over before the bill is written.
        let streams = ShutdownManager::builder().flush_timeout(secs(2)).build();
        streams.register_shutdown(&lifecycle);
        bill_at_the_end(&lifecycle, phase, &streams, journal.hook("bill", 6));
        lifecycle.on_stop(Phase::RESOURCES, "pool", journal.hook("pool", 0));
        let report = stop_after(lifecycle, 1).await;
        assert_eq!(journal.lines(), ["bill at 8s", "pool at 8s"]);
        assert_eq!((report.exit_code(), logs.take("WARN").len()), (ExitCode::SUCCESS, 0));

        streams.spawn(async {});
        assert_eq!(logs.take("WARN a task was spawned after the stop").len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn one_that_outlasts_its_phase_is_abandoned_and_not_waited_for_again() {
    for (timeout, has_pool, waited) in
        [(None, true, 20.0), (Some(4), true, 4.0), (None, false, 24.5)]
    {
        let lifecycle = Lifecycle::new();
        let streams = ShutdownManager::close_immediately().register_shutdown(&lifecycle);
        bill_at_the_end(&lifecycle, Phase::WORKERS, &streams, pending::<()>());
        if let Some(timeout) = timeout {
            lifecycle.phase_timeout(Phase::WORKERS, secs(timeout));
        }
        if has_pool {
            lifecycle.on_stop(Phase::RESOURCES, "pool", async { Ok(()) });
        }
        let report = stop_after(lifecycle, 1).await;
        assert_eq!((report.elapsed().as_secs_f64(), report.hurried()), (waited, false));
        assert_eq!(report.exit_code(), ExitCode::FAILURE);
        assert!(report.to_string().contains("abandoned: a task"), "{report}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_task_that_has_had_its_time_does_not_hold_up_a_later_phase() {
    let (lifecycle, journal) = (Lifecycle::new(), Journal::new());
    let streams = ShutdownManager::builder().deadline(secs(9)).build();
    let inner = streams.register_shutdown(&lifecycle);
    streams.spawn(async move { drop((inner.closed().await, inner.spawn(pending::<()>()))) });
    bill_at_the_end(&lifecycle, Phase::WORKERS, &streams, journal.hook("bill", 1));
    lifecycle.on_stop(Phase::RESOURCES, "pool", journal.hook("pool", 0));
    assert_eq!(stop_after(lifecycle, 1).await.exit_code(), ExitCode::FAILURE);
    assert_eq!(journal.lines(), ["bill at 12s", "pool at 12s"]);
}

#[tokio::test(start_paused = true)]
async fn a_job_that_a_worker_sees_to_its_end_is_not_abandoned() {
    let lifecycle = Lifecycle::new();
    let streams = ShutdownManager::close_immediately().register_shutdown(&lifecycle);
    lifecycle.worker(Phase::WORKERS, "jobs", async move |stop| {
        let job = streams.spawn(sleep(secs(22)));
        stop.await;
        Ok(job.await?)
    });
    let report = stop_after(lifecycle, 1).await;
    assert_eq!((report.elapsed(), report.exit_code()), (secs(21), ExitCode::SUCCESS), "{report}");
}

//! Long-lived tasks.

use std::future::pending;
use std::process::ExitCode;

use futures::{StreamExt, TryStreamExt, stream};
use stream_shutdown::lifecycle::{Lifecycle, Phase, Probes, Stop};
use stream_shutdown::{BoxError, ShutdownManager};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::support::*;

const _: () = {
    const fn value<T: Send + Sync + Unpin + Clone + std::fmt::Debug>() {}
    value::<Stop>();
};

/// It takes a second to stop.
fn noted_worker(lifecycle: &Lifecycle, phase: Phase, name: &'static str, journal: &Journal) {
    let journal = journal.clone();
    lifecycle.worker(phase, name, move |mut stop| async move {
        journal.note(&format!("{name} starts"));
        assert!(!stop.is_requested());
        (&mut stop).await;
        assert!(stop.is_requested());
        stop.clone().await;
        stop.await;
        journal.note(&format!("{name} is told"));
        journal.hook(&format!("{name} ends"), 1).await
    });
}

#[tokio::test(start_paused = true)]
async fn a_worker_runs_from_its_phases_start_and_is_awaited_at_its_stop() {
    let (lifecycle, journal) = (Lifecycle::new(), Journal::new());
    noted_worker(&lifecycle, Phase::WORKERS, "projector", &journal);
    lifecycle.on_start(Phase::WORKERS, "checkpoint", journal.hook("checkpoint", 1));
    lifecycle.on_stop(Phase::ANNOUNCE, "dns", journal.hook("dns", 2));
    lifecycle.on_stop(Phase::RESOURCES, "pool", journal.hook("pool", 0));
    let report = stop_after(lifecycle, 60).await;
    let expected = [
        "checkpoint at 1s",
        "projector starts at 1s",
        "dns at 62s",
        "projector is told at 62s",
        "projector ends at 63s",
        "pool at 63s",
    ];
    assert_eq!(journal.lines(), expected);
    assert_eq!(report.exit_code(), ExitCode::SUCCESS);
}

#[tokio::test(start_paused = true)]
async fn one_that_fails_panics_or_returns_fails_readiness_and_stops_the_rest_in_order() {
    type End = fn() -> Result<(), BoxError>;
    let ends: [(End, &str); 3] = [
        (|| Err("no disk".into()), "no disk"),
        (|| panic!("a bug"), "a bug"),
        (|| Ok(()), "it ended before it was told to stop"),
    ];
    for (end, cause) in ends {
        let (lifecycle, journal) = (Lifecycle::new(), Journal::new());
        let manager = ShutdownManager::close_immediately().register_shutdown(&lifecycle);
        lifecycle.worker(Phase::WORKERS, "projector", move |_| async move {
            sleep(secs(5)).await;
            end()
        });
        noted_worker(&lifecycle, Phase::WORKERS, "mailer", &journal);
        lifecycle.on_stop(Phase::ANNOUNCE, "dns", journal.hook("dns", 2));
        lifecycle.on_stop(Phase::RESOURCES, "pool", journal.hook("pool", 0));
        let ready_after = async |seconds| {
            sleep(secs(seconds)).await;
            Probes::new(&manager).readiness().await.is_ok()
        };
        let (report, before, after) =
            tokio::join!(stop_after(lifecycle, 600), ready_after(4), ready_after(6));

        assert_eq!((before, after, report.exit_code()), (true, false, ExitCode::FAILURE));
        let [failure] = report.failures() else { panic!("{report}") };
        assert!(failure.name() == "projector" && report.to_string().contains(cause), "{report}");
        let stops = ["dns at 7s", "mailer is told at 7s", "mailer ends at 8s", "pool at 8s"];
        assert_eq!(journal.lines()[1..], stops);
    }
}

#[tokio::test(start_paused = true)]
async fn one_that_fails_during_the_start_ends_it_and_later_workers_never_run() {
    let (lifecycle, journal) = (Lifecycle::new(), Journal::new());
    lifecycle.worker(Phase::RESOURCES, "lease", |_| async { Err("lost".into()) });
    lifecycle.on_start(Phase::WORKERS, "warm", journal.hook("warm", 5));
    noted_worker(&lifecycle, Phase::WORKERS, "projector", &journal);
    lifecycle.on_ready("announce", journal.hook("announce", 0));
    lifecycle.on_stop(Phase::RESOURCES, "pool", journal.hook("pool", 0));
    let report = stop_after(lifecycle, 600).await;
    let expected = ["\"lease\" failed: lost", "\"warm\" failed: its start was interrupted"];
    assert_eq!(failures(&report), expected);
    assert_eq!(journal.lines(), ["pool at 0ns"]);
}

#[tokio::test(start_paused = true)]
async fn one_that_ignores_the_stop_or_fails_in_it_is_reported() {
    let (lifecycle, journal) = (Lifecycle::new(), Journal::new());
    lifecycle.phase_timeout(Phase::WORKERS, secs(3));
    lifecycle.worker(Phase::WORKERS, "deaf", |_| pending());
    lifecycle.worker(Phase::WORKERS, "clumsy", |stop| async {
        stop.await;
        Err("no checkpoint".into())
    });
    lifecycle.on_stop(Phase::RESOURCES, "pool", journal.hook("pool", 0));
    let report = stop_after(lifecycle, 1).await;
    let expected = ["\"clumsy\" failed: no checkpoint", "\"deaf\" failed: it did not stop in time"];
    assert_eq!(failures(&report), expected);
    assert_eq!(journal.lines(), ["pool at 4s"]);
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_is_closed_under_a_worker_is_a_failure_only_if_the_process_stays() {
    for (stopped, failed) in [("the lifecycle", false), ("the root", false), ("a scope", true)] {
        let lifecycle = Lifecycle::new();
        let root = ShutdownManager::close_immediately();
        let scope = root.scope("feed").build();
        let feed = scope.track(stream::pending::<()>());
        root.register_shutdown(&lifecycle);
        lifecycle.worker(Phase::WORKERS, "reader", |_| async { Ok(feed.try_collect().await?) });
        tokio::spawn(async move {
            sleep(secs(1)).await;
            match stopped {
                "the root" => drop(root.shutdown()),
                "a scope" => drop(scope.shutdown()),
                _ => {}
            }
        });
        let report = stop_after(lifecycle, 2).await;
        assert_eq!(report.failures().len(), usize::from(failed), "{stopped}: {report}");
    }
}

#[tokio::test(start_paused = true)]
async fn one_that_sees_the_reason_to_stop_first_has_not_failed() {
    let (lifecycle, token) = (Lifecycle::new(), CancellationToken::new());
    let cancelled = token.clone().cancelled_owned();
    lifecycle.worker(Phase::WORKERS, "batch", |stop| async move {
        stream::iter(1..=3).take_until(stop).for_each(|n| sleep(secs(n))).await;
        token.cancel();
        Ok(())
    });
    assert_eq!(lifecycle.run_until(cancelled).await.exit_code(), ExitCode::SUCCESS);
}

#[tokio::test(start_paused = true)]
async fn dropping_the_lifecycle_drops_its_workers_and_resolves_their_stops() {
    let (lifecycle, (send, sent)) = (Lifecycle::new(), tokio::sync::oneshot::channel());
    let (kept, dropped) = tokio::sync::oneshot::channel::<()>();
    lifecycle.worker(Phase::WORKERS, "leaky", |stop| async move {
        let _kept = (kept, send.send(stop));
        pending().await
    });
    assert!(tokio::time::timeout(secs(1), stop_after(lifecycle, 600)).await.is_err());
    let stop = sent.await.unwrap();
    assert!(dropped.await.is_err() && stop.is_requested());
    stop.await;
}

#[tokio::test(start_paused = true)]
async fn one_that_begins_by_tracking_a_stream_is_admitted_while_later_phases_start() {
    let (lifecycle, journal) = (Lifecycle::new(), Journal::new());
    let streams = ShutdownManager::close_immediately().register_shutdown(&lifecycle);
    let noted = journal.clone();
    lifecycle.worker(Phase::RESOURCES, "projection", move |_| async move {
        let events = streams.track(stream::iter(["subscribed"]).chain(stream::pending()));
        Ok(events
            .try_for_each(async |event| {
                noted.note(event);
                Ok(())
            })
            .await?)
    });
    lifecycle.on_start(Phase::ANNOUNCE, "dns", journal.hook("up", 3));
    let report = stop_after(lifecycle, 5).await;
    assert_eq!(journal.lines(), ["subscribed at 0ns", "up at 3s"]);
    assert_eq!((failures(&report), report.exit_code()), (vec![], ExitCode::SUCCESS));
}

#[tokio::test(start_paused = true)]
async fn a_consumer_in_the_streams_phase_is_told_when_they_begin_to_drain() {
    let (lifecycle, journal) = (Lifecycle::new(), Journal::new());
    let manager = ShutdownManager::with_grace_period(secs(3));
    let _stream = manager.track_revocable(stream::pending::<()>());
    manager.register_shutdown(&lifecycle);
    noted_worker(&lifecycle, Phase::STREAMS, "consumer", &journal);
    noted_worker(&lifecycle, Phase::WORKERS, "feeder", &journal);
    assert_eq!(stop_after(lifecycle, 10).await.exit_code(), ExitCode::SUCCESS);
    let told = ["consumer is told at 10s", "consumer ends at 11s", "feeder is told at 13s"];
    assert_eq!(journal.lines()[2..5], told);
}

#[tokio::test(start_paused = true)]
async fn a_loop_over_a_stop_that_has_resolved_lets_other_tasks_run() {
    let lifecycle = Lifecycle::new();
    let (sender, receiver) = tokio::sync::oneshot::channel();
    lifecycle.worker(Phase::WORKERS, "looper", |mut stop| async move {
        (&mut stop).await;
        sender.send(stop).map_err(|_| "nobody waits".into())
    });
    assert_eq!(stop_after(lifecycle, 1).await.exit_code(), ExitCode::SUCCESS);
    let mut stop = receiver.await.unwrap();
    assert!(lets_others_run(async || (&mut stop).await).await);
    assert!(lets_others_run(async || stop.clone().await).await);
}

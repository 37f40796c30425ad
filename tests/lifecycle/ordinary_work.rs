//! Nothing is dropped while there is time that nobody else needs, and what is dropped is reported.

use std::future::pending;
use std::process::ExitCode;
use std::time::Duration;

use futures::{StreamExt, stream};
use stream_shutdown::lifecycle::{Lifecycle, Phase};
use stream_shutdown::{BoxError, ShutdownManager};
use tokio::time::sleep;

use crate::logs::Logs;
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_workers_job_that_needs_thirteen_seconds_is_finished() {
    for phase in [Phase::WORKERS, Phase::STREAMS] {
        let (lifecycle, journal, logs) = (Lifecycle::new(), Journal::new(), Logs::capture());
        ShutdownManager::with_grace_period(secs(3)).register_shutdown(&lifecycle);
        let job = journal.hook("job", 13);
        lifecycle.worker(phase, "jobs", async |stop| (stop.await, job.await).1);
        lifecycle.on_stop(Phase::RESOURCES, "pool", journal.hook("pool", 0));
        let report = stop_after(lifecycle, 1).await;
        assert_eq!(journal.lines(), ["job at 14s", "pool at 14s"]);
        assert_eq!(report.exit_code(), ExitCode::SUCCESS);
        let line = format!("INFO the lifecycle has stopped report={report}");
        assert_eq!(logs.take("INFO the lifecycle"), [line]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_phase_keeps_five_seconds_or_half_for_those_after_it() {
    for (deadline, next_at) in [(25, "20s"), (6, "3s"), (120, "115s")] {
        let (lifecycle, journal) = (Lifecycle::with_deadline(secs(deadline)), Journal::new());
        lifecycle.on_stop(Phase::WORKERS, "hangs", pending());
        lifecycle.on_stop(Phase::RESOURCES, "pool", journal.hook("pool", 0));
        assert!(!stop_after(lifecycle, 0).await.hurried());
        assert_eq!(journal.lines(), [format!("pool at {next_at}")]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_last_phase_that_has_anything_to_stop_keeps_nothing() {
    let (lifecycle, journal) = (Lifecycle::new(), Journal::new());
    lifecycle.on_start(Phase::RESOURCES, "nothing to stop", async { Ok(()) });
    lifecycle.on_stop(Phase::WORKERS, "slow", journal.hook("slow", 24));
    assert_eq!(stop_after(lifecycle, 1).await.exit_code(), ExitCode::SUCCESS);
}

#[tokio::test(start_paused = true)]
async fn a_phase_before_the_streams_leaves_them_their_times_and_five_seconds() {
    let lifecycle = Lifecycle::new();
    ShutdownManager::with_grace_period(secs(3)).register_shutdown(&lifecycle);
    lifecycle.on_stop(Phase::ANNOUNCE, "hangs", pending());
    assert_eq!(stop_after(lifecycle, 0).await.elapsed(), secs(25 - 8 - 5));
}

#[tokio::test(start_paused = true)]
async fn a_task_has_the_time_of_the_phase_however_the_stop_began() {
    for is_shut_down_directly in [false, true] {
        let (lifecycle, journal) = (Lifecycle::with_deadline(secs(120)), Journal::new());
        let streams = ShutdownManager::close_immediately().register_shutdown(&lifecycle);
        lifecycle.on_stop(Phase::ANNOUNCE, "registry", journal.hook("registry", 30));
        lifecycle.on_stop(Phase::RESOURCES, "pool", journal.hook("pool", 0));
        streams.scope("bills").build().spawn(journal.hook("task", 100));
        if is_shut_down_directly {
            streams.shutdown_on(sleep(secs(1))).unwrap();
        }
        let report = stop_after(lifecycle, 2).await;
        assert_eq!(journal.lines()[1..], ["task at 100s", "pool at 100s"]);
        assert_eq!(report.exit_code(), ExitCode::SUCCESS);
    }
}

#[tokio::test(start_paused = true)]
async fn an_abandoned_task_is_named_in_a_warning_and_fails_the_exit() {
    let builder = ShutdownManager::builder;
    for (builder, timeout, waited) in [
        (builder(), None, 20),
        (builder(), Some(22), 22),
        (builder().deadline(secs(9)), None, 9),
        (builder().flush_timeout(secs(2)), None, 2),
    ] {
        let (lifecycle, logs) = (Lifecycle::new(), Logs::capture());
        if let Some(timeout) = timeout {
            lifecycle.phase_timeout(Phase::STREAMS, secs(timeout));
        }
        let streams = builder.build().register_shutdown(&lifecycle);
        lifecycle.on_stop(Phase::RESOURCES, "pool", async { Ok(()) });
        let (_task, line) = (streams.spawn(pending::<()>()), line!());
        let report = stop_after(lifecycle, 1).await;
        assert_eq!((report.elapsed(), report.exit_code()), (secs(waited), ExitCode::FAILURE));
        assert!(!report.hurried() && report.failures().is_empty());
        let (warnings, named) =
            (logs.take("WARN"), format!("abandoned: a task or permit from {}:{line}:", file!()));
        assert!(warnings.len() == 1 && warnings[0].contains(&named), "{warnings:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_passivation_hook_that_failed_or_did_not_end_makes_the_stop_unclean() {
    for (takes, succeeds, is_clean) in [(1, true, true), (1, false, false), (9999, true, false)] {
        let lifecycle = Lifecycle::new();
        let streams = ShutdownManager::builder().hook_timeout(Duration::MAX).build();
        let save = async move |_, _, ()| {
            sleep(secs(takes)).await;
            succeeds.then_some(()).ok_or(BoxError::from("the disk is full"))
        };
        let opening = streams.activate((), async |()| Ok::<_, BoxError>(stream::pending::<()>()));
        let _open = opening.passivate((), |(), ()| {}, save).await.unwrap();
        streams.register_shutdown(&lifecycle);
        assert_eq!(stop_after(lifecycle, 1).await.streams()[0].is_clean(), is_clean);
    }
}

#[tokio::test(start_paused = true)]
async fn work_in_flight_may_use_an_empty_scope_that_is_registered_too() {
    let lifecycle = Lifecycle::new();
    let streams = ShutdownManager::with_grace_period(secs(10)).register_shutdown(&lifecycle);
    let queries = streams.scope("queries").build().register_shutdown(&lifecycle);
    let request = async {
        sleep(secs(1)).await;
        let query =
            async { (sleep(secs(5)).await, queries.track(stream::iter([7])).next().await).1 };
        streams.admit().unwrap().run(query).await
    };
    let (report, answer) = tokio::join!(stop_after(lifecycle, 2), request);
    assert_eq!((answer.unwrap().unwrap(), report.elapsed()), (7, secs(4)));
}

//! Which hooks run, and in what order.

use std::error::Error;
use std::future::pending;
use std::process::{ExitCode, Termination};
use std::{fmt, io};

use stream_shutdown::lifecycle::{
    HookFailure, Lifecycle, LifecycleReport, Phase, ProbeFailure, Probes,
};
use stream_shutdown::{ShutdownManager, Stage};
use tokio::time::sleep;

use crate::logs::Logs;
use crate::support::*;

const _: fn(Lifecycle) = |lifecycle| {
    fn shareable<T: Send + Sync + Unpin + fmt::Debug>() {}
    fn spawnable(_: impl Future + Send + 'static) {}
    shareable::<(Lifecycle, LifecycleReport, HookFailure, Phase, Probes, ProbeFailure)>();
    spawnable(lifecycle.hurried());
    spawnable(lifecycle.run());
};

#[test]
fn the_standard_phases_are_a_thousand_apart() {
    assert_eq!(
        [1000, 2000, 3000].map(|places| Phase::RESOURCES.offset(places)),
        [Phase::WORKERS, Phase::STREAMS, Phase::ANNOUNCE]
    );
    assert_eq!(Phase::ANNOUNCE.offset(i32::MAX), Phase::RESOURCES.offset(i32::MAX));
    assert_eq!(format!("{:?}", Lifecycle::default()), "Lifecycle { deadline: None, .. }");
}

#[tokio::test(start_paused = true)]
async fn start_ascends_stop_descends_and_a_phase_runs_concurrently() {
    let (lifecycle, journal, logs) = (Lifecycle::new(), Journal::new(), Logs::capture());
    for (phase, name, seconds) in [
        (Phase::ANNOUNCE, "dns", 1),
        (Phase::RESOURCES, "pool", 3),
        (Phase::RESOURCES.offset(1), "cache", 1),
        (Phase::RESOURCES, "telemetry", 2),
    ] {
        lifecycle.on_start(phase, name, journal.hook(&format!("{name} up"), seconds));
        lifecycle.on_stop(phase, name, journal.hook(&format!("{name} down"), seconds));
    }
    let report = stop_after(lifecycle, 10).await;
    assert_eq!(
        journal.lines().join(", "),
        "telemetry up at 2s, pool up at 3s, cache up at 4s, dns up at 5s, \
         dns down at 11s, cache down at 12s, telemetry down at 14s, pool down at 15s"
    );
    assert_eq!(
        logs.take(""),
        [
            "INFO started",
            "INFO stopping",
            &format!("INFO the lifecycle has stopped report={report}")
        ]
    );
    assert_eq!((report.elapsed(), report.hurried()), (secs(5), false));
    assert_eq!(report.to_string(), "lifecycle ended after 5.000s");
    assert_eq!([report.exit_code(), report.report()], [ExitCode::SUCCESS; 2]);
}

/// In the workers' phase, one part starts at once and one takes a minute.
fn with_slow_workers(journal: &Journal) -> Lifecycle {
    let lifecycle = Lifecycle::new();
    for (phase, name, seconds) in [
        (Phase::RESOURCES, "pool", 1),
        (Phase::WORKERS, "quick", 0),
        (Phase::WORKERS, "slow", 60),
        (Phase::ANNOUNCE, "dns", 0),
    ] {
        lifecycle.on_start(phase, name, journal.hook(&format!("{name} up"), seconds));
        lifecycle.on_stop(phase, name, journal.hook(&format!("{name} down"), 1));
    }
    lifecycle
}

#[tokio::test(start_paused = true)]
async fn a_failed_start_stops_what_had_started_in_reverse_and_is_named() {
    let (journal, logs) = (Journal::new(), Logs::capture());
    let lifecycle = with_slow_workers(&journal);
    let manager = ShutdownManager::builder().readiness_delay(secs(9)).build();
    manager.register_shutdown(&lifecycle);
    lifecycle.on_stop(Phase::WORKERS, "bad", journal.hook("bad down", 0));
    lifecycle.on_start(Phase::WORKERS, "bad", async {
        sleep(secs(2)).await;
        Err("no broker".into())
    });
    let report = lifecycle.run_until(pending()).await;
    sleep(secs(100)).await;
    let unwound = ["pool up at 1s", "quick up at 1s", "quick down at 4s", "pool down at 5s"];
    assert_eq!(journal.lines(), unwound);
    assert_eq!(
        failures(&report),
        [r#""bad" failed: no broker"#, r#""slow" failed: its start was interrupted"#]
    );
    assert_eq!(logs.take("ERROR")[0], r#"ERROR failure="bad" failed: no broker"#);
    assert_eq!(manager.stage(), Stage::Stopped);
    assert_eq!([report.exit_code(), report.report()], [ExitCode::FAILURE; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_stop_during_start_drops_a_hook_after_its_phases_time_and_stops_what_had_started() {
    let journal = Journal::new();
    let report = stop_after(with_slow_workers(&journal), 3).await;
    let unwound = ["pool up at 1s", "quick up at 1s", "quick down at 24s", "pool down at 25s"];
    assert_eq!(journal.lines(), unwound);
    assert_eq!(failures(&report), [r#""slow" failed: its start was interrupted"#]);
}

#[tokio::test(start_paused = true)]
async fn a_start_hook_that_finishes_after_the_stop_is_stopped_and_nothing_more_starts() {
    let journal = Journal::new();
    let (lifecycle, noted) = (with_slow_workers(&journal), journal.clone());
    let manager = ShutdownManager::close_immediately().register_shutdown(&lifecycle);
    lifecycle.phase_timeout(Phase::WORKERS, secs(20));
    lifecycle.worker(Phase::WORKERS, "projector", move |_| noted.hook("projector", 0));
    lifecycle.on_ready("registry", journal.hook("announce", 0));
    let admits = async {
        sleep(secs(50)).await;
        manager.admit().is_ok()
    };
    let (report, admits) = tokio::join!(stop_after(lifecycle, 45), admits);
    let mut lines = journal.lines();
    lines[3..5].sort();
    assert_eq!(
        lines.join(", "),
        "pool up at 1s, quick up at 1s, slow up at 61s, \
         quick down at 62s, slow down at 62s, pool down at 63s"
    );
    assert_eq!((admits, report.exit_code()), (false, ExitCode::SUCCESS));
}

#[tokio::test(start_paused = true)]
async fn a_start_hook_that_fails_after_the_stop_is_named_and_not_stopped() {
    let (lifecycle, journal) = (Lifecycle::new(), Journal::new());
    let attempt = journal.hook("attempt", 2);
    lifecycle.on_start(Phase::RESOURCES, "pool", async { attempt.await.and(Err("no".into())) });
    lifecycle.on_stop(Phase::RESOURCES, "pool", journal.hook("down", 0));
    assert_eq!(failures(&stop_after(lifecycle, 1).await), [r#""pool" failed: no"#]);
    assert_eq!(journal.lines(), ["attempt at 2s"]);
}

#[tokio::test(start_paused = true)]
async fn a_start_hook_that_panics_is_a_failure_of_its_own_phase_only() {
    let (lifecycle, journal) = (Lifecycle::new(), Journal::new());
    lifecycle.on_stop(Phase::RESOURCES, "bad", journal.hook("down", 1));
    lifecycle.on_start(Phase::WORKERS, "bad", async { panic!("a bad hook") });
    let report = lifecycle.run_until(pending()).await;
    let [failure] = report.failures() else { panic!("{report}") };
    assert_eq!((failure.name(), journal.lines()), ("bad", vec!["down at 1s".to_owned()]));
    assert!(failure.cause().to_string().contains("a bad hook"));
}

#[tokio::test(start_paused = true)]
async fn stop_hooks_that_fail_panic_or_hang_are_named_and_the_others_still_run() {
    let (lifecycle, journal) = (Lifecycle::new(), Journal::new());
    lifecycle
        .on_stop(Phase::WORKERS, "fails", async { Err(io::Error::other("disk full").into()) })
        .on_stop(Phase::WORKERS, "panics", async { panic!("a bad hook") })
        .on_stop(Phase::WORKERS, "hangs", pending())
        .on_stop(Phase::WORKERS, "hangs too", pending())
        .on_stop(Phase::WORKERS, "works", journal.hook("works", 2))
        .on_stop(Phase::RESOURCES, "pool", journal.hook("pool", 1));
    let report = stop_after(lifecycle, 0).await;
    assert_eq!(journal.lines(), ["works at 2s", "pool at 21s"]);
    let names: Vec<_> = report.failures().iter().map(HookFailure::name).collect();
    assert_eq!(names, ["fails", "panics", "hangs", "hangs too"]);
    assert!(report.failures()[0].cause().is::<io::Error>());
    assert_eq!(failures(&report)[2], r#""hangs" failed: it did not stop in time"#);
    assert_eq!((report.hurried(), report.exit_code()), (false, ExitCode::FAILURE));
}

#[derive(Debug)]
struct Outer(io::Error);

impl fmt::Display for Outer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("outer")
    }
}

impl Error for Outer {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&self.0)
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_continues_its_causes_chain_without_repeating_it() {
    let lifecycle = Lifecycle::new();
    lifecycle.on_stop(Phase::WORKERS, "a", async { Err(Outer(io::Error::other("inner")).into()) });
    let report = stop_after(lifecycle, 0).await;
    assert_eq!(report.to_string(), r#"lifecycle ended after 0.000s; "a" failed: outer"#);
    assert_eq!(report.failures()[0].source().unwrap().to_string(), "inner");
}

#[tokio::test(start_paused = true)]
async fn a_subscriber_that_panics_skips_no_hook() {
    let _logs = Logs::calling(|| panic!("a bad subscriber"));
    let (lifecycle, journal) = (Lifecycle::with_deadline(secs(2)), Journal::new());
    ShutdownManager::with_grace_period(secs(60)).register_shutdown(&lifecycle);
    lifecycle.phase_timeout(Phase::WORKERS, secs(60)).on_stop(Phase::WORKERS, "hangs", pending());
    lifecycle.on_stop(Phase::RESOURCES, "pool", journal.hook("pool", 0));
    assert!(stop_after(lifecycle, 1).await.hurried());
    assert_eq!(journal.lines(), ["pool at 3.5s"]);
}

#[tokio::test(start_paused = true)]
async fn nothing_starts_if_signals_cannot_be_heard() {
    let (lifecycle, journal) = (Lifecycle::new(), Journal::new());
    lifecycle.on_start(Phase::RESOURCES, "pool", journal.hook("up", 0));
    lifecycle.on_stop(Phase::RESOURCES, "pool", journal.hook("down", 0));
    let report = lifecycle.run_until_signal_or([signal_hook::consts::SIGSEGV]).await;
    let [failure] = &failures(&report)[..] else { panic!("{report}") };
    assert!(failure.starts_with(r#""signals" failed: cannot listen for signal 11: "#), "{failure}");
    assert_eq!(journal.lines(), [""; 0]);
}

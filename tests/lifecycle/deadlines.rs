//! The overall deadline, and those of phases.

use std::future::pending;
use std::process::ExitCode;
use std::time::Duration;

use futures::{FutureExt, stream};
use stream_shutdown::ShutdownManager;
use stream_shutdown::lifecycle::{Lifecycle, Phase};

use crate::logs::Logs;
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn at_the_deadline_hooks_are_hurried_and_managers_are_forced() {
    let (journal, logs) = (Journal::new(), Logs::capture());
    let lifecycle = Lifecycle::with_deadline(secs(25));
    let manager = ShutdownManager::with_grace_period(Duration::MAX);
    let _stream = manager.track(stream::pending::<()>());
    manager.register_shutdown(&lifecycle);
    let (hurry, late, noted) = (lifecycle.hurried(), lifecycle.hurried(), journal.clone());
    lifecycle.phase_timeout(Phase::STREAMS, Duration::MAX).on_stop(
        Phase::STREAMS,
        "a",
        async move {
            hurry.await;
            noted.note("hurried");
            Ok(())
        },
    );
    lifecycle.on_stop(Phase::RESOURCES, "pool", journal.hook("pool", 0));
    let report = stop_after(lifecycle, 100).await;
    assert_eq!(journal.lines(), ["hurried at 125s", "pool at 125.1s"]);
    assert_eq!((report.hurried(), report.exit_code()), (true, ExitCode::FAILURE));
    assert_eq!((failures(&report).len(), late.now_or_never()), (0, Some(())));
    assert!(report.to_string().starts_with(
        "lifecycle ended in a hurry after 25.100s; streams stopped by force after 25.100s: "
    ));
    assert_eq!(logs.take("WARN out"), ["WARN out of time: hurrying"]);
}

#[tokio::test(start_paused = true)]
async fn each_phase_that_is_left_gets_half_a_second() {
    for deadline in [0, 3] {
        let lifecycle = Lifecycle::with_deadline(secs(deadline));
        for phase in [Phase::STREAMS, Phase::WORKERS, Phase::RESOURCES] {
            lifecycle.phase_timeout(phase, Duration::MAX).on_stop(phase, "hangs", pending());
        }
        let report = stop_after(lifecycle, 0).await;
        assert_eq!(report.elapsed(), secs(deadline) + Duration::from_millis(1500));
        assert_eq!(report.failures().len(), 3);
    }
}

#[tokio::test(start_paused = true)]
async fn hurry_never_resolves_after_a_stop_that_was_on_time() {
    let (lifecycle, journal) = (Lifecycle::with_deadline(Duration::MAX), Journal::new());
    let hurry = lifecycle.hurried();
    lifecycle.phase_timeout(Phase::WORKERS, Duration::MAX);
    lifecycle.on_stop(Phase::WORKERS, "slow", journal.hook("slow", 3600));
    assert_eq!(stop_after(lifecycle, 0).await.exit_code(), ExitCode::SUCCESS);
    assert!(tokio::time::timeout(secs(3600), hurry).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_phases_own_timeout_drops_its_hooks() {
    let (lifecycle, journal) = (Lifecycle::new(), Journal::new());
    lifecycle.phase_timeout(Phase::WORKERS, secs(2));
    lifecycle.on_stop(Phase::WORKERS, "slow", journal.hook("slow", 3));
    lifecycle.on_stop(Phase::RESOURCES, "pool", journal.hook("pool", 3));
    let report = stop_after(lifecycle, 0).await;
    assert_eq!(journal.lines(), ["pool at 5s"]);
    assert_eq!(failures(&report), [r#""slow" failed: it did not stop in time"#]);
}

#[tokio::test(start_paused = true)]
async fn only_a_timeout_that_was_asked_for_cuts_a_grace_period_short() {
    for (timeout, taken) in [(None, 15), (Some(4), 4)] {
        let lifecycle = Lifecycle::new();
        timeout.map(|timeout| lifecycle.phase_timeout(Phase::STREAMS, secs(timeout)));
        let manager = ShutdownManager::with_grace_period(secs(15));
        let _stream = manager.track_revocable(stream::pending::<()>());
        manager.register_shutdown(&lifecycle);
        let report = stop_after(lifecycle, 0).await;
        assert_eq!((report.elapsed(), report.exit_code()), (secs(taken), ExitCode::SUCCESS));
        assert_eq!(report.streams()[0].forced(), timeout.is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn the_phases_before_the_streams_share_half_of_the_spare_time() {
    let (lifecycle, journal) = (Lifecycle::with_deadline(secs(13)), Journal::new());
    let manager = ShutdownManager::builder().grace_period(secs(3)).flush_timeout(secs(2)).build();
    // It is never polled, so it takes the grace period and the whole flush timeout.
    let _stream = manager.track(stream::pending::<()>());
    manager.register_shutdown(&lifecycle);
    lifecycle.on_stop(Phase::ANNOUNCE.offset(1), "first", journal.hook("first", 3));
    lifecycle.phase_timeout(Phase::ANNOUNCE, Duration::MAX);
    lifecycle.on_stop(Phase::ANNOUNCE, "hangs", pending());
    lifecycle.on_stop(Phase::RESOURCES, "save", journal.hook("save", 3));
    let report = stop_after(lifecycle, 0).await;
    assert_eq!(journal.lines(), ["first at 3s", "save at 12s"]);
    assert_eq!(failures(&report), [r#""hangs" failed: it did not stop in time"#]);
    assert!(!report.hurried() && !report.streams()[0].forced());
}

#[tokio::test(start_paused = true)]
async fn with_no_spare_time_a_phase_before_the_streams_still_has_half_a_second() {
    let lifecycle = Lifecycle::with_deadline(secs(25));
    ShutdownManager::with_grace_period(Duration::MAX).register_shutdown(&lifecycle);
    lifecycle.on_stop(Phase::ANNOUNCE, "hangs", pending());
    assert_eq!(stop_after(lifecycle, 0).await.elapsed(), Duration::from_millis(500));
}

#[tokio::test(start_paused = true)]
async fn the_deadline_bounds_a_start_hook_too() {
    let lifecycle = Lifecycle::with_deadline(secs(3));
    lifecycle.on_start(Phase::RESOURCES, "hangs", pending());
    let report = stop_after(lifecycle, 60).await;
    assert_eq!((report.elapsed(), report.hurried()), (Duration::from_millis(3500), true));
}

#[test]
fn a_policy_that_cannot_fit_the_deadline_is_warned_of() {
    let logs = Logs::capture();
    let builder = ShutdownManager::builder().readiness_delay(secs(1)).grace_period(secs(2));
    let manager = builder.spread(secs(4)).flush_timeout(secs(8)).build();
    manager.register_shutdown(&Lifecycle::with_deadline(secs(15)));
    assert_eq!(logs.take("WARN"), [""; 0]);
    manager.register_shutdown(&Lifecycle::with_deadline(secs(14)));
    assert_eq!(
        logs.take("WARN"),
        [r#"WARN the policy does not fit the deadline scope="root" needs=15s deadline=14s"#]
    );
}

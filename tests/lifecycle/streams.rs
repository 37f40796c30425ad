//! Managers that are registered with a lifecycle.

use std::future::pending;
use std::process::ExitCode;
use std::time::Duration;

use futures::{StreamExt, stream};
use stream_shutdown::lifecycle::{Lifecycle, Phase};
use stream_shutdown::{BoxError, ShutdownManager, Stage};
use tokio::time::sleep;

use crate::support::*;

const CONFLICT: &str = "a manager that is registered with a lifecycle cannot also listen for \
    signals itself: remove the call to `shutdown_on_signal`";

#[tokio::test(start_paused = true)]
async fn a_manager_admits_after_the_last_start_hook_and_is_unready_from_the_first_stop_hook() {
    let (lifecycle, journal) = (Lifecycle::new(), Journal::new());
    let manager = ShutdownManager::close_immediately();
    let older = manager.scope("older").build();
    let younger = manager.register_shutdown(&lifecycle).scope("younger").build();
    lifecycle.on_start(Phase::ANNOUNCE, "dns", journal.hook("up", 3));
    lifecycle.on_stop(Phase::ANNOUNCE, "dns", journal.hook("down", 2));
    tokio::spawn(stop_after(lifecycle, 5));
    for (stage, admits) in [
        (Stage::Starting, false),
        (Stage::Running, true),
        (Stage::Unready, true),
        (Stage::Stopped, false),
    ] {
        sleep(secs(2)).await;
        for scope in [&manager, &older, &younger] {
            assert_eq!((scope.stage(), scope.admit().is_ok()), (stage, admits));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn neither_a_drain_nor_a_resume_admits_anything_before_the_start() {
    let lifecycle = Lifecycle::new();
    let manager = ShutdownManager::builder().readiness_delay(secs(5)).build();
    manager.register_shutdown(&lifecycle).drain();
    assert!(manager.admit().is_err());
    manager.resume().unwrap();
    assert_eq!((manager.stage(), manager.admit().is_ok()), (Stage::Starting, false));
}

#[tokio::test(start_paused = true)]
async fn later_phases_wait_for_release_and_not_just_for_the_close() {
    let (lifecycle, journal) = (Lifecycle::new(), Journal::new());
    let manager = ShutdownManager::with_grace_period(secs(2));
    let mut stream = manager.track(stream::pending::<()>());
    manager.register_shutdown(&lifecycle).register_shutdown(&lifecycle);
    lifecycle.on_stop(Phase::WORKERS, "bus", journal.hook("bus", 0));
    let slow_consumer = async {
        sleep(secs(6)).await;
        stream.next().await
    };
    let (report, _) = tokio::join!(stop_after(lifecycle, 1), slow_consumer);
    assert_eq!(journal.lines(), ["bus at 6s"]);
    assert_eq!(
        report.to_string(),
        "lifecycle ended after 5.000s; streams stopped after 5.000s: \
         0 finished, 0 dropped, 1 closed, 0 refused, 0 still held"
    );
}

#[tokio::test(start_paused = true)]
async fn the_wait_for_release_is_bounded_and_the_report_says_what_was_held() {
    let builder = ShutdownManager::builder;
    for (builder, milliseconds) in [
        (builder(), 5000),
        (builder().flush_timeout(Duration::ZERO), 0),
        (builder().flush_timeout(Duration::MAX), 25_100),
    ] {
        let (lifecycle, manager) = (Lifecycle::with_deadline(secs(25)), builder.build());
        let (_stream, line) = (manager.track(stream::pending::<()>()), line!());
        manager.register_shutdown(&lifecycle);
        let report = stop_after(lifecycle, 0).await;
        assert_eq!(report.elapsed(), Duration::from_millis(milliseconds));
        assert_eq!(report.streams()[0].held()[0].location().line(), line);
    }
}

#[tokio::test(start_paused = true)]
async fn several_managers_stop_together_and_each_is_reported() {
    let lifecycle = Lifecycle::new();
    let _streams = [2, 3].map(|grace| {
        let manager = ShutdownManager::with_grace_period(secs(grace));
        let stream = manager.track_revocable(stream::pending::<()>());
        manager.register_shutdown(&lifecycle);
        stream
    });
    let report = stop_after(lifecycle, 0).await;
    let taken: Vec<_> = report.streams().iter().map(|report| report.elapsed()).collect();
    assert_eq!((taken, report.elapsed()), (vec![secs(2), secs(3)], secs(3)));
}

/// Handlers cannot be removed, so a refusal must come before any is installed. Trying to install
/// one on this runtime would give a different error.
#[test]
fn a_registered_manager_refuses_signals_before_it_installs_a_handler() {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let _entered = runtime.enter();
    let manager = ShutdownManager::close_immediately().register_shutdown(&Lifecycle::new());
    for manager in [manager.scope("relative").build(), manager] {
        assert_eq!(manager.shutdown_on_signal().unwrap_err().to_string(), CONFLICT);
    }
}

#[test]
fn a_failed_attempt_to_listen_does_not_keep_a_manager_out_of_a_lifecycle() {
    let (lifecycle, manager) = (Lifecycle::new(), ShutdownManager::close_immediately());
    manager.shutdown_on_signal().unwrap_err();
    manager.register_shutdown(&lifecycle);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    assert_eq!(failures(&runtime.block_on(stop_after(lifecycle, 0))), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_lifecycle_does_not_start_with_a_manager_that_listens_for_signals() {
    let (lifecycle, journal) = (Lifecycle::new(), Journal::new());
    let manager = ShutdownManager::close_immediately();
    manager.shutdown_on_signal().unwrap();
    manager.register_shutdown(&lifecycle);
    lifecycle.on_start(Phase::RESOURCES, "pool", journal.hook("up", 0));
    let report = lifecycle.run_until(pending()).await;
    assert_eq!(failures(&report), [format!(r#""root" failed: {CONFLICT}"#)]);
    assert_eq!(journal.lines(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn shutting_a_root_down_directly_stops_the_lifecycle_under_its_deadline() {
    let lifecycle = Lifecycle::with_deadline(secs(3));
    let root = ShutdownManager::with_grace_period(secs(60)).register_shutdown(&lifecycle);
    let tenant = root.scope("tenant").build().register_shutdown(&lifecycle);
    let run = tokio::spawn(lifecycle.run_until(pending()));
    sleep(secs(1)).await;
    let _stream = root.track_revocable(stream::pending::<()>());
    tenant.shutdown();
    root.drain();
    sleep(secs(10)).await;
    assert!(!run.is_finished());

    root.shutdown();
    let report = run.await.unwrap();
    assert_eq!((report.elapsed(), report.hurried()), (secs(3), true));
}

#[tokio::test(start_paused = true)]
async fn a_registered_scope_waits_out_its_parents_readiness_delay() {
    let lifecycle = Lifecycle::new();
    let root = ShutdownManager::builder().readiness_delay(secs(5)).build();
    let scope =
        root.scope("eager").readiness_delay(Duration::ZERO).build().register_shutdown(&lifecycle);
    root.register_shutdown(&lifecycle);
    tokio::spawn(stop_after(lifecycle, 1));
    sleep(secs(4)).await;
    assert_eq!(scope.stage(), Stage::Unready);
}

#[tokio::test(start_paused = true)]
async fn a_cursor_that_is_not_saved_fails_the_exit() {
    for (takes, succeeds, is_saved) in [(1, true, true), (1, false, false), (9999, true, false)] {
        let lifecycle = Lifecycle::new();
        let streams = ShutdownManager::close_immediately().register_shutdown(&lifecycle);
        let save = async move |_, _, ()| {
            sleep(secs(takes)).await;
            succeeds.then_some(()).ok_or(BoxError::from("the disk is full"))
        };
        let subscribe = async {
            sleep(secs(1)).await;
            let opening =
                streams.activate("orders", async |_| Ok::<_, BoxError>(stream::pending::<()>()));
            opening.passivate((), |(), ()| {}, save).await.unwrap()
        };
        let (report, _open) = tokio::join!(stop_after(lifecycle, 2), subscribe);
        assert_eq!(report.exit_code() == ExitCode::SUCCESS, is_saved, "{report}");
    }
}

#[tokio::test]
async fn a_permit_of_another_manager_admits_nothing_before_the_start() {
    let lifecycle = Lifecycle::new();
    let streams = ShutdownManager::close_immediately().register_shutdown(&lifecycle);
    let permit = ShutdownManager::close_immediately().admit().unwrap();
    assert!(permit.run(async { streams.admit() }).await.is_err());
}

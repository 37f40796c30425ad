//! Health and readiness.

use std::future::pending;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use futures::future::join_all;
use stream_shutdown::ShutdownManager;
use stream_shutdown::lifecycle::{Lifecycle, ProbeFailure, Probes};
use tokio::runtime::Builder;
use tokio::time::{Instant, sleep, timeout};

use crate::logs::Logs;
use crate::support::*;

fn probes() -> Probes {
    Probes::from(&ShutdownManager::close_immediately())
}

fn said(result: Result<(), ProbeFailure>) -> String {
    result.map_or_else(|failure| failure.to_string(), |()| "ok".into())
}

#[tokio::test(start_paused = true)]
async fn readiness_follows_the_manager_and_health_does_not() {
    let manager = ShutdownManager::builder().readiness_delay(secs(1)).build();
    let probes = Probes::new(&manager);
    let both = async || [said(probes.health().await), said(probes.readiness().await)];
    assert_eq!(both().await, ["ok", "ok"]);
    let drain = manager.drain();
    assert_eq!(both().await, ["ok", "failing: unready"]);
    drain.await;
    assert_eq!(both().await, ["ok", "failing: drained"]);
    manager.resume().unwrap();
    assert_eq!(both().await, ["ok", "ok"]);
    manager.register_shutdown(&Lifecycle::new());
    assert_eq!(both().await, ["ok", "failing: starting"]);
    manager.force();
    assert_eq!(both().await, ["ok", "failing: stopped"]);
}

#[tokio::test(start_paused = true)]
async fn a_readiness_probe_under_way_fails_the_moment_a_shutdown_begins() {
    let manager = ShutdownManager::close_immediately();
    let probes = Probes::new(&manager).readiness_check("slow", secs(60), pending);
    let began = Instant::now();
    let stop = async {
        sleep(secs(1)).await;
        manager.shutdown();
    };
    let (result, ()) = tokio::join!(probes.readiness(), stop);
    assert_eq!((said(result), began.elapsed()), ("failing: stopped".into(), secs(1)));
}

#[tokio::test(start_paused = true)]
async fn failing_checks_are_named_in_order_and_their_errors_are_only_logged() {
    let logs = Logs::capture();
    let probes = probes()
        .health_check("hangs", secs(2), pending)
        .health_check("passes", Duration::MAX, || async { Ok(()) })
        .health_check("fails", secs(1), || async { Err("password=secret".into()) })
        .health_check("panics", secs(1), || async { panic!("a bad check") })
        .health_check("hangs too", secs(3), pending)
        .readiness_check("cache", Duration::ZERO, pending);
    let began = Instant::now();
    let failure = probes.health().await.unwrap_err();
    assert_eq!(failure.checks().collect::<Vec<_>>(), ["hangs", "fails", "panics", "hangs too"]);
    assert_eq!(failure.to_string(), "failing: hangs, fails, panics, hangs too");
    assert_eq!(began.elapsed(), secs(3));
    assert_eq!(logs.take("WARN")[0], r#"WARN a check failed check="fails" error=password=secret"#);
    assert_eq!(said(probes.readiness().await), "failing: cache");
    assert!(format!("{probes:?}").ends_with(r#"readiness: ["cache"] }"#));
}

#[tokio::test(start_paused = true)]
async fn probes_share_a_run_and_a_later_one_starts_afresh() {
    let runs = Arc::new(AtomicUsize::new(0));
    let counter = runs.clone();
    let probes = probes().health_check("every other", secs(5), move || {
        let run = counter.fetch_add(1, Ordering::SeqCst);
        async move {
            sleep(secs(2)).await;
            if run == 1 { Err("down".into()) } else { Ok(()) }
        }
    });
    for (run, passes) in [(1, true), (2, false), (3, true)] {
        assert!(timeout(secs(1), probes.clone().health()).await.is_err());
        let results = join_all((0..10).map(|_| probes.health())).await;
        assert!(results.iter().all(|result| result.is_ok() == passes));
        assert_eq!(runs.load(Ordering::SeqCst), run);
    }
}

#[tokio::test(start_paused = true)]
async fn a_hanging_check_does_not_pile_up() {
    let probes = probes().health_check("hangs", secs(5), pending);
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    for _ in 0..100 {
        let _ = timeout(Duration::from_millis(300), probes.health()).await;
        assert!(tasks() <= 1);
    }
    sleep(secs(6)).await;
    assert_eq!(tasks(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_check_that_blocks_its_thread_neither_blocks_the_probe_nor_piles_up() {
    let ((unblock, blocked), (started, starts)) = (mpsc::channel::<()>(), mpsc::channel());
    let blocked = Mutex::new(blocked);
    let probes = probes().health_check("blocks", secs(5), move || {
        started.send(()).unwrap();
        let _ = blocked.lock().unwrap().recv_timeout(secs(60));
        async { Ok(()) }
    });
    let other = Builder::new_multi_thread().worker_threads(1).enable_time().build().unwrap();
    let first = probes.clone();
    other.spawn(async move { first.health().await });
    starts.recv_timeout(secs(60)).unwrap();

    let began = Instant::now();
    for _ in 0..3 {
        assert_eq!(said(probes.health().await), "failing: blocks");
    }
    assert_eq!((began.elapsed(), starts.try_iter().count()), (secs(15), 0));
    drop(unblock);
    other.shutdown_background();
}

#[tokio::test]
async fn a_loop_of_probes_that_answer_at_once_lets_other_tasks_run() {
    let manager = ShutdownManager::close_immediately();
    let probes = Probes::new(&manager);
    assert!(lets_others_run(async || probes.health().await.unwrap()).await);
    assert!(lets_others_run(async || probes.readiness().await.unwrap()).await);
    manager.force();
    assert!(lets_others_run(async || drop(probes.readiness().await.unwrap_err())).await);
}

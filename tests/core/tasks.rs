//! Tasks that a stop waits for, and what a report says of work that it did not finish.

use std::future::pending;

use stream_shutdown::{ShutdownManager, Stage};
use tokio::time::sleep;

use crate::logs::Logs;
use crate::support::{Step::*, *};

#[tokio::test(start_paused = true)]
async fn a_task_keeps_a_drain_waiting_and_gives_its_output() {
    let manager = graceful(10);
    let task = manager.spawn(async { (sleep(secs(2)).await, 7).1 });
    let report = manager.shutdown().await;
    assert_eq!((report.elapsed(), counts(&report)), (secs(2), [1, 0, 0, 0, 0]));
    assert!(report.is_clean());
    assert_eq!(task.await.unwrap(), 7);
}

#[tokio::test(start_paused = true)]
async fn a_task_is_never_refused_and_is_counted_as_finished_even_after_the_close() {
    let manager = graceful(1);
    let endless = manager.scope("endless").endless().build();
    let (_stream, mut tasks) = (idle(&manager), Vec::new());
    manager.shutdown();
    for stage in [Stage::Draining, Stage::Stopped] {
        assert_eq!(manager.stage(), stage);
        tasks.extend([&manager, &endless].map(|it| it.spawn(sleep(secs(5)))));
        pass(secs(2)).await;
    }
    assert!(!manager.report().is_clean() && !endless.report().is_clean());
    futures::future::try_join_all(tasks).await.unwrap();
    assert_eq!(counts(&manager.report()), [4, 0, 1, 0, 1]);
    assert!(manager.report().is_clean());
}

#[tokio::test(start_paused = true)]
async fn a_task_is_admitted_work() {
    let manager = graceful(10);
    let (_stream, inner) = (idle(&manager), manager.clone());
    manager.shutdown();
    assert_eq!(manager.spawn(async move { idle(&inner).step() }).await.unwrap(), Waits);
}

#[tokio::test(start_paused = true)]
async fn a_task_that_is_aborted_or_panics_is_released_as_dropped() {
    let manager = graceful(10);
    let aborted = manager.spawn(pending::<()>());
    // Unlike a panic, this prints nothing.
    let panicked = manager.spawn(async { std::panic::resume_unwind(Box::new(())) });
    aborted.abort();
    assert_eq!(counts(&manager.shutdown().await), [0, 2, 0, 0, 0]);
    assert!(aborted.await.unwrap_err().is_cancelled() && panicked.await.unwrap_err().is_panic());
}

#[tokio::test(start_paused = true)]
async fn a_task_from_the_drop_of_a_closed_stream_is_waited_for_with_no_warning() {
    let (manager, logs) = (graceful(0), Logs::capture());
    let inner = manager.clone();
    let mut stream = manager.track(owning(OnDrop(move || drop(inner.spawn(sleep(secs(2)))))));
    manager.shutdown();
    assert_eq!(stream.step(), CLOSED);
    let began = tokio::time::Instant::now();
    manager.released().await;
    assert_eq!((began.elapsed(), logs.take("WARN").len()), (secs(2), 0));

    let (late, line) = (manager.spawn(async { 7 }), line!());
    assert_eq!(late.await.unwrap(), 7);
    let warnings = logs.take("WARN a task was spawned after the stop");
    assert!(warnings[0].contains(&format!("site={}:{line}:", file!())), "{warnings:?}");
}

#[test]
fn a_task_that_is_spawned_outside_a_runtime_runs() {
    let task = graceful(0).spawn(async { (sleep(ms(1)).await, 7).1 });
    assert_eq!(futures::executor::block_on(task).unwrap(), 7);
}

#[tokio::test(start_paused = true)]
async fn a_report_names_unfinished_tasks_by_their_line_and_only_once_the_manager_has_stopped() {
    let manager = graceful(1);
    let (_tasks, line) = ([(); 2].map(|()| manager.spawn(pending::<()>())), line!());
    assert!(manager.report().is_clean());
    let report = manager.shutdown().await;
    let named = format!("; unfinished: 2 tasks or permits from {}:{line}:", file!());
    assert!(!report.is_clean() && report.to_string().contains(&named), "{report}");
}

#[tokio::test(start_paused = true)]
async fn a_task_that_an_earlier_drain_closed_changes_no_count_of_the_next() {
    let manager = graceful(0);
    let task = manager.spawn(sleep(secs(5)));
    manager.drain();
    manager.resume().unwrap();
    let _stream = idle(&manager);
    manager.drain();
    task.await.unwrap();
    assert_eq!(counts(&manager.report()), [0, 0, 1, 0, 1]);
}

#[tokio::test(start_paused = true)]
async fn closed_streams_and_the_permits_of_an_endless_scope_leave_a_stop_clean() {
    let manager = ShutdownManager::close_immediately();
    let _held = (idle(&manager), manager.scope("polls").endless().build().admit().unwrap());
    let report = manager.shutdown().await;
    assert!(report.is_clean() && report.counts().held() == 2, "{report}");
}

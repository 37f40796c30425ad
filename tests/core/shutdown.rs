//! The timeline of a shutdown, and forcing one.

use std::task::Poll;

use stream_shutdown::{ControlError, ShutdownManager, Stage};

use crate::support::{Step::*, *};

#[test]
fn closing_immediately_is_done_at_once_however_many_streams_nobody_polls() {
    let manager = ShutdownManager::close_immediately();
    let mut streams = many(&manager, 5000);
    let report = ready(manager.shutdown());
    assert_eq!((report.stage(), report.forced()), (Stage::Stopped, false));
    assert_eq!(counts(&report), [0, 0, 5000, 0, 5000]);
    assert!(streams.iter_mut().all(|stream| stream.step() == CLOSED));
}

#[tokio::test(start_paused = true)]
async fn a_grace_period_ends_with_its_last_stream() {
    let manager = graceful(10);
    let (source, feed) = source();
    let (mut stream, other, task) = (manager.track(source), idle(&manager), Task::new());
    let mut shutdown = manager.shutdown();
    pass(secs(3)).await;
    drop(other);
    assert!(poll_with(&mut shutdown, &task.waker).is_pending());
    feed.send(1);
    feed.end();
    assert_eq!([stream.step(), stream.step()], [Item(1), End]);
    assert_eq!(task.wakes(), 1);
    let report = ready(shutdown);
    assert_eq!((counts(&report), report.elapsed()), ([1, 1, 0, 0, 0], secs(3)));
}

#[tokio::test(start_paused = true)]
async fn a_grace_period_with_no_streams_is_over_at_once() {
    assert_eq!(ready(graceful(10).shutdown()).elapsed(), secs(0));
}

#[tokio::test(start_paused = true)]
async fn the_rest_are_closed_at_the_deadline_though_future_and_manager_are_dropped() {
    let manager = graceful(10);
    let (mut streams, task) = (many(&manager, 3000), Task::new());
    drop(manager.shutdown());
    drop(manager);
    pass(ms(9999)).await;
    assert!(streams.iter_mut().all(|stream| stream.step_with(&task.waker) == Waits));
    pass(ms(1)).await;
    assert_eq!(task.wakes(), 3000);
    assert!(streams.iter_mut().all(|stream| stream.step() == CLOSED));
}

#[tokio::test(start_paused = true)]
async fn dropping_every_handle_closes_nothing() {
    let mut stream = idle(&ShutdownManager::close_immediately().scope("scope").build());
    pass(secs(3600)).await;
    assert_eq!(stream.step(), Waits);
}

#[test]
fn managers_know_nothing_of_each_other() {
    let other = ShutdownManager::close_immediately();
    let mut stream = idle(&other);
    ShutdownManager::close_immediately().force();
    assert_eq!((stream.step(), other.stage()), (Waits, Stage::Running));
}

#[tokio::test(start_paused = true)]
async fn every_call_shares_the_first_ones_deadline_and_report() {
    let manager = graceful(10);
    let stream = idle(&manager);
    let mut watcher = manager.closed();
    assert!(poll(&mut watcher).is_pending());
    assert_eq!(manager.stage(), Stage::Running);
    let (twin, first) = (watcher.clone(), manager.shutdown());
    pass(secs(4)).await;
    let report = manager.clone().shutdown().await;
    assert_eq!(report.elapsed(), secs(10));
    drop(stream);
    pass(secs(4)).await;
    for future in [first, watcher, twin, manager.shutdown(), manager.closed()] {
        assert_eq!(poll(&mut { future }), Poll::Ready(report.clone()));
    }
}

#[tokio::test(start_paused = true)]
async fn each_watcher_is_woken_in_its_latest_task_and_a_dropped_one_was_forgotten() {
    let manager = ShutdownManager::close_immediately();
    let [old, new, other, gone] = [(); 4].map(|()| Task::new());
    let mut first = manager.closed();
    assert!(poll_with(&mut first, &old.waker).is_pending());
    assert!(poll_with(&mut first, &new.waker).is_pending());
    let mut second = first.clone();
    assert!(poll_with(&mut second, &other.waker).is_pending());
    assert!(poll_with(&mut first.clone(), &gone.waker).is_pending());
    assert!(gone.was_forgotten());
    manager.shutdown();
    assert_eq!([old.wakes(), new.wakes(), other.wakes()], [0, 1, 1]);
}

#[tokio::test(start_paused = true)]
async fn the_readiness_delay_admits_streams_and_comes_before_the_grace_period() {
    let manager = ShutdownManager::builder().readiness_delay(secs(3)).grace_period(secs(5)).build();
    let shutdown = manager.shutdown();
    pass(ms(2999)).await;
    assert_eq!((manager.stage(), manager.time_left()), (Stage::Unready, Some(ms(5001))));
    drop(idle(&manager));
    let mut stream = idle(&manager);
    pass(ms(1)).await;
    assert_eq!(manager.stage(), Stage::Draining);
    assert_eq!((stream.step(), idle(&manager).step()), (Waits, REFUSED));
    let report = shutdown.await;
    assert_eq!((report.elapsed(), counts(&report)), (secs(8), [0, 0, 1, 1, 1]));
}

#[tokio::test(start_paused = true)]
async fn force_skips_delay_grace_and_spread_in_every_scope_and_is_final() {
    let builder = ShutdownManager::builder().readiness_delay(secs(9)).grace_period(secs(9));
    let manager = builder.spread(secs(9)).build();
    let scope = manager.scope("a").readiness_delay(secs(20)).spread(secs(20)).build();
    let mut streams = [idle(&manager), idle(&scope), idle(&scope.scope("b").build())];
    manager.force();
    assert_eq!(streams.each_mut().map(|stream| stream.step()), [FORCED; 3]);
    let report = ready(manager.closed());
    assert_eq!((report.forced(), report.elapsed()), (true, secs(0)));
    assert!(ready(scope.closed()).forced());
    assert_eq!(manager.resume(), Err(ControlError::ShutDown));
}

#[tokio::test(start_paused = true)]
async fn force_ends_a_shutdown_or_a_drain_that_is_under_way() {
    for stop in [ShutdownManager::shutdown, ShutdownManager::drain] {
        let manager = graceful(10);
        let mut stream = idle(&manager);
        let stopping = stop(&manager);
        pass(secs(2)).await;
        manager.force();
        let report = ready(stopping);
        assert_eq!((report.stage(), report.forced()), (Stage::Stopped, true));
        assert_eq!((report.elapsed(), stream.step()), (secs(2), FORCED));
    }
}

#[test]
fn a_stream_keeps_the_reason_that_it_was_first_closed_for() {
    let manager = ShutdownManager::close_immediately();
    let mut stream = idle(&manager);
    manager.shutdown();
    manager.force();
    assert_eq!((stream.step(), ready(manager.closed()).forced()), (CLOSED, false));
}

#[test]
fn closed_is_not_released() {
    let manager = ShutdownManager::close_immediately();
    ready(manager.released());
    let scope = manager.scope("scope").build();
    let (mut own, scoped, task) = (idle(&manager), idle(&scope), Task::new());
    let mut released = Box::pin(manager.released());
    ready(manager.shutdown());
    assert!(poll_with(&mut released, &task.waker).is_pending());
    drop(scoped);
    assert!(poll_with(&mut released, &task.waker).is_pending());
    let wakes = task.wakes();
    assert_eq!((manager.active(), own.step()), (1, CLOSED));
    assert_eq!((manager.active(), task.wakes()), (0, wakes + 1));
    ready(released);
}

#[test]
fn released_needs_no_shutdown() {
    let manager = ShutdownManager::close_immediately();
    let (stream, task) = (idle(&manager), Task::new());
    let mut released = Box::pin(manager.released());
    assert!(poll_with(&mut released, &task.waker).is_pending());
    drop(idle(&manager));
    assert_eq!(task.wakes(), 0);
    drop(stream);
    assert_eq!(task.wakes(), 1);
    ready(released);
}

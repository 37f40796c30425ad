//! Wakers, sources and subscribers that panic or call back.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::task::Poll;
use std::thread;

use futures::stream;
use stream_shutdown::{ShutdownManager, Stage};

use crate::logs::Logs;
use crate::support::{Step::*, *};

/// Takes every lock that the manager has.
fn call_back(manager: &ShutdownManager) {
    drop((idle(manager), manager.scope("again").build(), manager.report()));
    let _ = (poll(&mut manager.closed()), poll(&mut Box::pin(manager.released())));
    manager.hand_over("elsewhere").unwrap();
}

/// Fails instead of hanging.
fn without_deadlock(test: impl FnOnce() + Send + 'static) {
    let (done, finished) = mpsc::channel();
    thread::spawn(move || {
        test();
        done.send(()).unwrap();
    });
    finished.recv_timeout(PATIENCE).expect("it deadlocked or failed");
}

#[tokio::test(start_paused = true)]
async fn a_waker_that_panics_strands_no_other() {
    let manager = graceful(1);
    let (bad, good) = (waker(|| panic!("a bad waker")), Task::new());
    let permit = manager.admit().unwrap();
    let (mut streams, mut waiters) = (many(&manager, 4), Vec::new());
    for (stream, waker) in streams.iter_mut().zip([&bad, &good.waker, &bad, &good.waker]) {
        assert_eq!(stream.step_with(waker), Waits);
        let mut waiter = (manager.closed(), Box::pin(permit.closed()));
        assert!(poll_with(&mut waiter.0, waker).is_pending());
        assert!(poll_with(&mut waiter.1, waker).is_pending());
        waiters.push(waiter);
    }
    assert_eq!(manager.shutdown().await.elapsed(), secs(1));
    assert_eq!(good.wakes(), 6);
    assert!(streams.iter_mut().all(|stream| stream.step() == CLOSED));
}

#[test]
fn a_waker_may_call_back_when_it_is_woken() {
    without_deadlock(|| {
        let manager = ShutdownManager::close_immediately();
        let (handle, (woke, wakes)) = (manager.clone(), mpsc::channel());
        let waker = waker(move || {
            call_back(&handle);
            handle.force();
            woke.send(()).unwrap();
        });
        let (mut stream, mut closed) = (idle(&manager), manager.closed());
        let mut revocable = manager.track_revocable(stream::pending::<u32>());
        let mut released = Box::pin(manager.released());
        assert_eq!([stream.step_with(&waker), revocable.step_with(&waker)], [Waits; 2]);
        assert!(poll_with(&mut closed, &waker).is_pending());
        assert!(poll_with(&mut released, &waker).is_pending());
        manager.shutdown();
        assert_eq!([stream.step(), revocable.step()], [CLOSED; 2]);
        assert_eq!(wakes.try_iter().count(), 4);
    });
}

#[test]
fn a_waker_may_call_back_when_it_is_dropped() {
    without_deadlock(|| {
        let manager = ShutdownManager::close_immediately();
        let (dropped, drops) = mpsc::channel();
        let fresh = || {
            let (manager, dropped) = (manager.clone(), dropped.clone());
            let guard = OnDrop(move || {
                call_back(&manager);
                dropped.send(()).unwrap();
            });
            waker(move || _ = &guard)
        };
        let (mut stream, mut closed) = (idle(&manager), manager.closed());
        let mut revocable = manager.track_revocable(stream::pending::<u32>());
        for _ in 0..2 {
            assert_eq!([stream.step_with(&fresh()), revocable.step_with(&fresh())], [Waits; 2]);
            assert!(poll_with(&mut closed, &fresh()).is_pending());
        }
        drop((stream, closed, revocable));
        assert_eq!(drops.try_iter().count(), 6);
    });
}

#[test]
fn a_source_may_call_back_when_it_is_polled_or_dropped() {
    without_deadlock(|| {
        let manager = ShutdownManager::close_immediately();
        let source = || {
            let (on_poll, on_drop) = (manager.clone(), manager.clone());
            let guard = OnDrop(move || call_back(&on_drop));
            stream::poll_fn(move |_| {
                let _ = &guard;
                call_back(&on_poll);
                Poll::<Option<u32>>::Pending
            })
        };
        let (mut tracked, mut revocable) =
            (manager.track(source()), manager.track_revocable(source()));
        assert_eq!([tracked.step(), revocable.step()], [Waits; 2]);
        manager.shutdown();
        assert_eq!([tracked.step(), revocable.step()], [CLOSED; 2]);
        assert_eq!((manager.track(source()).step(), manager.active()), (REFUSED, 0));
    });
}

#[test]
fn a_source_that_panics_is_released_and_harms_no_other() {
    let manager = ShutdownManager::close_immediately();
    let panics_when_dropped = || owning(OnDrop(|| panic!("a bad drop")));
    let mut polled = manager.track(stream::poll_fn(|_| -> Poll<Option<u32>> { panic!("bad") }));
    let mut dropped = manager.track(panics_when_dropped());
    let mut revoked = manager.track_revocable(panics_when_dropped());
    let mut healthy = idle(&manager);
    assert!(catch_unwind(AssertUnwindSafe(move || polled.step())).is_err());
    manager.shutdown();
    assert!(catch_unwind(AssertUnwindSafe(|| dropped.step())).is_err());
    assert_eq!(([revoked.step(), healthy.step()], manager.active()), ([CLOSED; 2], 0));
}

#[test]
fn a_subscriber_may_call_back() {
    without_deadlock(|| {
        let manager = ShutdownManager::close_immediately();
        let handle = manager.clone();
        let logs = Logs::calling(move || drop((idle(&handle), handle.report())));
        let mut stream = idle(&manager);
        manager.shutdown();
        assert_eq!((stream.step(), logs.take("").len()), (CLOSED, 2));
    });
}

#[tokio::test(start_paused = true)]
async fn a_subscriber_that_panics_does_not_delay_the_deadline() {
    let logs = Logs::calling(|| panic!("a bad subscriber"));
    let manager = graceful(2);
    let mut stream = idle(&manager);
    let report = manager.shutdown().await;
    assert_eq!((report.stage(), report.elapsed()), (Stage::Stopped, secs(2)));
    assert_eq!((stream.step(), logs.take("INFO entered").len()), (CLOSED, 3));
}

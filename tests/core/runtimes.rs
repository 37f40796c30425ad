//! Timers and wake-ups with no runtime, or with one that lets them down.

use std::collections::HashSet;
use std::sync::mpsc;
use std::thread::{self, Thread};

use stream_shutdown::{Reason, ShutdownManager};
use tokio::runtime::{Builder, Runtime};

use crate::support::{Step::*, *};

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_time().build().unwrap()
}

/// Parks the stream. The receiver gets the thread that wakes it.
fn park(stream: &mut Idle) -> mpsc::Receiver<Thread> {
    let (woke, woken) = mpsc::channel();
    assert_eq!(stream.step_with(&waker(move || _ = woke.send(thread::current()))), Waits);
    woken
}

fn assert_closed_by_the_fallback_thread(shut_down: impl FnOnce(&ShutdownManager)) {
    let manager = ShutdownManager::with_grace_period(ms(200));
    let mut stream = idle(&manager);
    let woken = park(&mut stream);
    shut_down(&manager);
    assert_eq!(woken.recv_timeout(PATIENCE).unwrap().name(), Some("stream-shutdown"));
    assert_eq!(stream.step(), CLOSED);
    assert!(futures::executor::block_on(manager.closed()).elapsed() >= ms(200));
}

#[test]
fn the_deadline_holds_with_no_runtime() {
    assert_closed_by_the_fallback_thread(|manager| drop(manager.shutdown()));
}

#[test]
fn the_deadline_holds_when_the_runtime_shuts_down_mid_drain() {
    assert_closed_by_the_fallback_thread(|manager| {
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build();
        runtime.unwrap().block_on(async {
            manager.shutdown();
            settle().await;
        });
    });
}

#[test]
fn the_deadline_holds_on_a_runtime_that_is_already_gone() {
    assert_closed_by_the_fallback_thread(|manager| {
        let handle = runtime().handle().clone();
        let _entered = handle.enter();
        manager.shutdown();
    });
}

#[test]
fn the_deadline_holds_on_a_runtime_with_no_timer() {
    let runtime = Builder::new_multi_thread().worker_threads(1).build().unwrap();
    let manager = ShutdownManager::with_grace_period(ms(200));
    let mut stream = idle(&manager);
    let woken = park(&mut stream);
    runtime.block_on(async { drop(manager.shutdown()) });
    woken.recv_timeout(PATIENCE).unwrap();
    assert_eq!(stream.step(), CLOSED);
}

#[test]
fn a_manager_made_before_any_runtime_uses_the_one_that_stops_it() {
    let manager = graceful(3600);
    let _stream = idle(&manager);
    let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    assert_eq!(runtime.block_on(async { manager.shutdown().await }).elapsed(), secs(3600));
}

#[test]
fn a_lifetime_is_reached_with_no_runtime() {
    let manager = ShutdownManager::builder().max_lifetime(ms(10)).build();
    let mut stream = futures::executor::block_on_stream(idle(&manager));
    assert_eq!(stream.next().unwrap().unwrap_err().reason(), Reason::LifetimeReached);
}

#[test]
fn the_timers_of_many_scopes_share_one_fallback_thread() {
    let manager = ShutdownManager::with_grace_period(ms(10));
    let scopes: Vec<_> = (0..50).map(|_| manager.scope("peer").build()).collect();
    let mut streams: Vec<_> = scopes.iter().map(idle).collect();
    let woken: Vec<_> = streams.iter_mut().map(park).collect();
    let runtime = runtime();
    let entered = runtime.enter();
    scopes.iter().for_each(|scope| drop(scope.shutdown()));
    drop(entered);
    drop(runtime);
    let threads = woken.iter().map(|woken| woken.recv_timeout(PATIENCE).unwrap().id());
    // On a busy machine, a later call of `shutdown` finds an earlier scope overdue and closes it here.
    let others = threads.filter(|&id| id != thread::current().id());
    assert_eq!(others.collect::<HashSet<_>>().len(), 1);
}

/// Parks more streams than the timer closes in one turn. Every thousandth waker panics.
fn park_a_crowd(manager: &ShutdownManager) -> (Vec<Idle>, mpsc::Receiver<usize>) {
    let (mut streams, (woke, woken)) = (many(manager, 5000), mpsc::channel());
    for (number, stream) in streams.iter_mut().enumerate() {
        let woke = woke.clone();
        let waker = waker(move || {
            woke.send(number).unwrap();
            assert!(number % 1000 != 0, "this waker panics");
        });
        assert_eq!(stream.step_with(&waker), Waits);
    }
    (streams, woken)
}

#[test]
fn a_crowd_is_closed_at_once_and_each_is_woken_once() {
    let runtime = Builder::new_multi_thread().worker_threads(3).build().unwrap();
    let manager = ShutdownManager::close_immediately();
    let (streams, woken) = park_a_crowd(&manager);
    let _entered = runtime.enter();
    assert_eq!(ready(manager.shutdown()).counts().closed(), 5000);
    let mut numbers: Vec<_> = std::iter::from_fn(|| woken.recv_timeout(PATIENCE).ok()).collect();
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(0..streams.len()));
}

#[test]
fn a_crowd_is_woken_though_the_runtime_shuts_down_first() {
    for is_already_gone in [false, true] {
        let mut runtime = Builder::new_multi_thread().worker_threads(1).build().ok();
        let handle = runtime.as_ref().unwrap().handle().clone();
        let manager = ShutdownManager::close_immediately();
        let (streams, woken) = park_a_crowd(&manager);
        runtime.take_if(|_| is_already_gone);
        let entered = handle.enter();
        manager.force();
        drop(entered);
        drop(runtime);
        assert_eq!(woken.try_iter().count(), streams.len());
    }
}

#[test]
fn a_crowd_is_woken_before_shutdown_returns() {
    let (runtime, manager) = (runtime(), ShutdownManager::close_immediately());
    let (streams, woken) = park_a_crowd(&manager);
    let _entered = runtime.enter();
    manager.shutdown();
    assert_eq!(woken.try_iter().count(), streams.len());
}

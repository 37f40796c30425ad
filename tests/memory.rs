//! Nothing leaks, and nothing grows without bound.

use std::alloc::System;
use std::task::{Context, Waker};
use std::thread;
use std::time::Duration;

use futures::stream::{self, Pending};
use futures::{FutureExt, StreamExt};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use stream_shutdown::{BoxError, ShutdownManager, Tracked};
use tokio::time::sleep;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const HOUR: Duration = Duration::from_secs(3600);

/// For the test harness's own thread. A leak of one byte a round exceeds it.
const NOISE: isize = 1024;
const ROUNDS: usize = 2000;

/// A little over what a shard keeps: one page of slots, and its index.
const ONE_PAGE: isize = 4096;

fn live() -> isize {
    let stats = ALLOCATOR.stats();
    stats.bytes_allocated as isize - stats.bytes_deallocated as isize
}

#[track_caller]
fn assert_within(before: isize, allowed: isize) {
    let grown = live() - before;
    assert!(grown <= allowed, "grew by {grown} bytes");
}

async fn growth(mut round: impl AsyncFnMut()) -> isize {
    let mut before = 0;
    for rounds in [100, ROUNDS] {
        before = live();
        for _ in 0..rounds {
            round().await;
            // Lets timers that are no longer needed end.
            sleep(Duration::from_millis(1)).await;
        }
    }
    live() - before
}

macro_rules! assert_flat {
    ($round:expr) => {{
        let grown = growth($round).await;
        assert!(grown <= NOISE, "grew by {grown} bytes");
    }};
}

fn many(manager: &ShutdownManager, count: usize) -> Vec<Tracked<Pending<()>>> {
    let mut streams: Vec<_> = (0..count).map(|_| manager.track(stream::pending())).collect();
    let mut cx = Context::from_waker(Waker::noop());
    streams.iter_mut().for_each(|stream| _ = stream.poll_next_unpin(&mut cx));
    streams
}

/// One test, since the allocator's counts are the whole process's.
#[tokio::test(start_paused = true)]
async fn memory_is_bounded_by_what_is_open() {
    a_scope_per_connection_does_not_leak().await;
    a_scope_with_one_stream_takes_under_two_kilobytes_and_gives_it_back();
    dropping_everything_frees_everything().await;
    churn_is_flat().await;
    churn_across_threads_is_flat().await;
    a_spike_is_given_back();
    tracking_and_dropping_in_turn_allocates_nothing();
    lifetimes_leave_nothing_behind().await;
    watchers_and_drains_leave_nothing_behind().await;
}

async fn a_scope_per_connection_does_not_leak() {
    let manager = ShutdownManager::with_grace_period(HOUR);
    let _open = many(&manager, 1);
    let mut number = 0;
    let mut connection = async || {
        number += 1;
        let scope = manager.scope(format!("{number:08}")).build();
        let streams = (many(&scope, 2), many(&scope.scope("below").build(), 1));
        match number % 3 {
            0 => drop((scope, streams)),
            1 => drop((streams, scope)),
            _ => drop(scope.shutdown()),
        }
    };
    assert_flat!(&mut connection);
    manager.drain();
    assert_flat!(&mut connection);
    manager.force();
}

fn a_scope_with_one_stream_takes_under_two_kilobytes_and_gives_it_back() {
    const SCOPES: isize = 10_000;
    let manager = ShutdownManager::with_grace_period(HOUR);
    let connections = |count| {
        let connection = |number| {
            let scope = manager.scope(format!("peer {number}")).grace_period(HOUR / 2).build();
            (many(&scope, 1), scope)
        };
        (0..count).map(connection).collect::<Vec<_>>()
    };
    // The first names are kept as metric labels.
    drop(connections(100));
    let before = live();
    let open = connections(SCOPES);
    assert_within(before, SCOPES * 2000);
    drop(open);
    assert_within(before, NOISE);
}

async fn dropping_everything_frees_everything() {
    let mut number = 0;
    assert_flat!(async || {
        number += 1;
        let manager = ShutdownManager::builder().grace_period(HOUR).max_lifetime(HOUR).build();
        let scope = manager.scope(format!("{number:08}")).build();
        let permit = scope.admit().unwrap();
        assert!(permit.closed().now_or_never().is_none());
        let activation = scope.activate((), |()| async { Ok::<_, BoxError>(stream::repeat(())) });
        let hooked = activation.passivate((), |(), ()| {}, |(), _, ()| async { Ok(()) }).await;
        let streams = (many(&manager, 70), scope.track_revocable(stream::repeat(())), hooked);
        match number % 3 {
            0 => drop(manager.shutdown()),
            1 => manager.force(),
            _ => {}
        }
        drop((manager, scope));
        drop((permit, streams));
    });
}

async fn churn_is_flat() {
    let (manager, mut rng) = (ShutdownManager::close_immediately(), fastrand::Rng::with_seed(1));
    let mut streams = many(&manager, 1000);
    assert_flat!(async || {
        for stream in many(&manager, 20) {
            streams[rng.usize(..1000)] = stream;
        }
    });
}

async fn churn_across_threads_is_flat() {
    let manager = ShutdownManager::close_immediately();
    assert_flat!(async || {
        let streams = many(&manager, 100);
        thread::spawn(move || drop(streams)).join().unwrap();
    });
}

fn a_spike_is_given_back() {
    let manager = ShutdownManager::close_immediately();
    for order in [|_: &mut [_]| {}, <[_]>::reverse, fastrand::shuffle] {
        let before = live();
        let mut streams = many(&manager, 100_000);
        assert!(live() - before > 100_000, "the allocator is not counting");
        assert_within(before, 100_000 * 100);
        order(&mut streams);
        // One stream that stays keeps its own page and the index of pages, and no more.
        streams.truncate(1);
        streams.shrink_to_fit();
        assert_within(before, 200_000);
        drop(streams);
        assert_within(before, ONE_PAGE);
    }
}

fn tracking_and_dropping_in_turn_allocates_nothing() {
    let manager = ShutdownManager::close_immediately();
    let _one_full_page = many(&manager, 64);
    drop(many(&manager, 1));
    let before = ALLOCATOR.stats().allocations;
    (0..ROUNDS).for_each(|_| drop(manager.track(stream::pending::<()>())));
    assert!(ALLOCATOR.stats().allocations - before < ROUNDS / 100);
}

async fn lifetimes_leave_nothing_behind() {
    let manager = ShutdownManager::builder().max_lifetime(HOUR).build();
    assert_flat!(async || drop(many(&manager, 10)));
    assert_flat!(async || drop(many(&manager.scope("connection").build(), 2)));

    let before = live();
    let streams = many(&manager, 10_000);
    sleep(HOUR * 2).await;
    assert_eq!(manager.report().counts().open(), 0);
    drop(streams);
    assert_within(before, ONE_PAGE);
}

async fn watchers_and_drains_leave_nothing_behind() {
    let manager = ShutdownManager::with_grace_period(HOUR);
    let permit = manager.admit().unwrap();
    assert_flat!(async || {
        assert!(manager.closed().now_or_never().is_none());
        assert!(manager.released().now_or_never().is_none());
        assert!(manager.draining().now_or_never().is_none());
        assert!(permit.closed().now_or_never().is_none());
    });
    assert_flat!(async || {
        manager.drain();
        manager.resume().unwrap();
    });
}

//! Trees with thousands of scopes.

use stream_shutdown::{ShutdownManager, Stage};

use crate::logs::Logs;
use crate::support::{Step::*, *};

const SCOPES: usize = 5000;
const ALL: u64 = SCOPES as u64;

/// Scopes with names of their own and a stream each, under a few scopes below `manager`.
fn peers(manager: &ShutdownManager) -> (Vec<ShutdownManager>, Vec<Idle>) {
    let groups = [(); 3].map(|()| manager.scope("group").build());
    let peer = |number: usize| groups[number % 3].scope(number.to_string()).build();
    (0..SCOPES).map(peer).map(|scope| (scope.clone(), idle(&scope))).unzip()
}

#[tokio::test(start_paused = true)]
async fn an_order_holds_for_every_scope_as_soon_as_it_is_given() {
    let manager = graceful(10);
    let (scopes, mut streams) = peers(&manager);
    let shutdown = manager.shutdown();
    assert_eq!(idle(&scopes[SCOPES - 1]).step(), REFUSED);
    assert_eq!(scopes[SCOPES - 2].stage(), Stage::Draining);
    assert_eq!(scopes[SCOPES - 3].time_left(), Some(secs(10)));
    assert_eq!(scopes[SCOPES - 4].scope("new").build().stage(), Stage::Draining);
    streams.truncate(SCOPES - 1000);
    let report = shutdown.await;
    assert_eq!(
        (report.elapsed(), counts(&report)),
        (secs(10), [0, 1000, ALL - 1000, 1, ALL - 1000])
    );
    assert_eq!(report.scopes().count(), SCOPES + 3);
}

#[tokio::test(start_paused = true)]
async fn scopes_that_nobody_uses_still_hear_of_an_order() {
    let manager = graceful(10);
    let (scopes, _streams) = peers(&manager);
    let (mut draining, task) = (Box::pin(scopes[SCOPES - 1].draining()), Task::new());
    assert!(poll_with(&mut draining, &task.waker).is_pending());
    manager.shutdown();
    pass(ms(1)).await;
    assert_eq!(task.wakes(), 1);
}

#[test]
fn closing_immediately_is_done_at_once_however_many_scopes() {
    let manager = ShutdownManager::close_immediately();
    let (scopes, mut streams) = peers(&manager);
    let waiters: Vec<_> = scopes.iter().map(ShutdownManager::closed).collect();
    let report = ready(manager.shutdown());
    assert_eq!((counts(&report), report.held().len()), ([0, 0, ALL, 0, ALL], 16));
    assert!(streams.iter_mut().all(|stream| stream.step() == CLOSED));
    assert!(waiters.into_iter().all(|waiter| counts(&ready(waiter)) == [0, 0, 1, 0, 1]));
}

#[tokio::test(start_paused = true)]
async fn a_resume_and_a_hand_over_reach_every_scope_before_they_return() {
    let manager = graceful(10);
    let (scopes, mut streams) = peers(&manager);
    let drain = manager.drain();
    manager.hand_over("elsewhere").unwrap();
    assert!(scopes.iter().all(|it| it.admit().unwrap_err().hand_over() == Some("elsewhere")));
    manager.resume().unwrap();
    assert_eq!(counts(&ready(drain)), [0, 0, 0, ALL, ALL]);
    assert!(scopes.iter().all(|scope| scope.admit().is_ok()));
    pass(secs(60)).await;
    assert!(streams.iter_mut().all(|stream| stream.step() == Waits));
    assert_eq!(counts(&manager.drain().await), [0, 0, ALL, 0, ALL]);
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_after_a_drain_stops_every_scope() {
    let manager = graceful(1);
    let (scopes, _streams) = peers(&manager);
    let last = scopes[SCOPES - 1].closed();
    manager.drain().await;
    assert_eq!(counts(&ready(manager.shutdown())), [0, 0, ALL, 0, ALL]);
    assert_eq!(ready(last).stage(), Stage::Stopped);
}

#[tokio::test(start_paused = true)]
async fn a_shared_spread_is_even_when_every_scope_has_its_own_deadline() {
    let manager = ShutdownManager::builder().grace_period(secs(1)).spread(secs(10)).build();
    let scope = |number| manager.scope("peer").grace_period(ms(1) * number / 50).build();
    let _streams: Vec<_> = (0..SCOPES as u32).map(|number| idle(&scope(number))).collect();
    manager.shutdown();
    pass(secs(5)).await;
    assert!(open(&manager).abs_diff(ALL / 2) < ALL / 50, "{} are open", open(&manager));
    assert!((secs(10)..=ms(10_100)).contains(&manager.closed().await.elapsed()));
}

#[test]
fn released_is_woken_once_and_active_is_exact_as_scopes_empty() {
    let manager = ShutdownManager::close_immediately();
    let (_scopes, mut streams) = peers(&manager);
    let (mut released, task) = (Box::pin(manager.released()), Task::new());
    assert_eq!(manager.active(), SCOPES);
    assert!(poll_with(&mut released, &task.waker).is_pending());
    while streams.pop().is_some() {
        assert_eq!(task.wakes(), usize::from(streams.is_empty()));
        if streams.len() % 100 == 0 {
            assert_eq!(manager.active(), streams.len());
        }
    }
    ready(released);
}

#[tokio::test(start_paused = true)]
async fn the_log_counts_the_streams_of_every_scope() {
    let logs = Logs::capture();
    let manager = graceful(2);
    let _peers = peers(&manager);
    manager.shutdown();
    pass(ms(1500)).await;
    assert_eq!(
        logs.take("INFO"),
        [
            r#"INFO entered a stage scope="root" stage=draining open=5000"#,
            r#"INFO waiting scope="root" stage=draining open=5000 elapsed=1.0 left=1.0"#,
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn nesting_has_no_limit() {
    const DEPTH: u64 = 10_000;
    let manager = graceful(1);
    let (mut scope, mut streams) = (manager.clone(), Vec::new());
    for _ in 0..DEPTH {
        scope = scope.scope("below").build();
        streams.push(idle(&scope));
    }
    assert_eq!(counts(&manager.shutdown().await), [0, 0, DEPTH, 0, DEPTH]);
    drop((streams, scope));
    assert_eq!(counts(&manager.report()), [0, 0, DEPTH, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn scopes_that_are_removed_as_they_close_are_counted_once() {
    let manager = ShutdownManager::builder().spread(secs(1)).build();
    let (scopes, mut streams) = peers(&manager);
    drop(scopes);
    let mut shutdown = manager.shutdown();
    while poll(&mut shutdown).is_pending() {
        pass(ms(100)).await;
        streams.retain_mut(|stream| stream.step() == Waits);
    }
    assert_eq!((streams.len(), ready(shutdown).counts().closed()), (0, ALL));
}

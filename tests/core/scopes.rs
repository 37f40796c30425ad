//! Child managers.

use futures::FutureExt;
use stream_shutdown::{ShutdownManager, ShutdownReport, Stage};

use crate::support::{Step::*, *};

fn closed_by_scope(report: &ShutdownReport) -> Vec<(&str, u64)> {
    report.scopes().map(|(name, counts)| (name, counts.closed())).collect()
}

#[tokio::test(start_paused = true)]
async fn a_parent_starts_its_scopes_together_waits_for_them_and_bounds_them() {
    let manager = graceful(10);
    let scope = |name, grace| manager.scope(name).grace_period(secs(grace)).build();
    let scopes = [scope("a", 0), scope("b", 5), scope("c", 60), manager.scope("d").build()];
    let _streams = scopes.each_ref().map(idle);
    assert_eq!(manager.active(), 4);
    let report = manager.shutdown().await;
    assert_eq!(scopes.map(|scope| ready(scope.closed()).elapsed()), [0, 5, 10, 10].map(secs));
    assert_eq!(report.elapsed(), secs(10));
    assert_eq!(closed_by_scope(&report), [("a", 1), ("b", 1), ("c", 1), ("d", 1), ("root", 0)]);
}

#[tokio::test(start_paused = true)]
async fn the_last_stream_of_a_grandchild_ends_the_whole_shutdown() {
    for keep_handles in [true, false] {
        let manager = graceful(10);
        let grandchild = manager.scope("a").build().scope("b").build();
        let stream = idle(&grandchild);
        let _handle = keep_handles.then_some(grandchild);
        let mut shutdown = manager.shutdown();
        assert!(poll(&mut shutdown).is_pending());
        drop(stream);
        assert_eq!(counts(&ready(shutdown)), [0, 1, 0, 0, 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_scope_stops_alone_with_the_timing_that_it_inherits() {
    let manager = ShutdownManager::builder().readiness_delay(secs(1)).grace_period(secs(4)).build();
    let (tenant, sibling) = (manager.scope("a").build(), manager.scope("b").build());
    let below = tenant.scope("c").build();
    let mut streams = [&manager, &sibling, &tenant, &below].map(idle);
    let report = tenant.shutdown().await;
    assert_eq!((report.elapsed(), closed_by_scope(&report)), (secs(5), vec![("a", 1), ("c", 1)]));
    assert_eq!(streams.each_mut().map(|stream| stream.step()), [Waits, Waits, CLOSED, CLOSED]);
    assert_eq!([manager.stage(), sibling.stage()], [Stage::Running; 2]);

    // What ended before the parent began to drain is not the parent's to report.
    assert_eq!(counts(&manager.shutdown().await), [0, 0, 2, 0, 2]);
}

#[tokio::test(start_paused = true)]
async fn forcing_a_scope_leaves_its_parent_running() {
    let manager = graceful(5);
    let scope = manager.scope("a").build();
    let (mut own, mut scoped) = (idle(&manager), idle(&scope));
    scope.force();
    assert_eq!((own.step(), scoped.step(), manager.stage()), (Waits, FORCED, Stage::Running));
}

#[tokio::test(start_paused = true)]
async fn no_scope_drains_before_its_parents_readiness_delay_ends() {
    let manager = ShutdownManager::builder().readiness_delay(secs(3)).grace_period(secs(9)).build();
    let scope = |delay| manager.scope("a").readiness_delay(secs(delay)).grace_period(secs(1));
    let scopes = [0, 5, 60].map(|delay| scope(delay).build());
    let _streams = scopes.each_ref().map(idle);
    manager.shutdown().await;
    assert_eq!(scopes.map(|scope| ready(scope.closed()).elapsed()), [4, 6, 12].map(secs));
}

#[tokio::test(start_paused = true)]
async fn a_scope_admits_at_birth_only_if_its_parent_does() {
    let manager = ShutdownManager::builder().readiness_delay(secs(3)).grace_period(secs(5)).build();
    let mut drain = manager.drain();
    pass(secs(1)).await;
    let early = manager.scope("early").build();
    let mut stream = idle(&early);
    assert_eq!((early.stage(), stream.step()), (Stage::Unready, Waits));
    pass(secs(2)).await;
    let late = manager.scope("late").build();
    assert_eq!((early.stage(), idle(&late).step()), (Stage::Draining, REFUSED));
    assert_eq!(late.stage(), Stage::Draining);
    assert!(poll(&mut drain).is_pending());
    assert_eq!((drain.await.elapsed(), stream.step()), (secs(8), CLOSED));
    assert_eq!(late.stage(), Stage::Drained);
    manager.resume().unwrap();
    assert_eq!(idle(&late).step(), Waits);
    manager.force();
    assert_eq!(ready(manager.scope("last").build().closed()).stage(), Stage::Stopped);
}

#[tokio::test(start_paused = true)]
async fn a_scopes_own_stop_is_clipped_by_its_parents_later_one() {
    let manager = graceful(2);
    let scope = manager.scope("a").grace_period(secs(60)).build();
    let _stream = idle(&scope);
    let own = scope.shutdown();
    pass(secs(1)).await;
    assert_eq!(manager.shutdown().await.elapsed(), secs(2));
    assert_eq!(ready(own).elapsed(), secs(3));
}

#[tokio::test(start_paused = true)]
async fn scopes_that_were_dropped_empty_do_not_hold_or_appear_in_a_shutdown() {
    let manager = graceful(5);
    drop(manager.scope("unused").build());
    drop(idle(&manager.scope("used").build().scope("below").build()));
    let stopped = manager.scope("stopped").build();
    stopped.shutdown();
    drop(stopped);
    assert_eq!(closed_by_scope(&ready(manager.shutdown())), [("root", 0)]);
}

#[test]
fn a_watcher_keeps_a_dropped_scope_within_its_parents_reach() {
    let manager = ShutdownManager::close_immediately();
    let closed = manager.scope("a").build().closed();
    manager.shutdown();
    assert_eq!(ready(closed).stage(), Stage::Stopped);
}

#[test]
fn scopes_with_one_name_are_merged_whether_or_not_they_are_gone() {
    let manager = ShutdownManager::close_immediately();
    let mut streams: Vec<_> = (0..4).map(|_| idle(&manager.scope("peer").build())).collect();
    assert_eq!(closed_by_scope(&ready(manager.shutdown())), [("peer", 4), ("root", 0)]);
    streams.truncate(1);
    assert_eq!(closed_by_scope(&manager.report()), [("peer", 4), ("root", 0)]);
}

#[test]
fn only_64_names_of_departed_scopes_are_kept() {
    let manager = ShutdownManager::close_immediately();
    let names = (0..100).chain([0]).map(|number| format!("{number:03}"));
    let streams: Vec<_> = names.map(|name| idle(&manager.scope(name).build())).collect();
    manager.shutdown();
    drop(streams);
    let report = manager.report();
    let scopes = closed_by_scope(&report);
    assert_eq!(scopes.len(), 65);
    assert_eq!([scopes[0], scopes[63], scopes[64]], [("000", 2), ("063", 1), ("root", 36)]);
}

#[tokio::test(start_paused = true)]
async fn a_scope_with_a_longer_readiness_delay_admits_until_it_ends() {
    let manager = graceful(9);
    let scope = manager.scope("slow").readiness_delay(secs(5)).build();
    manager.shutdown();
    pass(ms(4999)).await;
    assert!(scope.admit().is_ok() && manager.admit().is_err());
    pass(ms(1)).await;
    assert!(scope.admit().is_err());
}

#[tokio::test(start_paused = true)]
async fn a_scope_hears_when_its_parents_deadline_is_brought_forward() {
    let manager = graceful(9);
    let scope = manager.scope("a").build();
    let (_stream, mut stages) = (idle(&scope), scope.stages());
    for grace in [9, 2] {
        manager.drain_within(secs(grace));
        let notice = ready(futures::StreamExt::next(&mut stages)).unwrap();
        assert_eq!((notice.stage(), notice.time_left()), (Stage::Draining, Some(secs(grace))));
    }
}

#[tokio::test(start_paused = true)]
async fn a_root_hears_at_once_of_its_last_stream_after_a_scope_has_come_and_gone() {
    for is_stopping in [true, false] {
        let manager = graceful(10);
        let stream = idle(&manager);
        let mut wait = match is_stopping {
            true => manager.shutdown().map(drop).boxed(),
            false => manager.released().boxed(),
        };
        assert!(poll(&mut wait).is_pending());
        drop(manager.scope("brief").build());
        drop(stream);
        assert!(poll(&mut wait).is_ready(), "{is_stopping}");
    }
}

#[test]
fn a_running_root_hears_that_a_scope_has_released_its_stream() {
    let manager = graceful(10);
    let scope = manager.scope("below").build();
    let stream = idle(&scope);
    let mut released = manager.released().boxed();
    assert!(poll(&mut released).is_pending());
    drop(stream);
    assert!(poll(&mut released).is_ready());
}

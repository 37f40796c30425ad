//! Closing streams at an even rate.

use std::time::Duration;

use stream_shutdown::{ShutdownManager, Stage};

use crate::support::*;

fn spreading(seconds: u64) -> ShutdownManager {
    ShutdownManager::builder().spread(secs(seconds)).build()
}

/// Asserts that `expected` streams, within 2%, are closed in each of the next `windows`.
async fn assert_rate(manager: &ShutdownManager, windows: u32, window: Duration, expected: u64) {
    for number in 0..windows {
        let before = open(manager);
        pass(window).await;
        let closed = before - open(manager);
        assert!(closed.abs_diff(expected) <= expected / 50, "{closed} in window {number}");
    }
}

#[tokio::test(start_paused = true)]
async fn ten_thousand_streams_over_ten_seconds_is_a_thousand_a_second() {
    let manager = ShutdownManager::builder().grace_period(secs(2)).spread(secs(10)).build();
    let _streams = many(&manager, 10_000);
    let shutdown = manager.shutdown();
    pass(ms(1999)).await;
    assert_eq!(open(&manager), 10_000);
    pass(ms(1)).await;
    assert_eq!((manager.stage(), manager.time_left()), (Stage::Closing, Some(secs(0))));
    assert_eq!(idle(&manager).step(), REFUSED);
    assert_rate(&manager, 100, ms(100), 100).await;
    let report = ready(shutdown);
    assert_eq!((report.elapsed(), report.counts().closed()), (secs(12), 10_000));
}

#[tokio::test(start_paused = true)]
async fn a_few_streams_are_closed_at_two_hundred_a_second() {
    let manager = spreading(10);
    let mut streams = many(&manager, 7);
    assert_eq!(manager.shutdown().await.elapsed(), ms(30));
    assert!(streams.iter_mut().all(|stream| stream.step() == CLOSED));
}

#[tokio::test(start_paused = true)]
async fn a_rate_above_one_batch_a_step_is_kept() {
    let manager = ShutdownManager::builder().spread(ms(20)).build();
    let _streams = many(&manager, 12_000);
    manager.shutdown();
    assert_rate(&manager, 4, ms(5), 3000).await;
}

#[tokio::test(start_paused = true)]
async fn a_runtime_that_stalls_catches_up_and_no_more() {
    let manager = spreading(10);
    let _streams = many(&manager, 20_000);
    manager.shutdown();
    settle().await;
    tokio::time::advance(secs(5)).await;
    settle().await;
    assert!((11_000..19_990).contains(&open(&manager)), "it is still catching up");
    tokio::time::advance(secs(1)).await;
    pass(ms(5)).await;
    assert!(open(&manager).abs_diff(8000) <= 50, "{} are open", open(&manager));
}

#[tokio::test(start_paused = true)]
async fn the_rate_falls_when_streams_leave_by_themselves() {
    let manager = spreading(4);
    let mut streams = many(&manager, 4000);
    manager.shutdown();
    streams.truncate(2000);
    assert_rate(&manager, 4, secs(1), 500).await;
}

#[tokio::test(start_paused = true)]
async fn scopes_without_a_spread_share_their_parents_pace() {
    let manager = spreading(10);
    let _streams: Vec<_> = (0..40).map(|_| many(&manager.scope("peer").build(), 10)).collect();
    manager.shutdown();
    assert_rate(&manager, 2, secs(1), 200).await;
}

#[tokio::test(start_paused = true)]
async fn a_shared_pace_meets_the_earlier_end_first() {
    let manager = ShutdownManager::builder().grace_period(secs(1)).spread(secs(2)).build();
    let early = manager.scope("early").grace_period(secs(0)).build();
    let _streams = (many(&manager, 1000), many(&early, 2000));
    manager.shutdown();
    assert_rate(&manager, 6, ms(500), 500).await;
    assert!((ms(1990)..=secs(2)).contains(&ready(early.closed()).elapsed()));
}

#[tokio::test(start_paused = true)]
async fn a_scope_with_its_own_spread_has_its_own_pace_within_its_parents_end() {
    let manager = spreading(4);
    let scopes = [0, 2, 60].map(|spread| manager.scope("a").spread(secs(spread)).build());
    let _streams = scopes.each_ref().map(|scope| many(scope, 2000));
    manager.shutdown();
    assert_eq!(open(&scopes[0]), 0);
    assert_rate(&scopes[1], 1, secs(1), 1000).await;
    assert_rate(&scopes[2], 3, secs(1), 500).await;
    assert_eq!(manager.stage(), Stage::Stopped);
}

#[tokio::test(start_paused = true)]
async fn a_scope_that_stops_alone_is_paced_by_the_spread_it_inherits() {
    let scope = spreading(2).scope("a").build();
    let _streams = many(&scope, 2000);
    scope.shutdown();
    assert_rate(&scope, 2, secs(1), 1000).await;
}

#[tokio::test(start_paused = true)]
async fn force_closes_the_rest_of_a_spread() {
    let manager = spreading(10);
    let mut streams = many(&manager, 100);
    manager.shutdown();
    manager.force();
    let forced = streams.iter_mut().map(|stream| stream.step()).filter(|step| *step == FORCED);
    assert_eq!(forced.count(), 99);
}

#[tokio::test(start_paused = true)]
async fn a_step_that_spans_scopes_or_threads_closes_no_more_than_is_due() {
    for has_scopes in [false, true] {
        let manager = ShutdownManager::builder().spread(ms(25)).build();
        let _streams = [(); 8].map(|()| {
            let scope = if has_scopes { manager.scope("a").build() } else { manager.clone() };
            std::thread::spawn(move || many(&scope, 1000)).join().unwrap()
        });
        manager.shutdown();
        assert_rate(&manager, 5, ms(5), 1600).await;
    }
}

#[tokio::test(start_paused = true)]
async fn other_tasks_get_a_turn_while_many_streams_are_closed() {
    let manager = graceful(1);
    let _streams = [(); 8].map(|()| many(&manager.scope("a").build(), 1000));
    manager.shutdown();
    settle().await;
    let mut seen = vec![open(&manager)];
    tokio::time::sleep(secs(1)).await;
    while seen.last() != Some(&0) {
        seen.push(open(&manager));
        tokio::task::yield_now().await;
    }
    assert!(seen.windows(2).all(|pair| pair[0] - pair[1] <= 2048), "{seen:?}");
}

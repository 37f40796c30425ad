//! A deadline that is too short for the other times.

use std::time::Duration;

use stream_shutdown::ShutdownManager;

use crate::logs::Logs;
use crate::support::{Step::*, *};

#[tokio::test(start_paused = true)]
async fn it_cuts_the_other_times_short_and_leaves_a_second_to_flush() {
    for (delay, grace, deadline, closed_at) in [
        (0, 3, 9, 3000),
        (0, 7, 9, 7000),
        (0, 60, 9, 8000),
        (60, 3, 9, 8000),
        (0, 3, 1, 500),
        (3, 3, 0, 0),
    ] {
        let builder = ShutdownManager::builder().readiness_delay(secs(delay));
        let manager = builder.grace_period(secs(grace)).deadline(secs(deadline)).build();
        let _stream = idle(&manager);
        assert_eq!(manager.shutdown().await.elapsed(), ms(closed_at));
    }
}

#[test]
fn that_is_warned_of_when_it_is_built() {
    let (builder, logs) = (ShutdownManager::builder().grace_period(secs(3)), Logs::capture());
    drop(builder.clone().deadline(secs(8)).build());
    assert_eq!(logs.take("WARN"), [""; 0]);
    // A scope that only inherits them does not say so again.
    drop(builder.deadline(secs(7)).build().scope("a").build());
    assert_eq!(
        logs.take("WARN"),
        [r#"WARN the deadline cuts the other times short scope="root" needs=8s deadline=7s"#]
    );
}

#[tokio::test(start_paused = true)]
async fn a_drain_has_none() {
    let manager = ShutdownManager::builder().grace_period(secs(60)).deadline(secs(9)).build();
    let _stream = idle(&manager);
    assert_eq!(manager.drain().await.elapsed(), secs(60));
}

#[tokio::test(start_paused = true)]
async fn a_scope_has_the_earlier_of_its_own_and_its_parents() {
    for (own, closed_at, warnings) in [(5, 4, 0), (60, 19, 1)] {
        let manager = ShutdownManager::builder().grace_period(secs(60)).deadline(secs(20)).build();
        let scope = manager.scope("a").deadline(secs(own)).build();
        let (_stream, logs) = (idle(&scope), Logs::capture());
        assert_eq!(manager.shutdown().await.elapsed(), secs(closed_at));
        assert_eq!(logs.take("WARN").len(), warnings);
    }
}

#[tokio::test(start_paused = true)]
async fn no_deadline_or_flush_timeout_panics() {
    let extremes = [Duration::ZERO, Duration::from_nanos(1), secs(1 << 62), Duration::MAX];
    for (deadline, flush) in extremes.into_iter().flat_map(|one| extremes.map(|other| (one, other)))
    {
        let manager = ShutdownManager::builder().grace_period(Duration::MAX).flush_timeout(flush);
        let manager = manager.deadline(deadline).build();
        let scope = manager.scope("a").deadline(flush).build();
        let (mut stream, _permit) = (idle(&scope), scope.admit());
        manager.shutdown();
        manager.force();
        assert!(matches!(stream.step(), Error(_)));
    }
}

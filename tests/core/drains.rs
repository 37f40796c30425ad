//! Closing the door and reopening it.

use stream_shutdown::{ControlError, ShutdownManager, Stage};

use crate::support::{Step::*, *};

#[tokio::test(start_paused = true)]
async fn a_drain_stops_at_drained_and_a_resume_admits_only_new_streams() {
    let manager = graceful(5);
    let (mut old, mut closed) = (idle(&manager), manager.closed());
    let report = manager.drain().await;
    assert_eq!((report.stage(), report.elapsed()), (Stage::Drained, secs(5)));
    assert!(poll(&mut closed).is_pending());
    assert_eq!((idle(&manager).step(), ready(manager.drain())), (REFUSED, report));
    manager.resume().unwrap();
    assert_eq!((manager.stage(), manager.time_left()), (Stage::Running, None));
    assert_eq!((old.step(), idle(&manager).step()), (CLOSED, Waits));
}

#[tokio::test(start_paused = true)]
async fn a_resume_cancels_the_close_and_resolves_the_drain_as_it_stood() {
    let manager = graceful(5);
    let (mut stream, task) = (idle(&manager), Task::new());
    let mut drain = manager.drain();
    pass(secs(2)).await;
    assert!(poll_with(&mut drain, &task.waker).is_pending());
    manager.resume().unwrap();
    assert_eq!(task.wakes(), 1);
    let report = ready(drain);
    assert_eq!((report.stage(), report.elapsed()), (Stage::Draining, secs(2)));
    pass(secs(60)).await;
    assert_eq!((stream.step(), report.counts().open()), (Waits, 1));
}

#[tokio::test(start_paused = true)]
async fn a_drain_after_a_resume_has_its_own_deadline_and_counts() {
    let manager = graceful(5);
    let (_kept, dropped) = (idle(&manager), idle(&manager.scope("gone").build()));
    manager.drain();
    drop((dropped, idle(&manager)));
    pass(secs(4)).await;
    manager.resume().unwrap();
    assert_eq!(counts(&manager.report()), [0, 0, 0, 0, 1]);
    let report = manager.drain().await;
    assert_eq!((report.elapsed(), counts(&report)), (secs(5), [0, 0, 1, 0, 1]));
}

#[tokio::test(start_paused = true)]
async fn a_replaced_or_cancelled_order_leaves_no_timer_behind() {
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let manager = graceful(500);
    let _stream = idle(&manager);
    for grace in (100..110).rev() {
        manager.drain_within(secs(grace));
        settle().await;
        assert_eq!(tasks(), 1);
    }
    manager.resume().unwrap();
    settle().await;
    assert_eq!(tasks(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_second_drain_can_only_shorten_the_first() {
    let manager = graceful(10);
    let _stream = idle(&manager);
    let first = manager.drain();
    pass(secs(1)).await;
    manager.drain_within(secs(60));
    assert_eq!(manager.time_left(), Some(secs(9)));
    manager.drain_within(secs(2));
    assert_eq!(first.await.elapsed(), secs(3));
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_during_a_drain_keeps_the_earlier_deadline_and_is_final() {
    for (drain, expected) in [(4, 4), (60, 11)] {
        let manager = graceful(10);
        let _stream = idle(&manager);
        let drain = manager.drain_within(secs(drain));
        pass(secs(1)).await;
        let shutdown = manager.shutdown();
        assert_eq!(manager.resume(), Err(ControlError::ShutDown));
        let report = shutdown.await;
        assert_eq!((report.stage(), report.elapsed()), (Stage::Stopped, secs(expected)));
        assert_eq!(ready(drain), report);
    }
}

#[tokio::test(start_paused = true)]
async fn a_readiness_delay_is_not_sat_through_twice() {
    for (wait, left) in [(1, 2 + 10), (5, 10)] {
        let manager =
            ShutdownManager::builder().readiness_delay(secs(3)).grace_period(secs(10)).build();
        let _stream = idle(&manager);
        manager.drain_within(secs(60));
        pass(secs(wait)).await;
        manager.shutdown();
        assert_eq!(manager.time_left(), Some(secs(left)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_of_a_drained_manager_is_immediate() {
    let manager = ShutdownManager::builder().readiness_delay(secs(3)).build();
    let scope = manager.scope("scope").build();
    manager.drain().await;
    assert_eq!(ready(manager.shutdown()).stage(), Stage::Stopped);
    assert_eq!(ready(scope.closed()).stage(), Stage::Stopped);
    assert_eq!(ready(manager.drain()).stage(), Stage::Drained);
    assert_eq!(manager.stage(), Stage::Stopped);
}

#[tokio::test(start_paused = true)]
async fn a_resume_in_mid_spread_spares_the_rest() {
    let manager = ShutdownManager::builder().spread(secs(10)).build();
    let _streams = many(&manager, 1000);
    manager.drain();
    pass(secs(1)).await;
    manager.resume().unwrap();
    let left = open(&manager);
    assert!((798..=800).contains(&left), "{left}");
    pass(secs(60)).await;
    assert_eq!(open(&manager), left);

    // The pause has earned no burst.
    manager.drain();
    assert_eq!(open(&manager), left - 1);
}

#[tokio::test(start_paused = true)]
async fn a_parents_resume_reopens_only_the_scopes_that_followed_it() {
    let manager = graceful(5);
    let [follower, drained, stopping] = ["a", "b", "c"].map(|name| manager.scope(name).build());
    let (mut spared, mut doomed) = (idle(&follower), idle(&stopping));
    drained.drain();
    manager.drain();
    stopping.shutdown();
    assert_eq!(follower.resume(), Err(ControlError::ParentDraining));
    manager.resume().unwrap();
    pass(secs(5)).await;
    assert_eq!(
        [&follower, &drained, &stopping].map(ShutdownManager::stage),
        [Stage::Running, Stage::Drained, Stage::Stopped]
    );
    assert_eq!((spared.step(), doomed.step()), (Waits, CLOSED));
    assert_eq!((drained.resume(), drained.stage()), (Ok(()), Stage::Running));
    manager.shutdown();
    assert_eq!(follower.resume(), Err(ControlError::ShutDown));
}

#[test]
fn resuming_a_running_manager_is_harmless() {
    let manager = ShutdownManager::close_immediately();
    let mut stream = idle(&manager);
    assert_eq!((manager.resume(), stream.step()), (Ok(()), Waits));
    assert_eq!(ready(manager.drain()).stage(), Stage::Drained);
}

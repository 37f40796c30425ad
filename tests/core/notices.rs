//! Learning that draining has begun.

use std::task::Poll;
use std::time::Duration;

use futures::stream::{self, FusedStream, StreamExt};
use stream_shutdown::{Notice, ShutdownManager, Stage};

use crate::support::{Step::*, *};

fn told(notice: Notice) -> (Stage, Option<Duration>) {
    (notice.stage(), notice.time_left())
}

#[tokio::test(start_paused = true)]
async fn stages_tell_each_stage_with_the_time_left_and_then_end() {
    let builder = ShutdownManager::builder().readiness_delay(secs(1)).grace_period(secs(2));
    let manager = builder.spread(secs(1)).build();
    let _streams = many(&manager, 10);
    let mut stages = manager.stages();
    assert_eq!(told(ready(stages.next()).unwrap()), (Stage::Running, None));
    assert!(!stages.is_terminated());
    manager.shutdown();
    assert_eq!(
        stages.by_ref().map(told).collect::<Vec<_>>().await,
        [(Stage::Unready, 3), (Stage::Draining, 2), (Stage::Closing, 0), (Stage::Stopped, 0)]
            .map(|(stage, left)| (stage, Some(secs(left))))
    );
    assert!(stages.is_terminated());
}

#[tokio::test(start_paused = true)]
async fn stages_tell_a_new_deadline_and_a_resume_but_nothing_twice() {
    let manager = graceful(10);
    let _stream = idle(&manager);
    let mut stages = manager.stages().map(told);
    manager.drain();
    assert_eq!(ready(stages.next()), Some((Stage::Draining, Some(secs(10)))));
    manager.drain_within(secs(4));
    assert_eq!(ready(stages.next()), Some((Stage::Draining, Some(secs(4)))));
    manager.resume().unwrap();
    assert_eq!(ready(stages.next()), Some((Stage::Running, None)));
    manager.drain();
    manager.resume().unwrap();
    assert_eq!(poll(&mut stages.next()), Poll::Pending);
    manager.force();
    assert_eq!(ready(stages.collect::<Vec<_>>()), [(Stage::Stopped, Some(secs(0)))]);
}

#[tokio::test(start_paused = true)]
async fn a_new_deadline_is_no_news_once_closing_has_begun() {
    let manager = ShutdownManager::builder().spread(secs(10)).build();
    let scope = manager.scope("a").build();
    let _streams = many(&scope, 1000);
    manager.drain();
    pass(secs(1)).await;
    scope.drain();
    let mut stages = scope.stages().map(told);
    assert_eq!(ready(stages.next()), Some((Stage::Closing, Some(secs(0)))));
    manager.resume().unwrap();
    assert_eq!(poll(&mut stages.next()), Poll::Pending);
}

#[tokio::test(start_paused = true)]
async fn draining_resolves_after_the_readiness_delay_and_ever_after() {
    let manager = ShutdownManager::builder().readiness_delay(secs(2)).grace_period(secs(7)).build();
    let _stream = idle(&manager);
    let mut draining = Box::pin(manager.draining());
    let shutdown = manager.shutdown();
    assert!(poll(&mut draining).is_pending());
    assert_eq!(told(draining.await), (Stage::Draining, Some(secs(7))));
    shutdown.await;
    assert_eq!(told(ready(manager.draining())), (Stage::Stopped, Some(secs(0))));
}

#[tokio::test(start_paused = true)]
async fn a_source_that_says_goodbye_counts_as_finished() {
    let manager = graceful(10);
    let polite = stream::pending().take_until(manager.draining()).chain(stream::iter([9]));
    let (mut stream, task) = (Box::pin(manager.track(polite)), Task::new());
    assert_eq!(stream.step_with(&task.waker), Waits);
    let shutdown = manager.shutdown();
    assert_eq!((task.wakes(), stream.step(), stream.step()), (1, Item(9), End));
    assert_eq!(counts(&ready(shutdown)), [1, 0, 0, 0, 0]);
}

#[test]
fn stages_are_ordered_and_named() {
    use Stage::*;
    let stages = [Starting, Running, Unready, Draining, Closing, Drained, Stopped];
    assert!(stages.is_sorted());
    assert_eq!(
        stages.map(|stage| stage.to_string()),
        ["starting", "running", "unready", "draining", "closing", "drained", "stopped"]
    );
}

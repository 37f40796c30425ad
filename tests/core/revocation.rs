//! Sources that the manager drops itself.

use std::sync::mpsc;
use std::task::Poll;

use futures::stream::{self, FusedStream};
use stream_shutdown::ShutdownManager;
use tokio::runtime::{Builder, Handle};

use crate::support::{Step::*, *};

#[tokio::test(start_paused = true)]
async fn the_source_is_dropped_at_close_though_nobody_polls() {
    let manager = graceful(5);
    let (source, feed) = source();
    let mut stream = manager.track_revocable(source);
    feed.send(1);
    feed.send(2);
    assert_eq!(stream.step(), Item(1));
    manager.shutdown().await;
    settle().await;
    assert_eq!((feed.is_dropped(), manager.active(), stream.is_terminated()), (true, 0, false));
    assert_eq!((stream.step(), stream.is_terminated()), (CLOSED, true));
    assert_eq!((stream.step(), feed.polls()), (End, 1));
}

#[test]
fn a_parked_consumer_is_woken_and_no_runtime_is_needed() {
    let manager = ShutdownManager::close_immediately();
    let ((source, feed), old, new) = (source(), Task::new(), Task::new());
    let mut stream = manager.track_revocable(source);
    assert_eq!([stream.step_with(&old.waker), stream.step_with(&new.waker)], [Waits; 2]);
    manager.force();
    assert_eq!((feed.is_dropped(), old.wakes(), new.wakes()), (true, 0, 1));
    assert_eq!(stream.step(), FORCED);
}

#[test]
fn the_source_is_dropped_on_its_own_runtime_or_at_once_if_that_is_gone() {
    for is_gone in [false, true] {
        let runtime = Builder::new_current_thread().build().unwrap();
        let manager = ShutdownManager::close_immediately();
        let (dropped, in_runtime) = mpsc::channel();
        let source = owning(OnDrop(move || dropped.send(Handle::try_current().is_ok()).unwrap()));
        let entered = runtime.enter();
        let _stream = manager.track_revocable(source);
        drop(entered);
        let runtime = (!is_gone).then_some(runtime);
        manager.shutdown();
        runtime.inspect(|runtime| runtime.block_on(settle()));
        assert_eq!((in_runtime.try_recv(), manager.active()), (Ok(!is_gone), 0));
    }
}

#[tokio::test(start_paused = true)]
async fn it_finishes_is_dropped_and_is_refused_like_any_tracked_stream() {
    let manager = graceful(5);
    let mut finishing = manager.track_revocable(stream::empty::<u32>());
    let dropping = manager.track_revocable(stream::pending::<u32>());
    let shutdown = manager.shutdown();
    let (source, feed) = source();
    let mut refused = manager.track_revocable(source);
    assert_eq!((feed.is_dropped(), refused.step(), refused.step()), (true, REFUSED, End));
    assert_eq!([finishing.step(), finishing.step()], [End; 2]);
    drop(dropping);
    assert_eq!(counts(&ready(shutdown)), [1, 1, 0, 1, 0]);
}

#[test]
fn a_close_during_a_poll_takes_effect_when_that_poll_ends() {
    for (polled, expected) in [
        (Poll::Ready(Some(7)), [Item(7), CLOSED]),
        (Poll::Pending, [Waits, CLOSED]),
        (Poll::Ready(None), [End, End]),
    ] {
        let manager = ShutdownManager::close_immediately();
        let closer = manager.clone();
        let mut stream = manager.track_revocable(stream::poll_fn(move |_| {
            closer.shutdown();
            polled
        }));
        let task = Task::new();
        assert_eq!((stream.step_with(&task.waker), manager.active()), (expected[0], 0));
        assert_eq!(task.wakes(), usize::from(polled.is_pending()));
        assert_eq!(stream.step(), expected[1]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_permit_admits_one_while_draining_and_refuses_one_after_its_close() {
    let manager = graceful(5);
    let permit = manager.admit().unwrap();
    let shutdown = manager.shutdown();
    let (source, feed) = source();
    let mut stream = permit.track_revocable(source);
    feed.send(1);
    assert_eq!(stream.step(), Item(1));
    shutdown.await;
    settle().await;
    assert_eq!((feed.is_dropped(), manager.active()), (true, 1));
    assert_eq!(stream.step(), CLOSED);
    assert_eq!(permit.track_revocable(stream::pending::<u32>()).step(), REFUSED);
}

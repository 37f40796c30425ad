//! Work that is not a stream.

use futures::{StreamExt, stream};
use stream_shutdown::{BoxError, Reason, ShutdownManager, Stage};

use crate::support::{Step::*, *};

#[tokio::test(start_paused = true)]
async fn a_permit_holds_draining_open_until_its_last_clone_is_dropped() {
    let manager = graceful(10);
    let permit = manager.admit().unwrap();
    let clone = permit.clone();
    assert_eq!(manager.active(), 1);
    let mut shutdown = manager.shutdown();
    assert_eq!(manager.admit().unwrap_err().reason(), Reason::Refused);
    drop(permit);
    assert!(poll(&mut shutdown).is_pending());
    drop(clone);
    assert_eq!(counts(&ready(shutdown)), [1, 0, 0, 1, 0]);
}

#[tokio::test(start_paused = true)]
async fn at_the_deadline_every_waiter_is_signalled_and_the_permit_stays_held() {
    let manager = graceful(10);
    let permit = manager.admit().unwrap();
    let (clone, one, other) = (permit.clone(), Task::new(), Task::new());
    let (mut first, mut second) = (Box::pin(permit.closed()), Box::pin(clone.closed()));
    assert!(poll_with(&mut first, &one.waker).is_pending());
    assert!(poll_with(&mut second, &other.waker).is_pending());
    let shutdown = manager.shutdown();
    assert_eq!((permit.is_closed(), one.wakes()), (false, 0));
    assert_eq!(counts(&shutdown.await), [0, 0, 1, 0, 1]);
    assert_eq!((permit.is_closed(), one.wakes(), other.wakes()), (true, 1, 1));
    for error in [ready(first), ready(second), ready(permit.closed())] {
        assert_eq!(error.reason(), Reason::Closed);
    }
}

#[tokio::test(start_paused = true)]
async fn a_permit_admits_children_under_the_same_deadline_until_it_is_closed() {
    let manager = graceful(10);
    let permit = manager.admit().unwrap();
    let shutdown = manager.shutdown();
    pass(secs(6)).await;
    let child = permit.admit().unwrap();
    let mut stream = child.track(stream::repeat(1));
    let mut fallible = permit.track_fallible(stream::repeat_with(|| Ok::<_, BoxError>(2)));
    assert_eq!((stream.step(), ready(fallible.next()).unwrap().unwrap()), (Item(1), 2));
    let report = shutdown.await;
    assert_eq!((report.elapsed(), counts(&report)), (secs(10), [0, 0, 4, 0, 4]));
    assert_eq!((stream.step(), child.is_closed()), (CLOSED, true));
    assert!(ready(fallible.next()).unwrap().is_err());
    assert_eq!(permit.track(stream::repeat(1)).step(), REFUSED);
    assert_eq!(permit.admit().unwrap_err().reason(), Reason::Refused);
}

#[tokio::test(start_paused = true)]
async fn a_child_outlives_its_permit_and_keeps_everyone_waiting() {
    let manager = graceful(10);
    let permit = manager.admit().unwrap();
    let (mut shutdown, mut released) = (manager.shutdown(), Box::pin(manager.released()));
    assert!(poll(&mut released).is_pending());
    let stream = permit.track(stream::pending::<u32>());
    drop(permit);
    assert!(poll(&mut released).is_pending() && poll(&mut shutdown).is_pending());
    drop(stream);
    ready(released);
    assert_eq!(counts(&ready(shutdown)), [1, 1, 0, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_permit_learns_of_draining_after_the_readiness_delay() {
    let manager = ShutdownManager::builder().readiness_delay(secs(2)).grace_period(secs(7)).build();
    let permit = manager.admit().unwrap();
    manager.shutdown();
    let notice = permit.draining().await;
    assert_eq!((notice.stage(), notice.time_left()), (Stage::Draining, Some(secs(7))));
}

#[test]
fn a_resume_does_not_reopen_a_closed_permit() {
    let manager = ShutdownManager::close_immediately();
    let permit = manager.admit().unwrap();
    manager.drain();
    manager.resume().unwrap();
    assert!(permit.is_closed() && permit.admit().is_err());
    let notice = ready(permit.draining());
    assert_eq!((notice.stage(), notice.time_left()), (Stage::Closing, Some(secs(0))));
}

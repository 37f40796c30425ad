//! The rules of one tracked stream.

use std::cell::Cell;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;

use futures::stream::{self, FusedStream, Stream, StreamExt};
use stream_shutdown::{Reason, ShutdownInProgress, ShutdownManager};

use crate::support::{Step::*, *};

#[derive(Debug, PartialEq)]
enum Failure {
    Own,
    Shutdown(Reason),
}

impl From<ShutdownInProgress> for Failure {
    fn from(error: ShutdownInProgress) -> Self {
        Self::Shutdown(error.reason())
    }
}

fn all<S: Stream>(stream: S) -> Vec<S::Item> {
    ready(stream.collect())
}

#[test]
fn a_borrowed_unsendable_pinned_source_passes_its_items_in_order() {
    let manager = ShutdownManager::close_immediately();
    let items = Rc::new([1, 2, 3]);
    let borrowed = &items;
    let mut stream = pin!(manager.track(async_stream::stream! {
        for item in borrowed.iter() {
            yield *item;
        }
    }));
    assert_eq!([(); 5].map(|()| stream.step()), [Item(1), Item(2), Item(3), End, End]);
}

#[test]
fn the_source_is_stored_inline() {
    let tracked = ShutdownManager::close_immediately().track(stream::repeat([0_u8; 1000]));
    assert!((1000..1064).contains(&size_of_val(&tracked)));
}

#[test]
fn an_error_of_the_source_is_an_item_and_the_ending_is_converted() {
    let manager = ShutdownManager::close_immediately();
    let items = stream::iter([Ok(1), Err(Failure::Own), Ok(2), Ok(3)]);
    let mut stream = manager.track_fallible(items);
    assert_eq!(all(stream.by_ref().take(3)), [Ok(1), Err(Failure::Own), Ok(2)]);
    manager.shutdown();
    assert_eq!(all(stream), [Err(Failure::Shutdown(Reason::Closed))]);
    let late = manager.track_fallible(stream::iter([Ok::<u32, Failure>(1)]));
    assert_eq!(all(late), [Err(Failure::Shutdown(Reason::Refused))]);
}

#[test]
fn a_stream_counts_unpolled_and_is_released_the_moment_it_ends() {
    let manager = ShutdownManager::close_immediately();
    let (source, feed) = source();
    let mut stream = manager.track(source);
    assert_eq!((manager.active(), feed.polls()), (1, 0));
    feed.end();
    assert_eq!(stream.step(), End);
    assert_eq!((manager.active(), feed.is_dropped()), (0, true));

    manager.shutdown();
    assert_eq!((stream.step(), feed.polls()), (End, 1));
}

#[test]
fn the_source_is_dropped_before_the_stream_stops_counting() {
    for by_close in [false, true] {
        let manager = ShutdownManager::close_immediately();
        let seen = Cell::new(None);
        let mut stream = manager.track(owning(OnDrop(|| seen.set(Some(manager.active())))));
        if by_close {
            manager.shutdown();
            assert_eq!(stream.step(), CLOSED);
        } else {
            drop(stream);
        }
        assert_eq!((seen.get(), manager.active()), (Some(1), 0));
    }
}

#[test]
fn a_closed_stream_yields_one_error_and_never_polls_its_source() {
    let manager = ShutdownManager::close_immediately();
    let (source, feed) = source();
    let mut stream = manager.track(source);
    feed.send(1);
    feed.send(2);
    assert_eq!(stream.step(), Item(1));
    manager.shutdown();
    assert_eq!((feed.is_dropped(), stream.is_terminated()), (false, false));
    assert_eq!(stream.step(), CLOSED);
    assert_eq!((feed.is_dropped(), stream.is_terminated()), (true, true));
    assert_eq!((stream.step(), stream.step(), feed.polls()), (End, End, 1));
}

#[test]
fn a_poll_that_has_begun_when_the_stream_is_closed_gives_what_the_source_gave() {
    for (polled, expected) in [
        (Poll::Ready(Some(7)), [Item(7), CLOSED]),
        (Poll::Pending, [CLOSED, End]),
        (Poll::Ready(None), [End, End]),
    ] {
        let manager = ShutdownManager::close_immediately();
        let closer = manager.clone();
        let source = stream::poll_fn(move |_| {
            closer.shutdown();
            polled
        });
        let mut stream = manager.track(source);
        assert_eq!([stream.step(), stream.step()], expected);
    }
}

#[test]
fn only_the_latest_task_of_a_parked_stream_is_woken() {
    let manager = ShutdownManager::close_immediately();
    let (mut stream, first, second) = (idle(&manager), Task::new(), Task::new());
    for task in [&first, &second, &first, &second, &second] {
        assert_eq!(stream.step_with(&task.waker), Waits);
    }
    manager.shutdown();
    assert_eq!((first.wakes(), second.wakes(), stream.step()), (0, 1, CLOSED));
}

#[test]
fn a_dropped_stream_gives_up_its_waker() {
    let manager = ShutdownManager::close_immediately();
    let task = Task::new();
    assert_eq!(idle(&manager).step_with(&task.waker), Waits);
    assert!(task.was_forgotten());
}

#[tokio::test(start_paused = true)]
async fn a_refused_stream_never_counts_and_its_source_is_dropped_unpolled() {
    let manager = graceful(5);
    let _open = idle(&manager);
    manager.shutdown();
    let (source, feed) = source();
    let mut stream = manager.track(source);
    assert_eq!((manager.active(), feed.is_dropped(), feed.polls()), (1, true, 0));
    assert!(!stream.is_terminated());
    assert_eq!([stream.step(), stream.step()], [REFUSED, End]);
}

#[test]
fn other_endings_appear_only_when_the_stream_is_cut_short() {
    let manager = ShutdownManager::close_immediately();
    let words = || manager.track(stream::iter(["a".to_owned(), "b".to_owned()]));
    let reason = |error: ShutdownInProgress| error.reason().to_string();
    assert_eq!(all(words().end_with(reason)), ["a", "b"]);
    assert_eq!(all(words().end_quietly()), ["a", "b"]);

    let (spoken, quiet) = (words().end_with(reason), words().end_quietly());
    manager.shutdown();
    assert_eq!(all(spoken), ["closed"]);
    assert_eq!(all(quiet), [""; 0]);
    assert_eq!(all(words().end_with(reason)), ["refused"]);
    assert_eq!(all(words().end_quietly()), [""; 0]);
    assert_eq!(manager.active(), 0);
}

#[test]
fn the_size_hint_allows_for_a_close_at_any_point() {
    let manager = ShutdownManager::close_immediately();
    assert_eq!(manager.track(stream::repeat(1)).size_hint(), (0, None));
    assert_eq!(manager.track(stream::iter(0..usize::MAX)).size_hint(), (0, None));
    let mut stream = manager.track(stream::iter([1]));
    assert_eq!(stream.size_hint(), (0, Some(2)));
    assert_eq!(stream.step(), Item(1));
    manager.shutdown();
    assert_eq!(stream.size_hint(), (0, Some(1)));
    assert_eq!(stream.step(), CLOSED);
    assert_eq!(stream.size_hint(), (0, Some(0)));
    assert_eq!(manager.track(stream::repeat(1)).size_hint(), (0, Some(1)));
}

#[test]
fn slots_that_are_reused_start_open_and_are_all_closed() {
    let manager = ShutdownManager::close_immediately();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut streams = Vec::new();
    for _ in 0..30 {
        streams.extend(many(&manager, rng.usize(..600)));
        // A run of neighbours empties whole pages, and leaves gaps between the others.
        let from = rng.usize(..=streams.len());
        streams.drain(from..rng.usize(from..=streams.len()));
        let kept = streams.len() as u64;
        assert_eq!(manager.active(), streams.len());
        assert_eq!(manager.report().held().iter().map(|held| held.count()).sum::<u64>(), kept);
        assert!(streams.iter_mut().all(|stream| stream.step() == Waits));
        if rng.u8(..3) == 0 {
            assert_eq!(counts(&ready(manager.drain())), [0, 0, kept, 0, kept]);
            assert!(streams.drain(..).all(|mut stream| stream.step() == CLOSED));
            manager.resume().unwrap();
        }
    }
}

#[test]
fn a_page_of_slots_that_is_in_use_again_is_not_freed() {
    let manager = ShutdownManager::close_immediately();
    let full_page = many(&manager, 64);
    drop(idle(&manager));
    let mut stream = idle(&manager);
    drop(full_page);
    assert_eq!(stream.step(), Waits);
    manager.shutdown();
    assert_eq!(stream.step(), CLOSED);
}

//! Sources that would keep a careless client busy for good. The clock is paused.

use std::future::ready;
use std::iter::repeat_with;
use std::time::Duration;

use futures::{StreamExt, stream};
use stream_shutdown::client::{Resuming, resume};
use tokio::time::{Instant, sleep};

use crate::script::{Answer::*, *};

#[tokio::test(start_paused = true)]
async fn the_pause_grows_when_a_server_sends_one_item_and_hangs_up_every_time() {
    let (stream, openings) = scripted(repeat_with(|| Gives(1, broken())));
    // Each item is progress, so it does not give up.
    let items: Vec<_> = stream.max_retries(2).take(15).map(Result::unwrap).collect().await;
    assert_eq!(items, Vec::from_iter(1..=15));
    for (n, wait) in openings.waits().iter().enumerate() {
        let least = (100 << n).min(15_000);
        assert!((least..=2 * least + 1).contains(wait), "{}", openings.list());
    }
}

#[tokio::test(start_paused = true)]
async fn the_pause_is_short_again_after_a_stream_that_lasted_a_second() {
    let brief = repeat_with(|| Gives(1, broken())).take(6);
    let (stream, openings) = scripted(brief.chain([Idles(1000, broken()), Finishes(1)]));
    assert_eq!(read(stream).await, "1, 2, 3, 4, 5, 6, 7");
    assert!(matches!(openings.waits()[5..], [3200..=6401, 1100..=1201]), "{}", openings.list());
}

#[tokio::test(start_paused = true)]
async fn whatever_the_answers_and_settings_it_opens_ten_times_a_second_at_most() {
    let answers: [fn(usize) -> Answer; 6] = [
        |_| Fails(broken()),
        |_| Hangs,
        |_| Gives(1, broken()),
        |_| Gives(1, shutdown(0, "")),
        |_| Gives(1, shutdown(5000, "b")),
        |n| if n % 2 == 0 { Gives(1, shutdown(0, "b")) } else { Fails("invalid URI".into()) },
    ];
    for (case, answer) in answers.into_iter().enumerate() {
        let (stream, openings) = scripted((0..100).map(answer).chain([Finishes(0)]));
        let stream = stream.max_wait(Duration::ZERO).open_timeout(Duration::ZERO);
        read(stream.max_retries(usize::MAX).follow_hand_over(|_| true)).await;
        assert_eq!(openings.waits(), [100; 100], "{case}");
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_stream_that_lasted_a_hand_over_and_a_hint_of_zero_take_no_time() {
    let answers = [Idles(1000, shutdown(500, "b")), Idles(1000, shutdown(0, "")), Finishes(1)];
    let (stream, openings) = scripted(answers);
    assert_eq!(read(stream.follow_hand_over(|_| true)).await, "1");
    assert_eq!(openings.list(), "first at 0, b at 1000, b at 2000");
}

/// It can be opened once, and is always ready with the next of `items`.
fn always_ready(
    items: impl Iterator<Item = Result<u64, &'static str>> + Send + 'static,
) -> Resuming<'static, u64, u64> {
    let mut source = Some(stream::iter(items));
    resume(0, move |_, _| ready(Ok(source.take().unwrap())), |after, n| *after = *n)
}

#[tokio::test(start_paused = true)]
async fn a_source_that_repeats_an_error_for_ever_is_read_slowly() {
    let errors = always_ready(repeat_with(|| Err("stuck"))).take(100_000);
    let in_ten_seconds = errors.take_until(sleep(millis(10_005))).count().await;
    assert_eq!(in_ten_seconds, 100 + 1000);
}

#[tokio::test(start_paused = true)]
async fn a_long_run_of_errors_loses_nothing_and_errors_among_items_are_not_slowed() {
    let run = (0..500).map(|_| Err("bad row"));
    let mixed = (0..5000).map(|n| if n % 50 == 0 { Ok(n) } else { Err("bad row") });
    let mut stream = always_ready(run.chain(mixed));
    assert_eq!(stream.by_ref().take(501).count().await, 501);
    let began = Instant::now();
    assert_eq!((stream.count().await, began.elapsed()), (4999, Duration::ZERO));
}

#[tokio::test(start_paused = true)]
async fn a_source_that_is_always_ready_lets_other_tasks_run() {
    for items in [[Ok(1), Ok(2)], [Ok(1), Err("bad row")]] {
        let other = tokio::spawn(async {});
        let stream = always_ready(items.into_iter().cycle()).take(10_000);
        let read_first = stream.take_while(|_| ready(!other.is_finished())).count().await;
        assert!(read_first < 1000, "{read_first}");
    }
}

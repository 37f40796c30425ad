//! When a resuming stream opens again, and when it does not. The clock is paused.

use std::collections::HashSet;
use std::iter::repeat_with;
use std::time::Duration;

use futures::stream::{self, FusedStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use stream_shutdown::{BoxError, ShutdownManager, client};
use tokio::time::{sleep, timeout};

use crate::script::{Answer::*, *};

#[tokio::test(start_paused = true)]
async fn it_waits_each_hint_and_carries_on_from_the_cursor() {
    let answers = [Gives(2, shutdown(1500, "")), Fails(shutdown(700, "")), Finishes(2)];
    let (stream, openings) = scripted(answers);
    assert_eq!(openings.list(), "");
    assert_eq!(read(stream).await, "1, 2, 3, 4");
    assert_eq!(openings.list(), "first at 0, first at 1500, first at 2200");
}

#[tokio::test(start_paused = true)]
async fn a_hint_is_capped() {
    for (cap, wait) in [(None, 30_000), (Some(millis(250)), 250), (Some(Duration::MAX), 90_000)] {
        let (stream, openings) = scripted([Gives(1, shutdown(90_000, "")), Finishes(1)]);
        let stream = if let Some(cap) = cap { stream.max_wait(cap) } else { stream };
        assert_eq!((read(stream).await.as_str(), openings.waits()), ("1, 2", vec![wait]));
    }
}

#[tokio::test(start_paused = true)]
async fn refusals_are_not_limited_and_a_hint_of_zero_does_not_spin() {
    let refusals = repeat_with(|| Gives(0, shutdown(0, ""))).take(50);
    let (stream, openings) = scripted(refusals.chain([Gives(1, shutdown(0, "")), Finishes(1)]));
    assert_eq!(read(stream.max_retries(0)).await, "1, 2");
    assert_eq!(openings.waits(), [100; 51]);
}

#[tokio::test(start_paused = true)]
async fn a_broken_connection_is_retried_ten_times_with_a_jittered_back_off() {
    let mut schedules = HashSet::new();
    for _ in 0..5 {
        let (stream, openings) = scripted(repeat_with(|| Fails(broken())));
        assert_eq!(read(stream).await, "connection reset");
        let waits = openings.waits();
        assert_eq!(waits.len(), 10);
        for (n, wait) in waits.iter().enumerate() {
            let least = (100 << n).min(15_000);
            assert!((least..=2 * least + 1).contains(wait), "{waits:?}");
        }
        schedules.insert(waits);
    }
    assert_eq!(schedules.len(), 5);
}

#[tokio::test(start_paused = true)]
async fn the_limit_counts_failures_in_a_row() {
    let run = async |middle| {
        let answers = [Fails(broken()), Fails(broken()), middle, Fails(broken()), Finishes(1)];
        read(scripted(answers).0.max_retries(2)).await
    };
    assert_eq!(run(Gives(1, broken())).await, "1, 2");
    assert_eq!(run(Idles(1000, broken())).await, "1");
    assert_eq!(run(Fails(shutdown(0, ""))).await, "1");
    // To open is not to work.
    assert_eq!(run(Idles(999, broken())).await, "connection reset");
}

#[tokio::test(start_paused = true)]
async fn no_setting_panics() {
    for wait in [Duration::ZERO, Duration::MAX] {
        let failures = repeat_with(|| Fails(broken())).take(20);
        let (stream, _) = scripted(failures.chain([Finishes(1)]));
        assert_eq!(read(stream.max_wait(wait).max_retries(usize::MAX)).await, "1");
    }
}

#[tokio::test(start_paused = true)]
async fn other_errors_are_passed_on_and_a_clean_end_is_the_end() {
    assert_eq!(read(scripted([Fails("no such topic".into())]).0).await, "no such topic");
    let denied = std::io::Error::from(std::io::ErrorKind::PermissionDenied);
    assert_eq!(read(scripted([Gives(1, denied.into())]).0).await, "1, permission denied");

    let (mut stream, _) = scripted([Finishes(0)]);
    assert!(!stream.is_terminated());
    assert!(stream.next().await.is_none() && stream.is_terminated());
    assert!(stream.next().await.is_none());
}

#[tokio::test(start_paused = true)]
async fn an_error_item_does_not_end_a_source_that_carries_on() {
    let open = |_, _| async { Ok(stream::iter([Ok(1), Err("bad row"), Ok(2)])) };
    assert_eq!(read(client::resume(0, open, |after, n| *after = *n)).await, "1, bad row, 2");
}

#[tokio::test(start_paused = true)]
async fn the_user_names_more_errors_to_retry() {
    let answers = [Fails("busy".into()), Gives(1, "busy".into()), Fails("gone".into())];
    let stream = scripted(answers).0.retry_if(|error| error.to_string() == "busy");
    assert_eq!(read(stream).await, "1, gone");
}

#[tokio::test(start_paused = true)]
async fn cancelling_next_loses_nothing_and_restarts_no_wait() {
    let streams = &ShutdownManager::builder()
        .max_lifetime(millis(100))
        .retry_after(millis(50)..=millis(50))
        .build();
    let mut openings = 0;
    let open = |after: u64, _| {
        openings += 1;
        async move {
            sleep(millis(20)).await;
            let slowly = async |n| sleep(millis(15)).map(|()| n).await;
            Ok(streams.track(stream::iter(after + 1..=30).then(slowly)))
        }
    };
    let mut numbers = client::resume(0, open, |after, n| *after = *n);
    let (mut seen, mut cancelled) = (Vec::new(), 0);
    while !numbers.is_terminated() {
        match timeout(millis(3), numbers.try_next()).await {
            Ok(item) => seen.extend(item.unwrap()),
            Err(_) => cancelled += 1,
        }
        assert_eq!(*numbers.cursor(), seen.len() as u64);
        assert!(cancelled < 1000, "a cancelled wait began again");
    }
    assert_eq!(format!("{numbers:?}"), "Resuming { cursor: 30, .. }");
    drop(numbers);
    assert_eq!(seen, Vec::from_iter(1..=30));
    assert!(openings >= 5 && cancelled > 100, "{openings} {cancelled}");
}

#[tokio::test(start_paused = true)]
async fn the_source_is_released_while_the_stream_waits() {
    let streams = ShutdownManager::close_immediately();
    let errors = stream::repeat_with(|| Err::<(), BoxError>(broken()));
    let mut source = Some(streams.track_fallible(errors));
    let open = |(), _| std::future::ready(Ok(source.take().unwrap()));
    let mut stream = client::resume((), open, |(), ()| {});
    assert_eq!(streams.active(), 1);
    assert!(timeout(millis(50), stream.next()).await.is_err());
    assert_eq!(streams.active(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_first_address_that_never_answers_is_tried_again() {
    for (setting, least) in [(None, 10_000), (Some(millis(300)), 300)] {
        let (stream, openings) = scripted([Hangs, Finishes(1)]);
        let stream = if let Some(limit) = setting { stream.open_timeout(limit) } else { stream };
        assert_eq!(read(stream).await, "1");
        assert!((least..least + 202).contains(&openings.waits()[0]), "{}", openings.list());
    }
}

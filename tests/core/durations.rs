//! Zero and the longest duration, in every setting.

use std::time::Duration;

use stream_shutdown::{Builder, ShutdownManager, Stage};

use crate::support::{Step::*, *};

const EXTREMES: [Duration; 3] = [Duration::ZERO, Duration::from_secs(1 << 62), Duration::MAX];

fn with(builder: Builder, [delay, grace, spread]: [Duration; 3]) -> ShutdownManager {
    builder.readiness_delay(delay).grace_period(grace).spread(spread).build()
}

fn timings() -> impl Iterator<Item = [Duration; 3]> {
    (0..27).map(|n| [n % 3, n / 3 % 3, n / 9].map(|digit| EXTREMES[digit]))
}

#[tokio::test(start_paused = true)]
async fn zero_is_immediate_and_the_longest_waits_until_forced() {
    for timing @ [delay, grace, _] in timings() {
        let manager = with(ShutdownManager::builder(), timing);
        let mut stream = idle(&manager);
        manager.shutdown();
        if delay.is_zero() && grace.is_zero() {
            assert_eq!((manager.stage(), stream.step()), (Stage::Stopped, CLOSED));
            continue;
        }
        pass(secs(100)).await;
        let stage = if delay.is_zero() { Stage::Draining } else { Stage::Unready };
        assert_eq!((manager.stage(), manager.time_left(), stream.step()), (stage, None, Waits));
        manager.force();
        assert_eq!(stream.step(), FORCED);
    }
}

#[tokio::test(start_paused = true)]
async fn no_mix_of_a_parents_and_a_scopes_extremes_outlasts_force() {
    for (above, below) in timings().flat_map(|above| timings().map(move |below| (above, below))) {
        let manager = with(ShutdownManager::builder(), above);
        let scope = with(manager.scope("a"), below);
        let _streams = many(&scope, 3);
        manager.drain_within(Duration::MAX);
        scope.shutdown();
        manager.shutdown();
        pass(ms(5)).await;
        manager.force();
        assert_eq!(ready(manager.closed()).counts().open(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_grace_period_of_ten_years_is_still_a_deadline() {
    let years = secs(10 * 365 * 24 * 60 * 60);
    let manager = ShutdownManager::with_grace_period(years);
    let _stream = idle(&manager);
    manager.shutdown();
    assert_eq!(manager.time_left(), Some(years));
    manager.force();
}

#[tokio::test(start_paused = true)]
async fn a_very_long_lifetime_is_never_reached() {
    for lifetime in [EXTREMES[1], Duration::MAX - Duration::from_nanos(1), Duration::MAX] {
        let mut stream = idle(&ShutdownManager::builder().max_lifetime(lifetime).build());
        pass(secs(365 * 24 * 60 * 60)).await;
        assert_eq!(stream.step(), Waits);
    }
}

#[test]
fn retry_hints_stay_between_any_two_extremes() {
    for [one, other, _] in timings() {
        let manager = ShutdownManager::builder().retry_after(one..=other).build();
        manager.shutdown();
        let error = manager.admit().unwrap_err();
        assert!((one.min(other)..=one.max(other)).contains(&error.retry_after()));
        assert!(error.to_string().contains("retry in"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_lifetime_of_zero_is_no_limit_even_below_a_scope_that_has_one() {
    let manager = ShutdownManager::builder().max_lifetime(secs(1)).build();
    let mut stream = idle(&manager.scope("a").max_lifetime(Duration::ZERO).build());
    pass(secs(60)).await;
    assert_eq!(stream.step(), Waits);
}

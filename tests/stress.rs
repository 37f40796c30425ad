//! Races tracking, dropping, scopes, drains, resumes and shutdown on real threads.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::task::{Context, Poll};
use std::time::Duration;

use fastrand::Rng;
use futures::{FutureExt, Stream, StreamExt};
use stream_shutdown::{Reason, ShutdownInProgress, ShutdownManager, Stage};
use tokio::task::{JoinSet, yield_now};
use tokio::time::{sleep, timeout};

const WORKERS: u64 = 8;
const ADMITTED_PER_MANAGER: u64 = 50_000;

#[derive(Default)]
struct Totals {
    made: AtomicU64,
    dropped: AtomicU64,
    yielded: AtomicU64,
    received: AtomicU64,
    admitted: AtomicU64,
    closed: AtomicU64,
}

/// Counts down, and then ends, or waits without ever waking its task.
struct Source {
    left: u32,
    is_finite: bool,
    totals: Arc<Totals>,
}

impl Source {
    fn new(left: u32, is_finite: bool, totals: &Arc<Totals>) -> Self {
        totals.made.fetch_add(1, SeqCst);
        Self { left, is_finite, totals: totals.clone() }
    }
}

impl Stream for Source {
    type Item = u32;

    fn poll_next(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<u32>> {
        let Some(left) = self.left.checked_sub(1) else {
            return if self.is_finite { Poll::Ready(None) } else { Poll::Pending };
        };
        self.left = left;
        self.totals.yielded.fetch_add(1, SeqCst);
        Poll::Ready(Some(left))
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        self.totals.dropped.fetch_add(1, SeqCst);
    }
}

trait Items: Stream<Item = Result<u32, ShutdownInProgress>> + Unpin + Send + 'static {}
impl<S: Stream<Item = Result<u32, ShutdownInProgress>> + Unpin + Send + 'static> Items for S {}

async fn consume(mut stream: impl Items, mut left: u32, is_finite: bool, totals: Arc<Totals>) {
    loop {
        match stream.next().await {
            Some(Ok(item)) => {
                left -= 1;
                assert_eq!(item, left);
                totals.received.fetch_add(1, SeqCst);
            }
            Some(Err(error)) => {
                assert!(stream.next().await.is_none());
                if error.reason() == Reason::Refused {
                    return;
                }
                totals.closed.fetch_add(1, SeqCst);
                break;
            }
            None => {
                assert!(is_finite && left == 0, "a stream that was cut short looks complete");
                break;
            }
        }
    }
    totals.admitted.fetch_add(1, SeqCst);
}

async fn work(root: ShutdownManager, mut rng: Rng, totals: Arc<Totals>) {
    let (mut manager, mut parked) = (root.clone(), JoinSet::new());
    while root.stage() != Stage::Stopped {
        match rng.u8(..8) {
            0 => manager = root.clone(),
            1 => manager = manager.scope("below").build(),
            _ => manager = root.scope("connection").build(),
        }
        let is_own_scope = rng.u8(..8) == 0;
        if is_own_scope {
            manager = root.scope("stopped alone").build();
        }
        for _ in 0..100 {
            let (length, is_finite) = (rng.u32(..3), rng.u8(..16) > 0);
            let source = Source::new(length, is_finite, &totals);
            let mut stream = match rng.u8(..8) {
                0 => manager.track_revocable(source).boxed(),
                1 => match manager.admit() {
                    Ok(permit) => permit.track(source).boxed(),
                    Err(_) => continue,
                },
                _ => manager.track(source).boxed(),
            };
            if rng.u8(..16) == 0 {
                if let Some(Some(Ok(_))) = stream.next().now_or_never() {
                    totals.received.fetch_add(1, SeqCst);
                }
            } else if is_finite {
                consume(stream, length, is_finite, totals.clone()).await;
            } else {
                // Only a close can end it, so a lost wake-up hangs the test.
                parked.spawn(consume(stream, length, is_finite, totals.clone()));
            }
        }
        if is_own_scope {
            manager.drain();
            if rng.bool() {
                manager.shutdown();
            } else {
                // It fails if the parent is stopping, which is part of the race.
                let _ = manager.resume();
            }
        }
        while let Some(result) = parked.try_join_next() {
            result.unwrap();
        }
        yield_now().await;
    }
    parked.join_all().await;
}

async fn operate(manager: &ShutdownManager, rng: &mut Rng, totals: &Totals) {
    while totals.admitted.load(SeqCst) < ADMITTED_PER_MANAGER {
        sleep(Duration::from_millis(rng.u64(..4))).await;
        if rng.u8(..4) == 0 {
            let drain = manager.drain_within(Duration::from_millis(rng.u64(..3)));
            if rng.bool() {
                assert_eq!(drain.await.counts().open(), 0);
            }
        }
        manager.resume().unwrap();
    }
    let shutdown = manager.shutdown();
    if rng.bool() {
        manager.force();
    }
    assert_eq!(shutdown.await.counts().open(), 0);
}

async fn one_manager(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let [delay, grace, spread] = [2, 3, 3].map(|most| Duration::from_millis(rng.u64(..most)));
    let builder = ShutdownManager::builder().readiness_delay(delay).grace_period(grace);
    let lifetime = if rng.bool() { Duration::from_millis(5) } else { Duration::MAX };
    let manager = builder.spread(spread).max_lifetime(lifetime).build();
    let totals = Arc::<Totals>::default();
    let workers: JoinSet<_> =
        (0..WORKERS).map(|_| work(manager.clone(), rng.fork(), totals.clone())).collect();
    tokio::join!(operate(&manager, &mut rng, &totals), workers.join_all());
    manager.released().await;

    assert_eq!(manager.active(), 0);
    assert_eq!(totals.dropped.load(SeqCst), totals.made.load(SeqCst));
    assert_eq!(totals.received.load(SeqCst), totals.yielded.load(SeqCst));
    assert_ne!(totals.closed.load(SeqCst), 0);
}

async fn race(streams: u64) {
    for seed in 0..streams / ADMITTED_PER_MANAGER {
        println!("seed {seed}");
        timeout(Duration::from_secs(120), one_manager(seed)).await.expect("it hung");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn a_million_streams_race_with_no_hang_leak_or_lost_item() {
    race(1_000_000).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 8)]
#[ignore = "takes minutes: run with `cargo test --release --test stress -- --ignored`"]
async fn a_hundred_million_streams_race_with_no_hang_leak_or_lost_item() {
    race(100_000_000).await;
}

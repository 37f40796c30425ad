//! A million streams: the time for each, and how long a worker is kept from its other tasks.

#[path = "support/contenders.rs"]
#[expect(unused, reason = "the peers are not measured here")]
mod contenders;
#[path = "support/work.rs"]
mod work;

use std::task::Context;
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use stream_shutdown::ShutdownManager;

const MILLION: usize = 1_000_000;
const ROUNDS: usize = 5;

fn track_park_drop(count: usize) -> Duration {
    let (manager, waker) = (ShutdownManager::close_immediately(), work::waker());
    let began = Instant::now();
    let parked = (0..count).map(|_| {
        let mut stream = manager.track(stream::pending::<u64>());
        assert!(stream.poll_next_unpin(&mut Context::from_waker(&waker)).is_pending());
        stream
    });
    drop(parked.collect::<Vec<_>>());
    began.elapsed()
}

fn compare_sizes(name: &str, run: impl Fn(usize) -> Duration) {
    let each = |count| run(count).as_nanos() as f64 / count as f64;
    let (small, large) = (0..ROUNDS).map(|_| (each(MILLION / 10), each(MILLION))).unzip();
    let (small, large) = (work::median(small), work::median(large));
    println!(
        "{name}: {small:.0} ns at 100,000, {large:.0} ns at 1,000,000: {:.2} x",
        large / small
    );
}

/// The longest that a task which only yields waits for its turn, on a runtime's only thread, while
/// a million streams are closed, each woken task ending its stream.
fn longest_stall(grace: Duration, spread: Duration) -> f64 {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(async {
        let manager = ShutdownManager::builder().grace_period(grace).spread(spread).build();
        let _tasks = work::park_tasks(&manager, MILLION).await;
        let (mut longest, mut turn) = (Duration::ZERO, Instant::now());
        let mut shutdown = manager.shutdown();
        while futures::poll!(&mut shutdown).is_pending() {
            tokio::task::yield_now().await;
            longest = longest.max(std::mem::replace(&mut turn, Instant::now()).elapsed());
        }
        longest.as_secs_f64() * 1000.0
    })
}

fn main() {
    compare_sizes("track, park and drop", track_park_drop);
    let runtime = work::two_workers();
    compare_sizes("shutdown", |tasks| work::shut_down::<ShutdownManager>(&runtime, tasks));

    let (none, short, long) = (Duration::ZERO, Duration::from_millis(50), Duration::from_secs(2));
    for (grace, spread) in [(short, none), (none, long)] {
        let stalls: Vec<_> = (0..ROUNDS).map(|_| longest_stall(grace, spread)).collect();
        let worst = stalls.iter().copied().fold(0.0, f64::max);
        println!(
            "longest stall, grace {grace:?}, spread {spread:?}: median {:.2} ms, worst {worst:.2} ms",
            work::median(stalls),
        );
    }
}

//! A scope for every connection: how the time grows with ten times the scopes, how long other tasks
//! wait while they close, and how many metric series they leave. `memory` measures their bytes.

#[path = "support/contenders.rs"]
#[expect(unused, reason = "the peers are not measured here")]
mod contenders;
#[path = "support/work.rs"]
#[expect(unused, reason = "each scope here has its own task")]
mod work;

use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, mem};

use futures::StreamExt;
use futures::stream::{self, Pending};
use metrics_exporter_prometheus::PrometheusBuilder;
use stream_shutdown::{ShutdownManager, Tracked};
use tokio::runtime::Builder;
use tokio::task::{JoinHandle, yield_now};

const SCOPES: usize = 100_000;
const ROUNDS: usize = 5;

type Idle = Tracked<Pending<()>>;

/// Scopes with names of their own, and a stream in each.
fn peers(manager: &ShutdownManager, count: usize) -> (Vec<ShutdownManager>, Vec<Idle>) {
    let scopes = (0..count).map(|number| manager.scope(format!("peer {number}")).build());
    scopes.map(|scope| (scope.clone(), scope.track(stream::pending()))).unzip()
}

/// Returns once each task has been polled.
async fn spawn_all<F: Future<Output: Send> + Send + 'static>(
    futures: impl Iterator<Item = F>,
) -> Vec<JoinHandle<()>> {
    let tasks = futures.map(|future| tokio::spawn(async { drop(future.await) })).collect();
    tokio::spawn(async {}).await.unwrap();
    tasks
}

async fn join_all(tasks: &mut [JoinHandle<()>]) {
    for task in tasks {
        task.await.unwrap();
    }
}

async fn a_task_for_each_awaits_closed(count: usize) -> Duration {
    let manager = ShutdownManager::close_immediately();
    let _peers = peers(&manager, count);
    let mut tasks = spawn_all((0..count).map(|_| manager.closed())).await;
    let began = Instant::now();
    manager.shutdown();
    join_all(&mut tasks).await;
    began.elapsed()
}

/// The waiters get a turn after each stream is dropped, newest first.
async fn released(
    count: usize,
    waiters: impl FnOnce(&ShutdownManager, &[ShutdownManager]) -> Vec<ShutdownManager>,
) -> Duration {
    let manager = ShutdownManager::close_immediately();
    let (scopes, mut streams) = peers(&manager, count);
    let waiters = waiters(&manager, &scopes);
    let began = Instant::now();
    let mut tasks = spawn_all(waiters.iter().map(ShutdownManager::released)).await;
    while streams.pop().is_some() {
        yield_now().await;
    }
    join_all(&mut tasks).await;
    began.elapsed()
}

/// The clock is paused, so this is the time spent working.
async fn sharing_a_long_spread(count: usize) -> Duration {
    let manager = ShutdownManager::builder().spread(Duration::from_secs(600)).build();
    let _peers = peers(&manager, count);
    let began = Instant::now();
    assert_eq!(manager.shutdown().await.counts().closed(), count as u64);
    began.elapsed()
}

/// The time to shut down and the time to drop, for a stream at each level.
async fn nested(depth: usize) -> [Duration; 2] {
    let mut total = [Duration::ZERO; 2];
    for _ in 0..20 {
        let manager = ShutdownManager::close_immediately();
        let (mut scope, mut levels) = (manager.clone(), Vec::new());
        for level in 0..depth {
            scope = scope.scope(format!("level {level}")).build();
            levels.push((scope.clone(), scope.track(stream::pending::<()>())));
        }
        let began = Instant::now();
        assert_eq!(manager.shutdown().await.counts().closed(), depth as u64);
        total[0] += began.elapsed();
        let began = Instant::now();
        drop((scope, levels));
        total[1] += began.elapsed();
    }
    total
}

fn compare(name: &str, large: usize, work: impl AsyncFn(usize) -> Duration) {
    let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let run = |count| runtime.block_on(work(count)).as_secs_f64();
    let ratios = (0..ROUNDS).map(|_| run(large) / run(large / 10)).collect();
    println!("{name}: {large} take {:.1} times as long as {}", work::median(ratios), large / 10);
}

/// In milliseconds, from the call of `shutdown` to its report, for a task that only yields. Each
/// scope has a task that ends with its stream. Unless they `keep` a handle, scopes go with it.
async fn longest_stall(keep: bool) -> f64 {
    let manager = ShutdownManager::builder().spread(Duration::from_secs(2)).build();
    let (scopes, streams) = peers(&manager, SCOPES);
    let _kept = keep.then_some(scopes);
    // Detached, so that each is freed as it ends.
    drop(spawn_all(streams.into_iter().map(StreamExt::count)).await);
    let (mut longest, mut turn) = (Duration::ZERO, Instant::now());
    let mut shutdown = manager.shutdown();
    loop {
        let report = futures::poll!(&mut shutdown);
        yield_now().await;
        longest = longest.max(mem::replace(&mut turn, Instant::now()).elapsed());
        if report.is_ready() {
            return longest.as_secs_f64() * 1000.0;
        }
    }
}

/// Each round has a process of its own. Otherwise the allocator's tidying up after the round before
/// lands in the middle of this one.
fn stall_in_new_process(scopes: &str) -> f64 {
    let output = Command::new(env::current_exe().unwrap()).args(["stall", scopes]).output();
    String::from_utf8(output.unwrap().stdout).unwrap().trim().parse().unwrap()
}

fn series_left_by(count: usize) -> usize {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    drop(peers(&ShutdownManager::close_immediately(), count));
    recorder.handle().render().lines().filter(|line| line.starts_with("stream_shutdown")).count()
}

fn main() {
    if env::args().nth(1).as_deref() == Some("stall") {
        let runtime = Builder::new_current_thread().enable_time().build().unwrap();
        let keep = env::args().nth(2).as_deref() == Some("kept");
        return println!("{}", runtime.block_on(longest_stall(keep)));
    }

    compare("a task for each awaits the root's closed()", SCOPES, a_task_for_each_awaits_closed);
    compare("one released() waiter", SCOPES, async |count| {
        released(count, |root, _| vec![root.clone()]).await
    });
    compare("a waiter for each, on its own released()", SCOPES, async |count| {
        released(count, |_, scopes| scopes.to_vec()).await
    });
    compare("a waiter for each, on the root's released()", SCOPES, async |count| {
        released(count, |root, _| vec![root.clone(); count]).await
    });
    compare("sharing a long spread", SCOPES, sharing_a_long_spread);
    compare("nested, shutdown", 1000, async |depth| nested(depth).await[0]);
    compare("nested, drop", 1000, async |depth| nested(depth).await[1]);

    for scopes in ["dropped with their streams", "kept"] {
        let stalls: Vec<_> = (0..ROUNDS).map(|_| stall_in_new_process(scopes)).collect();
        let worst = stalls.iter().copied().fold(0.0, f64::max);
        let median = work::median(stalls);
        println!("longest stall, scopes {scopes}: median {median:.1} ms, worst {worst:.1} ms");
    }
    println!("metric series after 10000 named scopes: {}", series_left_by(10_000));
}

//! The time that tracking costs, beside the peers. It ends with a table of ratios.
//!
//! With the feature `metrics` or `metrics-024`, this crate records to the Prometheus exporter. The
//! peers record nothing.

#[macro_use]
#[path = "support/contenders.rs"]
mod contenders;
#[path = "support/work.rs"]
mod work;

use std::collections::BTreeMap;
use std::hint::black_box;
use std::pin::{Pin, pin};
use std::sync::Barrier;
use std::task::{Context, Poll};
use std::thread;
use std::time::{Duration, Instant};

use criterion::{Criterion, SamplingMode};
use futures::{Stream, stream};

use self::contenders::{Contender, Ours, Source};

const TASKS: usize = 200_000;

/// The machine's speed drifts, so every contender is measured in each of several short rounds.
const ROUNDS: usize = 15;
const SAMPLES: usize = 10;

struct Bench {
    criterion: Criterion,
    round: usize,
    /// Each round's median in nanoseconds, by work and contender.
    medians: BTreeMap<(&'static str, &'static str), Vec<f64>>,
}

impl Bench {
    fn measure(
        &mut self,
        (work, name): (&'static str, &'static str),
        streams: usize,
        mut run: impl FnMut(u64) -> Duration,
    ) {
        let mut samples = Vec::new();
        let mut group = self.criterion.benchmark_group(format!("round {}: {work}", self.round));
        group.sampling_mode(SamplingMode::Flat).bench_function(name, |bencher| {
            bencher.iter_custom(|times| {
                let took = run(times);
                samples.push(took.as_nanos() as f64 / times as f64 / streams as f64);
                took
            });
        });
        // Those before the last few were the warm-up, and a filter leaves none.
        if let Some(measured) = samples.last_chunk::<SAMPLES>() {
            self.medians.entry((work, name)).or_default().push(work::median(measured.to_vec()));
        }
    }

    fn print_ratios(&self) {
        println!("\n{:<26}{:<18}{:>9}   ours / theirs (range over rounds)", "work", "", "ns");
        for (&(work, name), theirs) in &self.medians {
            let Some(ours) = self.medians.get(&(work, Ours::NAME)) else { continue };
            let mut ratios: Vec<_> =
                ours.iter().zip(theirs).map(|(ours, theirs)| ours / theirs).collect();
            ratios.sort_by(f64::total_cmp);
            let [low, ratio, high] = [0, ratios.len() / 2, ratios.len() - 1].map(|at| ratios[at]);
            let each = work::median(theirs.clone());
            println!("{work:<26}{name:<18}{each:>9.2}   {ratio:.2} ({low:.2} to {high:.2})");
        }
    }
}

fn always_ready() -> impl Source {
    stream::repeat(black_box(7))
}

fn pending_before_each() -> impl Source {
    let mut polls = black_box(0_u64);
    stream::poll_fn(move |_| {
        polls += 1;
        if polls % 2 == 1 { Poll::Pending } else { Poll::Ready(Some(polls)) }
    })
}

/// The stream's poll is compiled into the loop, unless `S` is a trait object.
#[inline(never)]
fn take<S: Stream + ?Sized>(mut stream: Pin<&mut S>, items: u64) -> Duration {
    let waker = work::waker();
    let mut cx = Context::from_waker(black_box(&waker));
    let began = Instant::now();
    for _ in 0..items {
        loop {
            if let Poll::Ready(item) = stream.as_mut().poll_next(&mut cx) {
                drop(black_box(item.expect("the source is endless")));
                break;
            }
        }
    }
    began.elapsed()
}

/// As a boxed stream is polled: through a pointer that the compiler knows nothing about.
fn take_opaque<S: Stream>(stream: S, items: u64) -> Duration {
    let stream: Pin<&mut dyn Stream<Item = S::Item>> = pin!(stream);
    take(black_box(stream), items)
}

fn items<R: Stream, P: Stream>(
    bench: &mut Bench,
    name: &'static str,
    ready: impl Fn() -> R,
    pending: impl Fn() -> P,
) {
    bench.measure(("ready, inlined", name), 1, |items| take(pin!(ready()), items));
    bench.measure(("ready, opaque", name), 1, |items| take_opaque(ready(), items));
    bench.measure(("pending, inlined", name), 1, |items| take(pin!(pending()), items));
    bench.measure(("pending, opaque", name), 1, |items| take_opaque(pending(), items));
}

fn tracked_items<C: Contender>(bench: &mut Bench) {
    let it = C::new();
    items(bench, C::NAME, || it.track(always_ready()), || it.track(pending_before_each()));
}

fn churn<C: Contender>(bench: &mut Bench) {
    churn_on::<C, 1>(bench, "track, park, drop alone");
    churn_on::<C, 2>(bench, "track, park, drop");
}

fn churn_on<C: Contender, const THREADS: usize>(bench: &mut Bench, work: &'static str) {
    let (contender, start) = (C::new(), Barrier::new(THREADS));
    let track_park_drop = |times| {
        let waker = work::waker();
        start.wait();
        let began = Instant::now();
        for _ in 0..times {
            let stream = pin!(contender.track(stream::pending()));
            assert!(black_box(stream).poll_next(&mut Context::from_waker(&waker)).is_pending());
        }
        began.elapsed()
    };
    bench.measure((work, C::NAME), THREADS, |times| {
        thread::scope(|scope| {
            let threads = [(); THREADS].map(|()| scope.spawn(|| track_park_drop(times)));
            threads.into_iter().map(|thread| thread.join().unwrap()).max().unwrap()
        })
    });
}

fn shutdown<C: Contender>(bench: &mut Bench) {
    let runtime = work::two_workers();
    let run = |times| (0..times).map(|_| work::shut_down::<C>(&runtime, TASKS)).sum();
    bench.measure(("shutdown", C::NAME), TASKS, run);
}

fn main() {
    #[cfg(feature = "metrics")]
    metrics_exporter_prometheus::PrometheusBuilder::new().install_recorder().unwrap();
    #[cfg(feature = "metrics-024")]
    prometheus_on_metrics_024::PrometheusBuilder::new().install_recorder().unwrap();

    let criterion = Criterion::default()
        .sample_size(SAMPLES)
        .nresamples(1001)
        .warm_up_time(Duration::from_millis(20))
        .measurement_time(Duration::from_millis(80))
        .configure_from_args();
    let bench = &mut Bench { criterion, round: 0, medians: BTreeMap::new() };
    for round in 1..=ROUNDS {
        bench.round = round;
        items(bench, "bare", always_ready, pending_before_each);
        for_each_contender!(tracked_items(bench));
        for_each_contender!(churn(bench));
        for_each_contender!(shutdown(bench));
    }
    bench.print_ratios();
}

//! The time that tracking costs, beside the peers. It ends with a table of ratios.

#[macro_use]
#[path = "support/contenders.rs"]
mod contenders;
#[path = "support/work.rs"]
mod work;

use std::collections::BTreeMap;
use std::hint::black_box;
use std::pin::{Pin, pin};
use std::sync::{Barrier, Mutex};
use std::task::{Context, Poll};
use std::thread;
use std::time::{Duration, Instant};

use criterion::{Criterion, SamplingMode};
use futures::{Stream, stream};

use self::contenders::{Contender, Ours, Source};

const TASKS: usize = 200_000;

/// Nanoseconds for each sample that criterion took, by work and contender.
static SAMPLES: Mutex<BTreeMap<(&str, &str), Vec<f64>>> = Mutex::new(BTreeMap::new());

fn measure(
    criterion: &mut Criterion,
    (work, name): (&'static str, &'static str),
    streams: usize,
    mut run: impl FnMut(u64) -> Duration,
) {
    let mut group = criterion.benchmark_group(work);
    group.sampling_mode(SamplingMode::Flat).bench_function(name, |bencher| {
        bencher.iter_custom(|times| {
            let took = run(times);
            let each = took.as_nanos() as f64 / times as f64 / streams as f64;
            SAMPLES.lock().unwrap().entry((work, name)).or_default().push(each);
            took
        });
    });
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

#[inline(never)]
fn take<S: Stream>(mut stream: Pin<&mut S>, items: u64) -> Duration {
    let waker = work::waker();
    let mut cx = Context::from_waker(black_box(&waker));
    let began = Instant::now();
    for _ in 0..items {
        loop {
            if let Poll::Ready(item) = stream.as_mut().poll_next(&mut cx) {
                std::mem::forget(black_box(item.expect("the source is endless")));
                break;
            }
        }
    }
    began.elapsed()
}

fn ready<C: Contender>(criterion: &mut Criterion) {
    let contender = C::new();
    let run = |items| take(pin!(contender.track(always_ready())), items);
    measure(criterion, ("ready item", C::NAME), 1, run);
}

fn pending<C: Contender>(criterion: &mut Criterion) {
    let contender = C::new();
    let run = |items| take(pin!(contender.track(pending_before_each())), items);
    measure(criterion, ("pending item", C::NAME), 1, run);
}

fn churn<C: Contender>(criterion: &mut Criterion) {
    let (contender, start) = (C::new(), Barrier::new(2));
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
    measure(criterion, ("track, park, drop", C::NAME), 2, |times| {
        thread::scope(|scope| {
            let threads = [(); 2].map(|()| scope.spawn(|| track_park_drop(times)));
            threads.into_iter().map(|thread| thread.join().unwrap()).max().unwrap()
        })
    });
}

fn shutdown<C: Contender>(criterion: &mut Criterion) {
    let runtime = work::two_workers();
    let run = |times| (0..times).map(|_| work::shut_down::<C>(&runtime, TASKS)).sum();
    measure(criterion, ("shutdown", C::NAME), TASKS, run);
}

fn main() {
    let criterion = Criterion::default().sample_size(20).warm_up_time(Duration::from_millis(300));
    let criterion = &mut criterion.measurement_time(Duration::from_secs(2)).configure_from_args();
    measure(criterion, ("ready item", "bare"), 1, |items| take(pin!(always_ready()), items));
    for_each_contender!(ready(criterion));
    measure(criterion, ("pending item", "bare"), 1, |items| {
        take(pin!(pending_before_each()), items)
    });
    for_each_contender!(pending(criterion));
    for_each_contender!(churn(criterion));
    for_each_contender!(shutdown(criterion));

    // The samples at the end are the measured ones, and those before them are the warm-up.
    let samples = SAMPLES.lock().unwrap();
    let median = |samples: &[f64]| work::median(samples.iter().rev().take(20).copied().collect());
    println!("\n{:<20}{:<18}{:>9}{:>16}", "work", "", "ns", "ours / theirs");
    for (&(work, name), theirs) in samples.iter() {
        let ours = samples.get(&(work, Ours::NAME)).map_or(f64::NAN, |ours| median(ours));
        println!("{work:<20}{name:<18}{:>9.2}{:>16.2}", median(theirs), ours / median(theirs));
    }
}

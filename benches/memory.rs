//! Bytes for each parked stream, inline and on the heap. It is apart from the timed benchmarks,
//! because counting slows the allocator down.

#[macro_use]
#[path = "support/contenders.rs"]
#[expect(dead_code, reason = "nothing is stopped here")]
mod contenders;

use std::alloc::System;
use std::task::{Context, Waker};

use futures::{Stream, stream};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

use self::contenders::Contender;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// Bytes for each of `count` parked streams, and bytes in all once they are dropped.
fn bytes<C: Contender>(count: usize) -> (f64, usize) {
    let contender = C::new();
    let mut streams = Vec::with_capacity(count);
    let region = Region::new(ALLOCATOR);
    let live = || region.change().bytes_allocated - region.change().bytes_deallocated;
    for _ in 0..count {
        // Boxed, so that the heap shows the inline part too.
        let mut stream = Box::pin(contender.track(stream::pending()));
        assert!(stream.as_mut().poll_next(&mut Context::from_waker(Waker::noop())).is_pending());
        streams.push(stream);
    }
    let each = live() as f64 / count as f64;
    streams.clear();
    (each, live())
}

fn main() {
    for count in [100_000, 1_000_000] {
        println!("{count} parked streams");
        for (name, (each, left)) in for_each_contender!(bytes(count)) {
            println!("  {name:<18}{each:>7.1} bytes each, {left:>9} in all after they are dropped");
        }
    }
}

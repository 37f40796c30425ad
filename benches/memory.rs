//! Bytes for each parked stream and each scope, inline and on the heap. It is apart from the timed benchmarks,
//! because counting slows the allocator down.

#[macro_use]
#[path = "support/contenders.rs"]
#[expect(dead_code, reason = "nothing is stopped here")]
mod contenders;

use std::alloc::System;
use std::task::{Context, Waker};

use futures::{Stream, StreamExt, stream};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use stream_shutdown::ShutdownManager;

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

/// Bytes for each scope that has a name of its own and one parked stream, the handles included.
fn bytes_for_a_scope(count: usize) -> usize {
    let manager = ShutdownManager::close_immediately();
    let region = Region::new(ALLOCATOR);
    let connection = |number| {
        let scope = manager.scope(format!("peer {number}")).build();
        let mut stream = scope.track(stream::pending::<u64>());
        assert!(stream.poll_next_unpin(&mut Context::from_waker(Waker::noop())).is_pending());
        (scope, stream)
    };
    let _open: Vec<_> = (0..count).map(connection).collect();
    (region.change().bytes_allocated - region.change().bytes_deallocated) / count
}

fn main() {
    println!("a scope with one stream: {} bytes", bytes_for_a_scope(100_000));
    for count in [100_000, 1_000_000] {
        println!("{count} parked streams");
        for (name, (each, left)) in for_each_contender!(bytes(count)) {
            println!("  {name:<18}{each:>7.1} bytes each, {left:>9} in all after they are dropped");
        }
    }
}

//! The HTTP layer, polled by hand. The tests in `wire` put it on real sockets.
#![cfg(feature = "http")]

mod admission;
#[path = "../support/events.rs"]
mod events;
mod grpc;
mod harness;
mod io;
#[path = "../core/logs.rs"]
mod logs;
mod nesting;
mod ordinary;
mod rechunking;
mod sse;

//! The HTTP layer, polled by hand. The tests in `server` put it on real sockets.
#![cfg(feature = "http")]

mod admission;
mod by_hand;
mod deadlines;
mod endings;
#[path = "../support/events.rs"]
mod events;
mod finished;
mod formats;
mod grpc;
mod harness;
mod hidden_cuts;
mod invariants;
mod io;
mod kept_parts;
#[path = "../support/logs.rs"]
mod logs;
mod nesting;
mod ordinary;
mod rechunking;
mod sse;

//! The lifecycle and its probes, with no transport and no signals.
#![cfg(feature = "lifecycle")]

#[path = "../support/logs.rs"]
mod logs;
mod support;

mod deadlines;
mod late_tasks;
mod order;
mod ordinary_work;
mod probes;
mod ready;
mod streams;
mod workers;

//! The transport-free core, through its public API.

#[path = "../support/logs.rs"]
mod logs;
mod support;

mod activation;
mod admitted_work;
mod deadlines;
mod drains;
mod durations;
mod errors;
mod events;
#[cfg(feature = "http")]
mod flushes;
mod foreign_code;
mod large_trees;
mod lifetimes;
mod model;
mod notices;
mod pacing;
mod permits;
#[cfg(feature = "tower")]
mod query;
mod reports;
mod revocation;
mod runtimes;
mod scopes;
mod shutdown;
mod starving;
mod tasks;
mod tracking;
mod traits;

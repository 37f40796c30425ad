//! Loom models of the real sources, which are compiled here against loom's primitives.

// The models use only part of the library.
#![allow(dead_code, unused_imports)]

#[path = "../../src/activation/mod.rs"]
mod activation;
#[path = "../../src/builder.rs"]
mod builder;
#[path = "../../src/ending.rs"]
mod ending;
#[path = "../../src/error.rs"]
mod error;
#[path = "../../src/manager.rs"]
mod manager;
#[path = "../../src/notice.rs"]
mod notice;
#[path = "../../src/opening.rs"]
mod opening;
#[path = "../../src/permit.rs"]
mod permit;
#[path = "../../src/policy.rs"]
mod policy;
#[path = "../../src/registry/mod.rs"]
mod registry;
#[path = "../../src/report.rs"]
mod report;
#[path = "../../src/tracked.rs"]
mod tracked;
#[path = "../../src/tree/mod.rs"]
mod tree;

mod schedule;
mod sync;

mod models;

use schedule::plan::Stage;

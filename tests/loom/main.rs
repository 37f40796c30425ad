//! Loom models of the real sources, which are compiled here against loom's primitives.

// The models use only part of the library.
#![allow(dead_code, unused_imports)]

#[path = "../../src/manager/mod.rs"]
mod manager;
#[path = "../../src/registry/mod.rs"]
mod registry;
#[path = "../../src/scope/mod.rs"]
mod scope;
#[path = "../../src/stream/mod.rs"]
mod stream;

#[cfg(feature = "http")]
mod http;
mod schedule;
mod sync;

mod models;
#[cfg(feature = "http")]
mod record;
mod scopes;
mod support;
mod timers;

use schedule::plan::Stage;

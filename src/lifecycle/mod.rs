//! Starts and stops the parts of a process in order, and answers probes.
//!
//! ```no_run
//! use std::time::Duration;
//! use stream_shutdown::ShutdownManager;
//! use stream_shutdown::lifecycle::{Lifecycle, LifecycleReport, Phase};
//!
//! # async fn migrate() -> std::io::Result<()> { Ok(()) }
//! # async fn close_pool() -> std::io::Result<()> { Ok(()) }
//! #[tokio::main]
//! async fn main() -> LifecycleReport {
//!     let lifecycle = Lifecycle::new();
//!     lifecycle.on_start(Phase::RESOURCES, "database", async { Ok(migrate().await?) });
//!     lifecycle.on_stop(Phase::RESOURCES, "database", async { Ok(close_pool().await?) });
//!     let streams =
//!         ShutdownManager::with_grace_period(Duration::from_secs(3)).register_shutdown(&lifecycle);
//!     // A server joins with `serve(listener, app, &streams).register_shutdown(&lifecycle)`.
//!     lifecycle.run().await
//! }
//! ```

mod budget;
mod handle;
mod hooks;
mod parts;
mod probes;
mod report;
mod run;
mod workers;

pub use self::handle::Lifecycle;
pub use self::hooks::Phase;
#[cfg(any(feature = "hyper", feature = "tonic"))]
pub(crate) use self::parts::Server;
pub use self::probes::{ProbeFailure, Probes};
pub use self::report::{HookFailure, LifecycleReport};
pub use self::workers::Stop;

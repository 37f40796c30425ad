//! The public handle, its builder, and the futures and streams that it returns.

// The reference lists the manager's methods in this order.
mod builder;

mod handle;

mod activation;
#[cfg(feature = "serde")]
mod config;
#[cfg(any(feature = "lifecycle", feature = "http"))]
mod flush;
mod shutdown;
mod spawn;
mod stages;

pub use self::builder::Builder;
#[cfg(feature = "serde")]
pub use self::config::Config;
pub use self::handle::ShutdownManager;
pub use self::shutdown::Shutdown;
pub use self::stages::Stages;

//! For tonic 0.14: a server that stops on time, and health that follows it.
//!
//! [`ShutdownInProgress`](crate::ShutdownInProgress) also converts to a [`Status`](tonic::Status),
//! so in a handler `streams.admit()?` and `streams.track_fallible(stream)` just work.

mod health;
mod serve;
mod status;

pub use self::health::report_health;
pub use self::serve::{Listener, Serve, serve};
pub use self::status::to_status;

//! For axum 0.8: a server that stops on time, and helpers for its handlers.
//!
//! [`serve`] is all that server-sent events and HTTP/1.1 WebSockets need.
//!
//! [`ShutdownInProgress`](crate::ShutdownInProgress) is also a response, so `?` works in a handler.
//! The layer turns it into the refusal that the client understands.
//!
//! ```
//! use axum::extract::State;
//! use stream_shutdown::{ShutdownInProgress, ShutdownManager};
//!
//! async fn export(State(exports): State<ShutdownManager>) -> Result<&'static str, ShutdownInProgress> {
//!     let _permit = exports.admit()?;
//!     Ok("done")
//! }
//! ```

mod admit;
mod app;
mod probes;
mod refusal;
mod serve;
mod sse;
#[cfg(feature = "axum-ws")]
mod websocket;

pub use self::admit::Admit;
pub use self::app::App;
pub use self::probes::probes;
pub use self::serve::serve;
pub use self::sse::{SseItem, sse};
#[cfg(feature = "axum-ws")]
pub use self::websocket::{WebSocket, websocket};

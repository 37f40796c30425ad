//! For axum 0.8: a server that stops on time, and helpers for its handlers.
//!
//! [`serve`] is all that server-sent events and HTTP/1.1 WebSockets need.

mod admit;
mod probes;
mod serve;
mod sse;
mod websocket;

pub use self::admit::Admit;
pub use self::probes::probes;
pub use self::serve::serve;
pub use self::sse::{SseItem, sse};
pub use self::websocket::{WebSocket, websocket};

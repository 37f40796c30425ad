//! A client's stream that carries on when its server goes away.
//!
//! [`resume`] opens a stream from a cursor, and opens it again from where it stopped after a
//! [`ShutdownInProgress`](crate::ShutdownInProgress) or a broken connection. It works over any
//! transport, and knows the errors of sockets, hyper and reqwest. To read gRPC statuses it also needs
//! the feature `tonic`.
//!
//! ```
//! use futures::{StreamExt, TryStreamExt, stream};
//! use stream_shutdown::{BoxError, ShutdownManager, client};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() -> Result<(), BoxError> {
//! let server = ShutdownManager::close_immediately();
//! let subscribe = |after: u64| server.track(stream::iter(after + 1..=4));
//!
//! let mut numbers = client::resume(
//!     0,
//!     |after, _hand_over| async move { Ok(subscribe(after)) },
//!     |after, number| *after = *number,
//! );
//! assert_eq!(numbers.try_next().await?, Some(1));
//! server.drain().await;
//! server.resume()?;
//! assert_eq!(numbers.try_collect::<Vec<_>>().await?, [2, 3, 4]);
//! # Ok(()) }
//! ```

mod failure;
mod retry;
mod stream;

pub use self::stream::{Resuming, resume};

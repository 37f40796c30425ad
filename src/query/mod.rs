//! A tower layer that tracks every stream a service returns.
//!
//! ```
//! use futures::stream;
//! use stream_shutdown::query::QueryLayer;
//! use stream_shutdown::{BoxError, ShutdownManager};
//! use tower::{ServiceBuilder, ServiceExt};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! let streams = ShutdownManager::close_immediately();
//! let bus = ServiceBuilder::new()
//!     .layer(QueryLayer::new(&streams))
//!     .service_fn(|topic: &'static str| async move { Ok::<_, BoxError>(stream::repeat(topic)) });
//!
//! assert!(bus.clone().oneshot("orders").await.is_ok());
//! streams.shutdown();
//! assert!(bus.oneshot("orders").await.is_err());
//! # }
//! ```

pub mod answer;
mod future;
mod layer;
mod service;

pub use self::future::ResponseFuture;
pub use self::layer::QueryLayer;
pub use self::service::QueryService;

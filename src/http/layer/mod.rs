//! One record for each request, from its admission to its last byte. It names no format.
//!
//! `admission` makes the `record` for a request, or finds the one that an outer layer has made.
//! `future` runs the handler, and `response` turns its answer into a `body`. For a stream, `streaming`
//! decides what is sent and when it ends. `tail` sends the last frames of any body.
//!
//! # The states of a request
//!
//! ```text
//!            +--> Replying <--+
//!            |                | it was a finished answer after all
//! Handling --+--> Streaming --+--> Overdue
//!                                  closed, and not written within the flush timeout
//! ```
//!
//! That is the record's [`Progress`](record::Progress). While it is streaming, its body has a `Phase`:
//!
//! ```text
//! Undecided --> Open --> (LeftToHandler) --> Closing --> the ending
//!           it waits  it is closed                   at the end of a record
//! ```
//!
//! Being closed is no state of either. It belongs to the request's [`Work`](crate::stream::Work), and
//! can happen at any moment. The work also has the `Cuts`: what became of the streams that the handler
//! tracked, which have tickets of their own.
//!
//! # Invariants
//!
//! 1. A request has one ticket. It counts for as long as anything has a handle to its record: the
//!    handler's future, the request's body, the response's body, an unwritten chunk or a WebSocket.
//!    Only an overdue request and a health watch stop sooner, and one that awaits the stop does not
//!    count meanwhile. An inner layer may move the ticket to another scope, and takes the new one before
//!    it gives up the old.
//! 2. A close never interrupts a handler or a reply. A handler is dropped only when its server is out
//!    of time, or if its scope is endless.
//! 3. A body that ends while undecided is whole, even if its request is closed. When the close comes
//!    before the head, the body is read first, so that a stream can be refused in place of its head.
//!    A GET of events needs none of that, because its refusal has the same head.
//! 4. A cut is in the work's `Cuts` before anything that follows from it, so the body finds it when its
//!    source ends. A cut changes only how the body ends. It replaces the status only if the handler's
//!    own code was given the error.
//! 5. At most one layer follows a stream: the innermost that takes it for one. Only the outermost
//!    layer deals with the connection.
//! 6. Whoever closes something or lets a deadline pass changes the state first, and then calls
//!    `notify`. The task that sends the response registers its waker first, and then looks at
//!    `was_notified`. So it misses nothing, and a poll with no notification costs one load.
//! 7. The close starts the flush timeout, and not the body, which is never polled once its client has
//!    stopped reading.

mod admission;
mod body;
#[cfg(feature = "axum")]
mod by_hand;
mod future;
mod name;
mod read_ahead;
mod ready_output;
mod record;
mod response;
mod service;
mod settings;
mod streaming;
mod tail;

pub use self::body::ShutdownBody;
pub use self::future::ResponseFuture;
#[cfg(any(feature = "hyper", feature = "tonic"))]
pub(crate) use self::record::Record;
#[cfg(feature = "hyper")]
pub(crate) use self::record::{Transport, Unwritten};
#[cfg(feature = "axum")]
pub(crate) use self::response::Exchange;
pub use self::service::ShutdownService;
pub use self::settings::{ShutdownLayer, Verdict};

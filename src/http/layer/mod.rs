//! One record for each request, from its admission to its last byte. It names no format.
//!
//! `admission` makes the `record` for a request, or finds the one that an outer layer has made. `future`
//! runs the handler, and `response` turns its answer into a `body`. A body that may be a stream is
//! `followed`: `streaming` decides what is sent and when it ends. One of unknown length that is not is
//! `undeclared`. `readiness` tells both from a finished answer, and `tail` sends the last frames of any body.
//!
//! # Who changes what
//!
//! | State | It is private to | Others call |
//! |---|---|---|
//! | the ticket, and the error that says "closed" | `stream/work.rs` | a method of `Record` |
//! | the progress, the cuts, the timeouts, and what keeps the request counted | `record/state.rs` | a method of `Record` |
//! | the sender's waker, and the flag that says it was notified | `record/shared.rs` | a method of `Record` |
//! | the `Phase` of a body that is followed | `streaming.rs` | `Streaming::poll` |
//! | how far a last error has got | `tail.rs` | `Tail::poll` |
//!
//! The first three are in the record's one allocation. The last two belong to the task that sends the
//! response, which we call the sender.
//!
//! # The progress of a request
//!
//! ```text
//! Handling --+--> Replying      ordinary work, which has
//! Refusing   +--> Undecided     until the deadline
//!            +--> Streaming --+
//!            +--> Watching    |
//!  any of them -> Flushing ---+--> Overdue, at the flush timeout
//!  any of them -> Ending -----+
//! ```
//!
//! A followed body also moves between `Undecided` and `Streaming`, and on to `Replying` if it was a finished
//! answer. `record/progress.rs` has every transition, in one `match`. Being closed is not among these
//! states, because it can happen in any of them.
//!
//! # Invariants
//!
//! `tests/layer/invariants.rs` and `tests/loom/record.rs` test them.
//!
//! 1. A request keeps its hold on its ticket while there is a `Record` or an `Unwritten` for it, and gives
//!    it up once. Only a `Record` is enough when it is `Overdue`, and nothing is when it is `Watching`.
//! 2. The layers that a request passes through while it is with its handler share its record.
//! 3. The error of a close is stored once and is never changed. The close goes from the ticket to that
//!    error, and from there to the sender.
//! 4. The flush timeout never ends ordinary work.
//! 5. The cut of a stream that the handler tracked is in the record before the stream's consumer learns of
//!    it, so a body that ends because of it finds it there.
//! 6. Whoever has news for the sender changes the state first, and then wakes it. The sender registers its
//!    waker first, and then looks. So it misses nothing, and a poll with no news costs one load.
//! 7. The flush timeout runs whenever a request is `Flushing` or `Ending`, or is `Streaming` and closed. It
//!    needs no poll of the body, which gets none once its client has stopped reading.
//!
//! Which of two outcomes a client gets, a whole answer or an ending, is no invariant but a rule of the
//! manual. `response.rs` decides it before the head, and `streaming.rs` after.

mod admission;
mod body;
#[cfg(feature = "axum")]
mod by_hand;
mod followed;
mod future;
mod readiness;
mod record;
mod response;
mod service;
mod settings;
mod streaming;
mod tail;
mod undeclared;

#[cfg(feature = "hyper")]
pub(crate) use self::admission::Connection;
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

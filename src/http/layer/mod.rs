//! One record for each request, from its admission to its last byte. It names no format.
//!
//! `admission` makes the `record` for a request, or finds the one that an outer layer has made. `future`
//! runs the handler, and `response` turns its answer into a `body`. A body that may be a stream is
//! `followed`: `streaming` decides what is sent and when it ends. One of unknown length that is not is
//! `undeclared`. `readiness` tells both from a finished answer, and `tail` sends the last frames of any body.
//!
//! # Words
//!
//! - A *ticket* is a request's place in its scope. A stop waits for the request while it has one.
//! - A request is *work*, which keeps its ticket while it has *holders*: its record, and its permits.
//! - A request is *closed* when its time as a stream is up. We *end* a response when we act on that, with an
//!   ending or a refusal. A *finished answer* is a body that is over without ever having waited.
//! - The *deadline* is how long a stop waits for ordinary work. The *flush timeout* is for last bytes.
//! - A *cut* is the end, by a close, of a stream that the handler has tracked and may be sending.
//! - A `Record` is a handle to a request. An `Unwritten` stands for bytes that the server has not written.
//! - The *sender* is the task that polls the response's future, and then its body or closes its WebSocket.
//!
//! # Who changes what
//!
//! Each of these has private fields, so only its own file can change it.
//!
//! | State | Its file | Changes come from |
//! |---|---|---|
//! | the ticket, the holders, and the error that says "closed" | `src/stream/work.rs` | the holders, code that awaits a stop, and the ticket's close |
//! | the `Progress`, the cuts, the timeouts, the handles, and how much is sent | `record/state.rs` | `record/handle.rs`, for the rest of the layer; `record/shared.rs`, for closes, tracked streams, timers and writes |
//! | the wakers of the sender and of a gRPC request's reader, and the flag that says "notified" | `record/shared.rs` | the same as for the row above |
//! | the `Phase` of a body that is followed | `streaming.rs` | whoever polls that body |
//! | how far a last error has got | `tail.rs` | whoever polls that body |
//!
//! The first three are in the record.
//!
//! # The progress of a request
//!
//! | `Progress` | Its limit | It comes after |
//! |---|---|---|
//! | `Handling` | the deadline | admission, or a middleware's using up or discarding a followed body |
//! | `Refusing` | the deadline | `Handling` |
//! | `Replying` | the deadline | `Handling`, `Refusing`, or a followed body that was a finished answer |
//! | `Undecided` | the deadline | `Handling`, `Refusing` or `Streaming` |
//! | `Streaming` | the flush timeout, once it or a stream that it tracks is closed | `Handling`, `Refusing` or `Undecided` |
//! | `Watching` | the end of the shutdown | `Handling` or `Refusing` |
//! | `Flushing` | the flush timeout | any of the above |
//! | `Ending` | the flush timeout | any of the above |
//! | `Overdue` | | `Undecided`, `Streaming`, `Flushing` or `Ending` |
//!
//! `record/progress.rs` says what each means, and has every transition in one `match`. Being closed is not
//! among them, because it can happen in any. Until the head is sent, the user's code may be running, so the
//! limit is the deadline. In an endless scope nothing has that long, and a close refuses a request whose
//! handler has not answered.
//!
//! # Invariants
//!
//! `tests/layer/invariants.rs` and `tests/loom/record.rs` test them.
//!
//! 1. A record is a holder of its work from its admission until it has no `Record` and no `Unwritten`, and
//!    stops being one once. `Overdue` ignores every `Unwritten`, and `Watching` ignores both.
//! 2. A layer that finds the permit of a request that is `Handling` or `Refusing` shares its record.
//! 3. The error of a close is stored in one place, and once stored it is never changed.
//! 4. The flush timeout never ends a request whose limit is the deadline.
//! 5. A cut is reported to the record before its stream's consumer learns of it, and so before a body can end
//!    because of it. `record/cuts.rs` says which cuts count against the response.
//! 6. A close, a timer or a last write changes the state first, and then wakes the task that registered last.
//!    That task registers first, and then looks, so it misses nothing.
//! 7. Once the head is sent, the flush timeout runs whenever a request is `Flushing` or `Ending`, or is
//!    `Streaming` and closed. It needs no poll of the body, which gets none once its client has stopped reading.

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

//! The one record of a request, which every layer that the request passes through shares.
//!
//! | File | Its job |
//! |---|---|
//! | `progress` | the states of a request, and the one `match` that gives their transitions |
//! | `cuts` | what became of the streams that the handler tracked |
//! | `state` | those two and all else that is under the record's lock, in private fields |
//! | `shared` | the allocation, and what follows from a change: timers, wake-ups and counts |
//! | `handle` | what the rest of the layer can ask of a request, and tell it |
//! | `name` | how a request is named in logs and reports |

mod cuts;
mod handle;
mod name;
mod progress;
mod shared;
mod state;

pub(super) use self::cuts::Output;
pub(super) use self::handle::Deadline;
pub(crate) use self::handle::Record;
pub(super) use self::name::Name;
pub(super) use self::progress::Progress;
pub(crate) use self::shared::{Transport, Unwritten};

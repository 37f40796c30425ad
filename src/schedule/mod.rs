//! What happens when.
//!
//! `policy` holds the settings. `plan` and `pace` are pure functions of them and of the time.
//! `driver` runs jobs on time, and `timer` builds a one-shot timer on it.

pub(crate) mod driver;
pub(crate) mod pace;
pub(crate) mod plan;
pub(crate) mod policy;
pub(crate) mod timer;

//! What happens when. `policy` holds the settings, `plan` and `pace` are pure functions of them and
//! of the time, and `driver` owns the timer. `backlog` spreads the waking of a large close.

pub(crate) mod backlog;
pub(crate) mod driver;
pub(crate) mod pace;
pub(crate) mod plan;
pub(crate) mod policy;

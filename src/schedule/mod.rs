//! What happens when. `plan` and `pace` are pure and are handed the time; `driver` owns the timer.

pub(crate) mod driver;
pub(crate) mod pace;
pub(crate) mod plan;
pub(crate) mod policy;

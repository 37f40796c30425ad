//! Holders that can say who they are, so that a log or a report can name what a stop waits for.

use std::sync::Weak;
use std::time::Duration;
use std::{cmp, fmt};

/// A log line and a report name only this many.
pub(super) const MOST_NAMED: usize = 3;

pub(crate) trait Describe: Send + Sync {
    /// It takes locks of its own, so it is never called under one of ours.
    fn describe(&self) -> Option<Waiting>;
}

/// When a slot was admitted, and who can describe its holder.
pub(crate) type Named = (coarsetime::Instant, Weak<dyn Describe>);

/// A request that a stop was waiting for.
///
/// Its `Display` is like `GET /export (7.9s old, waiting for the handler)`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Waiting {
    pub(crate) name: String,
    pub(crate) age: Duration,
    pub(crate) waits_for: &'static str,
}

impl Waiting {
    /// Describes the oldest few of these.
    pub(crate) fn oldest_of(mut named: Vec<Named>) -> Vec<Self> {
        named.sort_by_key(|(admitted, _)| *admitted);
        let described = named.iter().filter_map(|(_, holder)| holder.upgrade()?.describe());
        described.take(MOST_NAMED).collect()
    }

    /// Adds these to a list that keeps only the oldest few.
    pub(crate) fn add_to(list: &mut Vec<Self>, more: &[Self]) {
        list.extend_from_slice(more);
        list.sort_by_key(|waiting| cmp::Reverse(waiting.age));
        list.truncate(MOST_NAMED);
    }

    /// `None` if the list is empty.
    pub(crate) fn in_one_line(list: &[Self]) -> Option<String> {
        list.iter().map(Self::to_string).reduce(|line, next| line + ", " + &next)
    }

    /// Its method and path, or for gRPC the path alone, which names the method. It never has the
    /// query. A long path is cut short, and all but printable ASCII is escaped, so it is safe to log.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How long ago it arrived, to a few milliseconds. Pausing tokio's clock does not stop this one.
    pub fn age(&self) -> Duration {
        self.age
    }

    /// `the handler`, `the body` or `a client that is not reading`.
    pub fn waits_for(&self) -> &str {
        self.waits_for
    }
}

impl fmt::Display for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} ({:.1}s old, waiting for {})",
            self.name,
            self.age.as_secs_f64(),
            self.waits_for
        )
    }
}

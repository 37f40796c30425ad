//! Holders that can say who they are, so that a log or a report can name what a stop waits for.

use std::fmt;
use std::sync::Weak;
use std::time::Duration;

/// A log line and a report name only this many.
pub(crate) const MOST_NAMED: usize = 3;

pub(crate) trait Describe: Send + Sync {
    /// It takes locks of its own, so it is never called under one of ours.
    fn describe(&self) -> Option<Waiting>;
}

/// When a slot was admitted, and who can describe its holder.
pub(crate) type Named = (coarsetime::Instant, Weak<dyn Describe>);

/// What keeps a request from being over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "http"), allow(dead_code))]
pub(crate) enum WaitsFor {
    Handler,
    Body,
    /// A client that is not reading. That is its own affair, so the request is never abandoned.
    Client,
}

/// A request that a stop was waiting for.
///
/// Its `Display` is like `GET /export (7.9s old, waiting for the handler)`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Waiting {
    id: u64,
    name: String,
    /// Lists are in this order, since their ages may have been read at different times.
    began: coarsetime::Instant,
    age: Duration,
    waits_for: WaitsFor,
}

impl Waiting {
    /// No other request has the same `id`.
    #[cfg_attr(not(feature = "http"), allow(dead_code))]
    pub(crate) fn new(
        id: u64,
        name: String,
        began: coarsetime::Instant,
        waits_for: WaitsFor,
    ) -> Self {
        Self { id, name, began, age: began.elapsed().into(), waits_for }
    }

    pub(crate) fn is_same_request(&self, other: &Self) -> bool {
        self.id == other.id
    }

    pub(crate) fn waits_for_its_client(&self) -> bool {
        self.waits_for == WaitsFor::Client
    }

    /// Describes the oldest few of these.
    pub(crate) fn oldest_of(mut named: Vec<Named>) -> Vec<Self> {
        named.sort_by_key(|(admitted, _)| *admitted);
        let mut oldest = Vec::new();
        let mut described = named.iter().filter_map(|(_, holder)| holder.upgrade()?.describe());
        // A request that is moving to another scope has a slot in both.
        while oldest.len() < MOST_NAMED
            && let Some(waiting) = described.next()
        {
            Self::add_to(&mut oldest, &[waiting]);
        }
        oldest
    }

    /// Adds these to a list that keeps only the oldest few, and each request once. Returns whether there
    /// was room for all.
    pub(crate) fn add_to(list: &mut Vec<Self>, more: &[Self]) -> bool {
        for waiting in more {
            if !list.iter().any(|listed| listed.is_same_request(waiting)) {
                list.push(waiting.clone());
            }
        }
        list.sort_by_key(|waiting| waiting.began);
        let had_room = list.len() <= MOST_NAMED;
        list.truncate(MOST_NAMED);
        had_room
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
        match self.waits_for {
            WaitsFor::Handler => "the handler",
            WaitsFor::Body => "the body",
            WaitsFor::Client => "a client that is not reading",
        }
    }
}

impl fmt::Display for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} ({:.1}s old, waiting for {})",
            self.name,
            self.age.as_secs_f64(),
            self.waits_for()
        )
    }
}

//! What a request may have when it arrives while admission is closed.

use std::collections::BTreeSet;

use http::request::Parts;

use super::ShutdownLayer;
use crate::Stage;
use crate::http::format::{self, Intent, RequestInfo};
use crate::sync::Mutex;

/// Health and readiness, under any prefix.
pub(crate) const PROBES: [&str; 2] = ["/healthz", "/readyz"];

/// A service may stream on any path that a client makes up.
const MOST_METHODS: usize = 1024;
const LONGEST_METHOD: usize = 512;

/// What a [predicate](ShutdownLayer::while_draining) says of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// As without a predicate: refuse what can only be a stream, and serve the rest. While a
    /// lifecycle is starting, refuse everything but `/healthz`, `/readyz` and gRPC health.
    Usual,
    /// Serve it, and admit its stream until the grace period ends.
    Serve,
    /// Refuse it: a stream in its own protocol, and anything else with 503 and `Retry-After`.
    ///
    /// This is no access control: a GET that accepts an event stream still runs its handler, for the
    /// response's headers.
    Refuse,
}

/// How much of its handler's response a request may have.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Allowed {
    Everything,
    /// Everything, but a stream that can be refused by its ending alone is.
    AllButSafeStreams,
    /// The head of a stream that can be refused by its ending alone. Anything else is refused.
    HeadOnly,
    /// The handler does not run.
    Nothing,
}

impl ShutdownLayer {
    #[cold]
    pub(super) fn allowed(&self, request: &Parts, info: &RequestInfo) -> Allowed {
        let verdict = self.0.predicate.as_ref().map_or(Verdict::Usual, |decide| decide(request));
        let (intent, path) = (format::intent(request), request.uri.path());
        let is_call = info.call.is_some();
        let is_probe = intent == Some(Intent::Probe)
            || (!is_call && PROBES.iter().any(|probe| path.ends_with(probe)));
        let is_too_early = !is_probe && self.scope().stage() == Stage::Starting;
        match if verdict == Verdict::Usual && is_too_early { Verdict::Refuse } else { verdict } {
            Verdict::Serve => Allowed::Everything,
            Verdict::Refuse if intent == Some(Intent::SafeStream) => Allowed::HeadOnly,
            Verdict::Refuse => Allowed::Nothing,
            Verdict::Usual if intent == Some(Intent::Stream) => Allowed::Nothing,
            Verdict::Usual if is_call && self.0.streaming_methods.contains(path) => {
                Allowed::Nothing
            }
            Verdict::Usual => Allowed::AllButSafeStreams,
        }
    }
}

/// The paths of the calls that have been seen to stream. A request does not say whether it will.
#[derive(Default)]
pub(super) struct StreamingMethods(Mutex<BTreeSet<Box<str>>>);

impl StreamingMethods {
    pub(super) fn insert(&self, path: &str) {
        let mut paths = self.0.lock();
        if paths.len() < MOST_METHODS && path.len() <= LONGEST_METHOD && !paths.contains(path) {
            paths.insert(path.into());
        }
    }

    fn contains(&self, path: &str) -> bool {
        self.0.lock().contains(path)
    }
}

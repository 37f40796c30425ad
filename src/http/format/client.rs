//! What a request shows of its client. It decides how a stream is ended or refused, and never
//! whether the request is admitted.

use http::header::{ACCESS_CONTROL_REQUEST_METHOD, ORIGIN, USER_AGENT};
use http::{HeaderName, HeaderValue, Method, Request, Version};
use memchr::memmem;

use super::headers;

/// Health and readiness, under any prefix.
pub(crate) const PROBES: [&str; 2] = ["/healthz", "/readyz"];
static LAST_EVENT_ID: HeaderName = HeaderName::from_static("last-event-id");
const GRPC_HEALTH: &str = "/grpc.health.v1.Health/";
const GRPC_HEALTH_WATCH: &str = "/grpc.health.v1.Health/Watch";

/// A protocol in which a request is answered by one reply or by a stream, with a status at the end.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Call {
    Grpc,
    GrpcWeb { is_text: bool },
    Connect { is_json: bool },
}

impl Call {
    pub(super) fn of(media_type: &[u8]) -> Option<Self> {
        let name = headers::up_to(b'+', media_type);
        let is = |known: &str| name.eq_ignore_ascii_case(known.as_bytes());
        if is("application/grpc") {
            Some(Self::Grpc)
        } else if is("application/grpc-web") || is("application/grpc-web-text") {
            Some(Self::GrpcWeb { is_text: is("application/grpc-web-text") })
        } else if is("application/connect") {
            Some(Self::Connect { is_json: media_type[name.len()..].eq_ignore_ascii_case(b"+json") })
        } else {
            None
        }
    }
}

#[derive(Default)]
pub(crate) struct Client {
    pub(super) is_get: bool,
    /// It is a GET that names events among what it accepts.
    pub(crate) asks_for_events: bool,
    /// It reconnects after a clean end, and ignores events that it has no listener for.
    pub(super) is_event_source: bool,
    /// It is a page on another origin, which can read only answers that have CORS headers.
    pub(crate) is_cross_origin: bool,
    /// On another origin, Firefox gives up at a closed port. A `retry:` that is shorter than its own
    /// delay would bring it back before the next server is up.
    pub(super) keeps_own_delay: bool,
    /// Its `Last-Event-ID`. This is a copy, since the header would keep hyper's read buffer alive.
    pub(super) position: Option<Box<[u8]>>,
    pub(super) speaks_mcp: bool,
    pub(super) call: Option<Call>,
    /// Its stream reports health, so it lasts until the shutdown ends and never delays it.
    pub(crate) watches_health: bool,
    /// To this client a body that breaks looks like one that has ended. HTTP/1.0 has no framing to
    /// tell them apart, so it takes a TCP reset.
    pub(super) cannot_see_a_break: bool,
}

impl Client {
    pub(crate) fn of<B>(request: &Request<B>, can_reset: bool) -> Self {
        let headers = request.headers();
        let is_get = request.method() == Method::GET;
        let call = headers::media_type(headers).and_then(Call::of);
        let client = Self {
            is_get,
            call,
            watches_health: call.is_some() && request.uri().path() == GRPC_HEALTH_WATCH,
            cannot_see_a_break: request.version() <= Version::HTTP_10 && !can_reset,
            ..Self::default()
        };
        if call.is_some() {
            return client;
        }
        let asks_for_events = is_get && headers::accepted(headers).any(headers::is_event_stream);
        let position = headers.get(&LAST_EVENT_ID).filter(|id| !id.is_empty());
        let is_cross_origin = asks_for_events && headers.contains_key(ORIGIN);
        let is_firefox =
            |agent: &HeaderValue| memmem::find(agent.as_bytes(), b"Firefox/").is_some();
        Self {
            asks_for_events,
            // Every EventSource sends this pair of headers. No other client that we know of does.
            is_event_source: asks_for_events
                && headers::accepted(headers).all(headers::is_event_stream)
                && headers::says_no_cache(headers),
            is_cross_origin,
            keeps_own_delay: is_cross_origin && headers.get(USER_AGENT).is_some_and(is_firefox),
            position: position.map(|id| id.as_bytes().into()),
            speaks_mcp: position.is_some()
                && ["mcp-session-id", "mcp-protocol-version"]
                    .iter()
                    .any(|&it| headers.contains_key(it)),
            ..client
        }
    }

    /// Stands in for the client of an event stream that is made with no request in sight.
    #[cfg(feature = "axum")]
    pub(crate) fn event_source() -> Self {
        Self { is_get: true, asks_for_events: true, is_event_source: true, ..Self::default() }
    }

    #[cfg(any(feature = "axum", feature = "tonic"))]
    pub(crate) fn is_call(&self) -> bool {
        self.call.is_some()
    }
}

pub(crate) fn is_probe(path: &str, client: &Client) -> bool {
    match client.call {
        Some(_) => path.starts_with(GRPC_HEALTH),
        None => PROBES.iter().any(|probe| path.ends_with(probe)),
    }
}

/// Whether a browser is asking if it may make a request from another origin.
pub(crate) fn is_preflight<B>(request: &Request<B>) -> bool {
    request.method() == Method::OPTIONS
        && request.headers().contains_key(ACCESS_CONTROL_REQUEST_METHOD)
}

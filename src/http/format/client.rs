//! What a request shows of its client. It decides how a stream is ended or refused, and never
//! whether the request is admitted.

use http::header::{ACCESS_CONTROL_REQUEST_METHOD, ORIGIN, USER_AGENT};
use http::{HeaderMap, HeaderName, Method, Request, Version};
use memchr::memmem;

use super::headers;

/// Health and readiness, under any prefix.
pub(crate) const PROBES: [&str; 2] = ["/healthz", "/readyz"];
static LAST_EVENT_ID: HeaderName = HeaderName::from_static("last-event-id");
const MCP_HEADERS: [&str; 2] = ["mcp-session-id", "mcp-protocol-version"];
const GRPC_HEALTH: &str = "/grpc.health.v1.Health/";
const GRPC_HEALTH_WATCH: &str = "/grpc.health.v1.Health/Watch";

/// A protocol in which a request is answered by one reply or by a stream, with a status at the end.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Call {
    Grpc,
    GrpcWeb { is_text: bool },
    Connect,
}

impl Call {
    pub(super) fn of(media_type: &[u8]) -> Option<Self> {
        let name = headers::up_to(b'+', media_type);
        let is = |known: &str| name.eq_ignore_ascii_case(known.as_bytes());
        if is("application/grpc") {
            Some(Self::Grpc)
        } else if is("application/grpc-web") || is("application/grpc-web-text") {
            Some(Self::GrpcWeb { is_text: is("application/grpc-web-text") })
        } else {
            is("application/connect").then_some(Self::Connect)
        }
    }
}

#[derive(Default)]
pub(crate) struct Client {
    version: Version,
    /// It speaks HTTP/1.0, and its connection can end with a TCP reset.
    can_be_reset: bool,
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
    /// The end of the call's content type, such as `+json`. Its client may accept no other.
    pub(super) codec: Option<Box<[u8]>>,
    /// Its stream reports health, so it lasts until the shutdown ends and never delays it.
    pub(crate) watches_health: bool,
}

impl Client {
    pub(crate) fn of<B>(request: &Request<B>, can_reset: impl FnOnce() -> bool) -> Self {
        let (headers, version) = (request.headers(), request.version());
        let is_get = request.method() == Method::GET;
        let can_be_reset = version <= Version::HTTP_10 && can_reset();
        let mut client = Self { version, can_be_reset, is_get, ..Self::default() };

        let media_type = headers::media_type(headers).unwrap_or_default();
        client.call = Call::of(media_type);
        if client.call.is_some() {
            client.codec = memchr::memchr(b'+', media_type).map(|at| media_type[at..].into());
            client.watches_health = request.uri().path() == GRPC_HEALTH_WATCH;
            return client;
        }
        // Hashing a name that is not a standard one costs more than comparing it with the few there are.
        let position = headers.iter().find(|(name, _)| *name == LAST_EVENT_ID);
        if let Some((_, id)) = position.filter(|(_, id)| !id.is_empty()) {
            client.position = Some(id.as_bytes().into());
            client.speaks_mcp = MCP_HEADERS.iter().any(|&name| headers.contains_key(name));
        }
        if is_get && headers::accepted(headers).any(headers::is_event_stream) {
            client.learn_about_events(headers);
        }
        client
    }

    fn learn_about_events(&mut self, headers: &HeaderMap) {
        let agent = headers.get(USER_AGENT).map(|agent| agent.as_bytes().to_ascii_lowercase());
        self.asks_for_events = true;
        // Every EventSource sends this pair of headers. So do some libraries that take a clean end for a
        // whole answer, but those do not call themselves Mozilla, as every browser does.
        self.is_event_source = headers::accepted(headers).all(headers::is_event_stream)
            && headers::says_no_cache(headers)
            && agent
                .as_ref()
                .is_none_or(|agent| agent.is_empty() || agent.starts_with(b"mozilla/"));
        self.is_cross_origin = headers.contains_key(ORIGIN);
        self.keeps_own_delay = self.is_cross_origin
            && agent.is_some_and(|agent| memmem::find(&agent, b"firefox/").is_some());
    }

    /// Stands in for the client of an event stream that is made with no request in sight.
    #[cfg(feature = "axum")]
    pub(crate) fn event_source() -> Self {
        Self { is_get: true, asks_for_events: true, is_event_source: true, ..Self::default() }
    }

    pub(crate) fn is_call(&self) -> bool {
        self.call.is_some()
    }

    pub(crate) fn speaks_http1(&self) -> bool {
        self.version <= Version::HTTP_11
    }

    /// HTTP/1.0 has no framing to tell a body that breaks from one that has ended. It takes a reset.
    pub(crate) fn sees_a_break_as_a_reset(&self) -> bool {
        self.can_be_reset
    }

    pub(super) fn cannot_see_a_break(&self) -> bool {
        self.version <= Version::HTTP_10 && !self.can_be_reset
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

//! What a request shows of its client. It decides how a stream is ended or refused, and never
//! whether the request is admitted.

use http::header::{ACCESS_CONTROL_REQUEST_METHOD, ORIGIN, USER_AGENT};
use http::{HeaderMap, HeaderValue, Method, Request, Version};
use memchr::memmem;

use super::headers;

/// Health and readiness, under any prefix.
pub(crate) const PROBES: [&str; 2] = ["/healthz", "/readyz"];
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
    pub(crate) wants_only_the_head: bool,
    pub(super) asks_for_a_tunnel: bool,
    /// It may take a broken body for a whole one if the response says `Connection: close`.
    pub(super) may_be_undici: bool,
    /// It is a GET that names events among what it accepts.
    pub(crate) asks_for_events: bool,
    /// It reconnects after a clean end, and ignores events that it has no listener for.
    pub(crate) is_event_source: bool,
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
    pub(crate) fn of<B>(request: &Request<B>, can_reset: bool) -> Self {
        let (headers, version, method) = (request.headers(), request.version(), request.method());
        let mut client = Self {
            version,
            can_be_reset: version <= Version::HTTP_10 && can_reset,
            is_get: method == Method::GET,
            wants_only_the_head: method == Method::HEAD,
            asks_for_a_tunnel: method == Method::CONNECT,
            ..Self::default()
        };
        let found = Found::in_headers(headers);
        client.may_be_undici = version == Version::HTTP_11 && found.is_like_undici();

        let media_type = found.content_type.map(headers::without_parameters);
        client.call = media_type.and_then(Call::of);
        if let (Some(media_type), Some(_)) = (media_type, client.call) {
            client.codec = memchr::memchr(b'+', media_type).map(|at| media_type[at..].into());
            client.watches_health = request.uri().path() == GRPC_HEALTH_WATCH;
            return client;
        }
        if let Some(id) = found.last_event_id.filter(|id| !id.is_empty()) {
            client.position = Some(id.as_bytes().into());
            client.speaks_mcp = MCP_HEADERS.iter().any(|&name| headers.contains_key(name));
        }
        if client.is_get
            && found.may_accept_events
            && headers::accepted(headers).any(headers::is_event_stream)
        {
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
            && agent.as_ref().is_some_and(|agent| agent.starts_with(b"mozilla/"));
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

/// The headers that matter in every request. One pass over them all costs less than looking each up.
#[derive(Default)]
struct Found<'a> {
    content_type: Option<&'a HeaderValue>,
    connection: Option<&'a HeaderValue>,
    user_agent: Option<&'a HeaderValue>,
    last_event_id: Option<&'a HeaderValue>,
    may_accept_events: bool,
}

impl<'a> Found<'a> {
    fn in_headers(headers: &'a HeaderMap) -> Self {
        let mut found = Self::default();
        for (name, value) in headers {
            // Of several headers with one name, the first counts.
            let place = match name.as_str() {
                "content-type" => &mut found.content_type,
                "connection" => &mut found.connection,
                "user-agent" => &mut found.user_agent,
                "last-event-id" => &mut found.last_event_id,
                "accept" => {
                    let accept = value.as_bytes();
                    found.may_accept_events |=
                        headers::has_around_a_dash(accept, "event", "stream");
                    continue;
                }
                _ => continue,
            };
            place.get_or_insert(value);
        }
        found
    }

    /// undici has no header of its own, but always writes this one, in lower case. So does Apache's
    /// client, which would use the connection again unless it is told `Connection: close`.
    fn is_like_undici(&self) -> bool {
        let is_apache =
            |it: &HeaderValue| headers::has_around_a_dash(it.as_bytes(), "apache", "http");
        self.connection.is_some_and(|it| it == "keep-alive")
            && !self.user_agent.is_some_and(is_apache)
    }
}

pub(crate) fn is_probe<B>(request: &Request<B>) -> bool {
    let path = request.uri().path();
    match headers::media_type(request.headers()).and_then(Call::of) {
        Some(_) => path.starts_with(GRPC_HEALTH),
        None => PROBES.iter().any(|probe| path.ends_with(probe)),
    }
}

/// Whether a browser is asking if it may make a request from another origin.
pub(crate) fn is_preflight<B>(request: &Request<B>) -> bool {
    request.method() == Method::OPTIONS
        && request.headers().contains_key(ACCESS_CONTROL_REQUEST_METHOD)
}

//! Server-sent events: a record is an event.
//!
//! The grammar is that of the HTML standard, "Parsing an event stream".

use std::mem;
use std::sync::LazyLock;
use std::time::Duration;

use bytes::{Buf, Bytes};
use http::request::Parts;
use http::{HeaderMap, HeaderName, Method};
use memchr::memmem::Finder;
use serde_json::json;

use super::{BodyEnding, End, Format, Intent, RequestInfo, Scanner, headers};
use crate::ShutdownInProgress;
use crate::http::details;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub(super) static LAST_EVENT_ID: HeaderName = HeaderName::from_static("last-event-id");

pub(super) struct EventStream;

impl Format for EventStream {
    fn is_named(&self, media_type: &[u8]) -> bool {
        media_type.eq_ignore_ascii_case(b"text/event-stream")
    }

    fn streams(&self, _: &HeaderMap, _: &RequestInfo) -> bool {
        true
    }

    fn scanner(&self, _: &HeaderMap) -> Box<dyn Scanner> {
        Box::new(EventScanner::default())
    }

    fn recognise(&self, request: &Parts) -> Option<Intent> {
        let mut accepted = headers::accepted(&request.headers).peekable();
        accepted.peek()?;
        if request.method == Method::GET {
            accepted.any(|range| self.is_named(range)).then_some(Intent::SafeStream)
        } else {
            // MCP clients also accept JSON on every POST, most of which are not streams.
            accepted.all(|range| self.is_named(range)).then_some(Intent::Stream)
        }
    }

    /// An EventSource gives up for good at a 503, and needs its handler's CORS headers.
    fn refuses_by_ending(&self, request: &RequestInfo) -> bool {
        request.is_get
    }
}

/// Clients that POST expect only their own API's events, and take a clean end for a whole answer.
fn ends_with_event(chosen: Option<&BodyEnding>, request: &RequestInfo) -> bool {
    chosen.map_or(request.is_get, BodyEnding::is_event)
}

impl Scanner for EventScanner {
    fn scan(&mut self, chunk: &mut Bytes, request: &RequestInfo) -> Option<usize> {
        self.drop_byte_order_mark(chunk);
        // Most chunks are whole events that change nothing here, and need not be read line by line.
        static SHUTDOWN: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new("shutdown"));
        let is_plain = !self.said_shutdown && self.is_between_records() && chunk.ends_with(b"\n\n");
        if is_plain && self.id_to_repeat(request).is_none() && SHUTDOWN.find(chunk).is_none() {
            return Some(chunk.len());
        }
        self.read_lines(chunk)
    }

    fn is_between_records(&self) -> bool {
        !self.event.has_fields && self.head_len == 0
    }

    fn end(
        &self,
        error: &ShutdownInProgress,
        chosen: Option<&BodyEnding>,
        request: &RequestInfo,
    ) -> End {
        let retry = details::retry_millis(error);
        if self.said_shutdown {
            End::default()
        } else if ends_with_event(chosen, request) {
            let data = details::to_json(error);
            End::clean(
                self.own_event(format!("event: shutdown\nretry: {retry}\ndata: {data}\n"), request),
            )
        } else {
            // With a blank line after it, some clients would dispatch an empty event.
            let broken = || End::broken(format!(": {error}\nretry: {retry}\n"));
            End::custom(chosen, error).unwrap_or_else(broken)
        }
    }

    fn announce(
        &self,
        time_left: Option<Duration>,
        chosen: Option<&BodyEnding>,
        request: &RequestInfo,
    ) -> Option<Bytes> {
        let data = json!({ "seconds_left": time_left.map(|it| it.as_millis() as f64 / 1000.0) });
        let event = || self.own_event(format!("event: draining\ndata: {data}\n"), request);
        ends_with_event(chosen, request).then(event)
    }
}

/// One more than the longest line that matters, which is `event: shutdown`.
const HEAD: usize = 16;

#[derive(Debug, Default)]
struct EventScanner {
    /// The start of the line that is not complete yet.
    head: [u8; HEAD],
    head_len: usize,
    /// How much of a leading byte order mark has been dropped, or all of it if there is none.
    mark_dropped: usize,
    after_cr: bool,
    event: Event,
    /// Whether the last event that a client would dispatch was named `shutdown`.
    said_shutdown: bool,
    sent_id: bool,
}

/// The event that is not complete yet.
#[derive(Debug, Default)]
struct Event {
    has_fields: bool,
    has_data: bool,
    has_id: bool,
    is_shutdown: bool,
}

impl EventScanner {
    /// Clients ignore the mark, unless an event of ours has gone out before it.
    fn drop_byte_order_mark(&mut self, chunk: &mut Bytes) {
        while let (Some(expected), Some(byte)) =
            (BYTE_ORDER_MARK.get(self.mark_dropped), chunk.first())
        {
            if byte == expected {
                chunk.advance(1);
                self.mark_dropped += 1;
            } else {
                self.mark_dropped = BYTE_ORDER_MARK.len();
            }
        }
    }

    /// Some clients start each connection with an empty id, and store the id of every event. Until
    /// the handler has sent one, an event of ours must carry the client's own, or it would lose it.
    fn id_to_repeat<'a>(&self, request: &'a RequestInfo) -> Option<&'a [u8]> {
        request.position.as_deref().filter(|_| !self.sent_id)
    }

    fn own_event(&self, fields: String, request: &RequestInfo) -> Bytes {
        // A header's value has no line end, so the id stays one line.
        let id = self.id_to_repeat(request).map(|id| [b"id: ", id, b"\n"].concat());
        [fields.into_bytes(), id.unwrap_or_default(), vec![b'\n']].concat().into()
    }

    fn read_lines(&mut self, chunk: &[u8]) -> Option<usize> {
        let (mut start, mut boundary) = (0, None);
        for end in memchr::memchr2_iter(b'\r', b'\n', chunk) {
            self.extend_line(&chunk[start..end]);
            let completes_crlf = self.after_cr && chunk[end] == b'\n';
            if !completes_crlf {
                self.end_line();
            }
            self.after_cr = chunk[end] == b'\r';
            start = end + 1;
            if !self.event.has_fields {
                boundary = Some(start);
            }
        }
        self.extend_line(&chunk[start..]);
        boundary
    }

    fn extend_line(&mut self, text: &[u8]) {
        let kept = text.len().min(HEAD - self.head_len);
        self.head[self.head_len..][..kept].copy_from_slice(&text[..kept]);
        self.head_len += kept;
        self.after_cr &= text.is_empty();
    }

    fn end_line(&mut self) {
        let line = &self.head[..self.head_len];
        let is_shutdown = matches!(line, b"event: shutdown" | b"event:shutdown");
        match line.split(|&byte| byte == b':').next().unwrap_or_default() {
            _ if line.is_empty() => {
                let event = mem::take(&mut self.event);
                self.sent_id |= event.has_id;
                if event.has_data {
                    self.said_shutdown = event.is_shutdown;
                }
            }
            b"data" => (self.event.has_fields, self.event.has_data) = (true, true),
            b"event" => (self.event.has_fields, self.event.is_shutdown) = (true, is_shutdown),
            b"id" => (self.event.has_fields, self.event.has_id) = (true, true),
            // Comments, `retry` and unknown fields leave nothing that would stick to our event.
            _ => {}
        }
        self.head_len = 0;
    }
}

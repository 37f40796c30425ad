//! Server-sent events: a record is an event.
//!
//! The grammar is that of the HTML standard, in "Parsing an event stream".

use std::mem;
use std::time::Duration;

use bytes::Bytes;
use serde_json::json;

use super::client::Client;
use super::ending::{BodyEnding, End};
use super::scanner::Scanner;
use crate::http::details;
use crate::scope::ShutdownInProgress;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Enough of a line to tell its field: a byte order mark, and `event:`.
const LINE_START: usize = BYTE_ORDER_MARK.len() + 6;

#[derive(Default)]
pub(super) struct Events {
    /// The start of the line that is not complete yet.
    line: [u8; LINE_START],
    line_len: usize,
    is_past_first_line: bool,
    is_after_cr: bool,
    /// Whether the event under way has a field that would stick to an event of ours.
    has_fields: bool,
    has_id: bool,
    /// The client's `Last-Event-ID`, until the handler has sent an id. Some clients start each
    /// connection with an empty id and store that of every event. Our events must repeat this one,
    /// or those clients would lose their place.
    position: Option<Box<[u8]>>,
    /// `Some` while an event of ours is all that has been sent. It says how many bytes are held back
    /// because they may be the start of a byte order mark.
    held_back: Option<usize>,
}

impl Events {
    pub(super) fn new(client: &Client) -> Self {
        Self { position: client.position.clone(), ..Self::default() }
    }

    /// A client ignores a byte order mark only at the very start. After an event of ours it would
    /// spoil the handler's first line, so there, and only there, it is dropped.
    fn drop_late_byte_order_mark(&mut self, chunk: &mut Bytes) {
        let Some(held_back) = self.held_back.take() else { return };
        let start = Bytes::from([&BYTE_ORDER_MARK[..held_back], chunk].concat());
        *chunk = if start.starts_with(BYTE_ORDER_MARK) {
            start.slice(BYTE_ORDER_MARK.len()..)
        } else if BYTE_ORDER_MARK.starts_with(&start) {
            self.held_back = Some(start.len());
            Bytes::new()
        } else {
            start
        };
    }

    fn read_lines(&mut self, chunk: &[u8]) -> Option<usize> {
        let (mut start, mut boundary) = (0, None);
        for end in memchr::memchr2_iter(b'\r', b'\n', chunk) {
            self.extend_line(&chunk[start..end]);
            let completes_crlf = self.is_after_cr && chunk[end] == b'\n';
            if !completes_crlf {
                self.end_line();
            }
            self.is_after_cr = chunk[end] == b'\r';
            start = end + 1;
            if !self.has_fields {
                boundary = Some(start);
            }
        }
        self.extend_line(&chunk[start..]);
        boundary
    }

    fn extend_line(&mut self, text: &[u8]) {
        let kept = text.len().min(LINE_START - self.line_len);
        self.line[self.line_len..][..kept].copy_from_slice(&text[..kept]);
        self.line_len += kept;
        self.is_after_cr &= text.is_empty();
    }

    /// The start of the present line, as a client reads it.
    fn line(&self) -> &[u8] {
        let line = &self.line[..self.line_len];
        line.strip_prefix(BYTE_ORDER_MARK).filter(|_| !self.is_past_first_line).unwrap_or(line)
    }

    fn end_line(&mut self) {
        match self.line().split(|&byte| byte == b':').next().unwrap_or_default() {
            _ if self.line().is_empty() => {
                self.has_fields = false;
                self.position.take_if(|_| mem::take(&mut self.has_id));
            }
            b"data" | b"event" => self.has_fields = true,
            b"id" => (self.has_fields, self.has_id) = (true, true),
            // Comments, `retry` and unknown fields leave nothing that would stick to our event.
            _ => {}
        }
        (self.line_len, self.is_past_first_line) = (0, true);
    }

    /// An event with these fields, and the client's position if it needs that.
    fn own_event(&self, fields: &str) -> Vec<u8> {
        // A header's value has no line end, so the id stays one line.
        let id = self.position.as_deref().map(|id| [b"id: ", id, b"\n"].concat());
        [fields.as_bytes(), &id.unwrap_or_default(), b"\n"].concat()
    }

    /// What comes before the break. It dispatches no event, since some clients choke on any that
    /// they do not know.
    fn before_the_break(&self, error: &ShutdownInProgress, client: &Client) -> Vec<u8> {
        // An MCP client forgets its place unless each connection gives it an id. It ignores an event
        // that has no data.
        let keeps_place = client.is_get && client.speaks_mcp && self.position.is_some();
        let mut bytes = if keeps_place { self.own_event("data: \n") } else { Vec::new() };
        // With a blank line after these, some clients would dispatch an empty event.
        let (data, retry) = (details::to_json(error), retry_line(error, client));
        bytes.extend(format!(": shutdown {data}\n{retry}").bytes());
        if client.cannot_see_a_break() {
            // The OpenAI and Anthropic SDKs raise an error at an event of this shape.
            let error = json!({ "type": "shutdown_in_progress", "message": error.to_string() });
            let data = json!({ "type": "error", "error": error });
            bytes.extend(self.own_event(&format!("event: error\ndata: {data}\n")));
        }
        bytes
    }
}

fn retry_line(error: &ShutdownInProgress, client: &Client) -> String {
    match client.keeps_own_delay {
        true => String::new(),
        false => format!("retry: {}\n", details::retry_millis(error)),
    }
}

/// Only an EventSource reconnects after a clean end. Other clients take it for a whole answer.
fn ends_with_event(client: &Client, chosen: Option<&BodyEnding>) -> bool {
    chosen.map_or(client.is_event_source, BodyEnding::is_event)
}

impl Scanner for Events {
    fn scan(&mut self, chunk: &mut Bytes) -> Option<usize> {
        self.drop_late_byte_order_mark(chunk);
        // Most chunks are whole events, and need not be read line by line.
        if self.position.is_none() && chunk.ends_with(b"\n\n") {
            *self = Self { is_past_first_line: true, ..Self::default() };
            return Some(chunk.len());
        }
        self.read_lines(chunk)
    }

    fn is_between_records(&self) -> bool {
        !self.has_fields && self.line().is_empty()
    }

    fn end(&self, error: &ShutdownInProgress, client: &Client, chosen: Option<&BodyEnding>) -> End {
        if ends_with_event(client, chosen) {
            let (data, retry) = (details::to_json(error), retry_line(error, client));
            End::clean(self.own_event(&format!("event: shutdown\n{retry}data: {data}\n")))
        } else {
            End::custom(chosen, error)
                .unwrap_or_else(|| End::broken(self.before_the_break(error, client)))
        }
    }

    fn announce(
        &mut self,
        time_left: Option<Duration>,
        client: &Client,
        chosen: Option<&BodyEnding>,
    ) -> Option<Bytes> {
        if !ends_with_event(client, chosen) {
            return None;
        }
        if !self.is_past_first_line {
            self.held_back = (mem::take(&mut self.line_len) == 0).then_some(0);
            self.is_past_first_line = true;
        }
        let data = json!({ "seconds_left": time_left.map(|it| it.as_millis() as f64 / 1000.0) });
        Some(self.own_event(&format!("event: draining\ndata: {data}\n")).into())
    }
}

//! Where server-sent events end, and the two that this crate sends.
//!
//! The grammar is that of the HTML standard, "Parsing an event stream".

use std::mem;
use std::sync::LazyLock;
use std::time::Duration;

use bytes::{Buf, Bytes};
use memchr::memmem::Finder;
use serde_json::json;

use super::details;
use crate::scope::ShutdownInProgress;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// It has no id, so the client keeps its last one; and it has data, or it would not be dispatched.
pub(super) fn shutdown_event(error: &ShutdownInProgress) -> Bytes {
    let (retry, data) = (details::retry_millis(error), details::to_json(error));
    format!("event: shutdown\nretry: {retry}\ndata: {data}\n\n").into()
}

pub(super) fn draining_event(time_left: Option<Duration>) -> Bytes {
    let data = json!({ "seconds_left": time_left.map(|left| left.as_millis() as f64 / 1000.0) });
    format!("event: draining\ndata: {data}\n\n").into()
}

/// One more than the longest line that matters, which is `event: shutdown`.
const HEAD: usize = 16;

#[derive(Debug, Default)]
pub(super) struct Scanner {
    /// The start of the line that is not complete yet.
    head: [u8; HEAD],
    head_len: usize,
    /// How much of a leading byte order mark has been dropped, or all of it if there is none.
    mark_dropped: usize,
    after_cr: bool,
    event: Event,
    /// Whether the last event that a client would dispatch was named `shutdown`.
    pub(super) said_shutdown: bool,
}

/// The event that is not complete yet.
#[derive(Debug, Default)]
struct Event {
    has_fields: bool,
    has_data: bool,
    is_shutdown: bool,
}

impl Scanner {
    /// Clients ignore the mark, unless an event of ours has gone out before it.
    pub(super) fn drop_byte_order_mark(&mut self, chunk: &mut Bytes) {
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

    pub(super) fn is_between_events(&self) -> bool {
        !self.event.has_fields && self.head_len == 0
    }

    /// Returns the last offset in the chunk that is between events.
    pub(super) fn scan(&mut self, chunk: &[u8]) -> Option<usize> {
        // Most chunks are whole events that change nothing here, and need not be read line by line.
        static SHUTDOWN: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new("shutdown"));
        let is_plain = !self.said_shutdown && self.is_between_events() && chunk.ends_with(b"\n\n");
        if is_plain && SHUTDOWN.find(chunk).is_none() {
            return Some(chunk.len());
        }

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
                if event.has_data {
                    self.said_shutdown = event.is_shutdown;
                }
            }
            b"data" => (self.event.has_fields, self.event.has_data) = (true, true),
            b"event" => (self.event.has_fields, self.event.is_shutdown) = (true, is_shutdown),
            b"id" => self.event.has_fields = true,
            // Comments, `retry` and unknown fields leave nothing that would stick to our event.
            _ => {}
        }
        self.head_len = 0;
    }
}

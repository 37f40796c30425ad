//! WebSocket frames (RFC 6455): a record is a message, and the ending is Close 1012.
//!
//! It has no [`Scanner`](super::Scanner), because its bytes pass through the connection and not a body.
#![cfg_attr(not(feature = "hyper"), allow(dead_code))]

use http::header::UPGRADE;
use http::{HeaderMap, StatusCode};

use crate::scope::ShutdownInProgress;

const FINAL_FRAGMENT: u8 = 0x80;
const MASKED: u8 = 0x80;
const CLOSE: u8 = 8;
pub(crate) const SERVICE_RESTART: u16 = 1012;

/// Two bytes, the longest length, and a mask.
const LONGEST_HEADER: usize = 2 + 8 + 4;

pub(crate) fn is_upgrade(status: StatusCode, headers: &HeaderMap) -> bool {
    let protocol = || headers.get(UPGRADE).map(|name| name.as_bytes().trim_ascii());
    status == StatusCode::SWITCHING_PROTOCOLS
        && protocol().is_some_and(|name| name.eq_ignore_ascii_case(b"websocket"))
}

/// The text that goes with the close code. A Close frame has no room for more of the error.
pub(crate) fn close_reason(error: &ShutdownInProgress) -> String {
    format!("{}{}", error.reason(), if error.server_stays() { "; the server stays" } else { "" })
}

/// Whether a frame that begins with this byte is a Close, a ping or a pong.
pub(crate) fn is_control_frame(first_byte: u8) -> bool {
    first_byte & CLOSE != 0
}

/// Control frames are never compressed, so this suits any extension.
pub(crate) fn close_frame(error: &ShutdownInProgress) -> Vec<u8> {
    let payload = [&SERVICE_RESTART.to_be_bytes(), close_reason(error).as_bytes()].concat();
    [&[FINAL_FRAGMENT | CLOSE, payload.len() as u8][..], &payload].concat()
}

/// Follows the frames that go one way.
#[derive(Clone, Default)]
pub(crate) struct FrameScanner {
    header: [u8; LONGEST_HEADER],
    /// Zero between frames.
    header_len: usize,
    /// How much of the payload is to come, once the header is whole.
    remaining: Option<u64>,
    awaits_fragment: bool,
    has_closed: bool,
}

impl FrameScanner {
    /// Whether a whole Close frame has passed. Nothing after it counts.
    pub(crate) fn has_closed(&self) -> bool {
        self.has_closed
    }

    pub(crate) fn is_between_messages(&self) -> bool {
        self.has_closed || (self.header_len == 0 && !self.awaits_fragment)
    }

    /// Returns the last offset in `bytes` that is between messages.
    pub(crate) fn scan(&mut self, bytes: &[u8]) -> Option<usize> {
        let (mut at, mut boundary) = (0, None);
        while at < bytes.len() && !self.has_closed {
            if let Some(remaining) = &mut self.remaining {
                let taken = (*remaining).min((bytes.len() - at) as u64);
                *remaining -= taken;
                at += taken as usize;
            } else {
                self.header[self.header_len] = bytes[at];
                self.header_len += 1;
                at += 1;
                self.remaining = payload_length(&self.header[..self.header_len]);
            }
            if self.remaining == Some(0) {
                self.end_frame();
                boundary = self.is_between_messages().then_some(at).or(boundary);
            }
        }
        boundary
    }

    fn end_frame(&mut self) {
        match self.header[0] & 0x0f {
            CLOSE => self.has_closed = true,
            0..CLOSE => self.awaits_fragment = self.header[0] & FINAL_FRAGMENT == 0,
            // A ping or a pong may come between the fragments of a message.
            _ => {}
        }
        (self.header_len, self.remaining) = (0, None);
    }
}

/// `None` until the header is whole.
fn payload_length(header: &[u8]) -> Option<u64> {
    let ([_, second], rest) = header.split_first_chunk()?;
    let mask = if second & MASKED == 0 { 0 } else { 4 };
    let extended = &rest[..rest.len().checked_sub(mask)?];
    match second & !MASKED {
        126 => extended.try_into().ok().map(u16::from_be_bytes).map(u64::from),
        127 => extended.try_into().ok().map(u64::from_be_bytes),
        short => Some(short.into()),
    }
}

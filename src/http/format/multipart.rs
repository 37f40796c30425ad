//! Multipart bodies (RFC 2046), as GraphQL subscriptions use them: a record is a part.
//!
//! A part ends where the next delimiter begins, and a server may send that only with its next part.
//! So a part that holds a JSON object or array also counts as whole when that closes. Clients hand
//! a part on only once they see the delimiter, so the ending supplies it.

use bytes::Bytes;
use http::HeaderMap;
use http::header::CONTENT_TYPE;

use super::client::Client;
use super::ending::{BodyEnding, End};
use super::headers;
use super::scanner::Scanner;
use crate::scope::ShutdownInProgress;

const CRLF: &[u8] = b"\r\n";

/// More of a header line than this is not needed to tell a content type.
const LONGEST_LINE: usize = 128;

pub(super) struct Multipart {
    delimiter: Vec<u8>,
    /// How much of the delimiter the bytes so far end with.
    matched: usize,
    place: Place,
    /// At the last boundary, how much of a delimiter and its line end had yet to be sent.
    owed: Option<usize>,
}

enum Place {
    /// Before the first delimiter, or after the closing one.
    Preamble,
    /// After a delimiter, with the rest of its line so far.
    DelimiterLine(Vec<u8>),
    Headers {
        line: Vec<u8>,
        is_first_line: bool,
        is_json: bool,
    },
    Json(Json),
    /// After a part's JSON has closed.
    AfterJson,
    Content,
}

impl Multipart {
    /// `None` unless the response is multipart and names its boundary.
    pub(super) fn new(response: &HeaderMap) -> Option<Self> {
        let media_type: mime::Mime =
            response.get(CONTENT_TYPE)?.to_str().ok()?.trim().parse().ok()?;
        let boundary = media_type
            .get_param(mime::BOUNDARY)
            .filter(|_| media_type.type_() == mime::MULTIPART)?;
        Some(Self {
            delimiter: format!("\r\n--{boundary}").into_bytes(),
            // The first delimiter may come without a line end before it.
            matched: CRLF.len(),
            place: Place::Preamble,
            owed: None,
        })
    }

    fn read(&mut self, byte: u8) {
        // A delimiter has a CR only at its start, so a failed match can restart nowhere else.
        self.matched = match self.delimiter[self.matched] == byte {
            true => self.matched + 1,
            false => usize::from(byte == b'\r'),
        };
        if self.matched == self.delimiter.len() {
            (self.matched, self.place) = (0, Place::DelimiterLine(Vec::new()));
            return;
        }
        match &mut self.place {
            Place::DelimiterLine(line) | Place::Headers { line, .. } if byte != b'\n' => {
                line.extend((line.len() < LONGEST_LINE).then_some(byte.to_ascii_lowercase()));
            }
            Place::DelimiterLine(line) if line.starts_with(b"--") => self.place = Place::Preamble,
            Place::DelimiterLine(_) => {
                self.place =
                    Place::Headers { line: Vec::new(), is_first_line: true, is_json: false }
            }
            Place::Headers { line, is_json, .. } if line.trim_ascii().is_empty() => {
                self.place = if *is_json { Place::Json(Json::default()) } else { Place::Content };
            }
            Place::Headers { line, is_first_line, is_json } => {
                *is_json |= line.starts_with(b"content-type:")
                    && headers::up_to(b';', line).ends_with(b"json");
                *is_first_line = false;
                line.clear();
            }
            Place::Json(json) => {
                if json.closes_with(byte) {
                    self.place = Place::AfterJson;
                }
            }
            // More than white space and a delimiter: the part holds several values.
            Place::AfterJson if self.matched == 0 && !byte.is_ascii_whitespace() => {
                let mut json = Json::default();
                json.closes_with(byte);
                self.place = Place::Json(json);
            }
            Place::Preamble | Place::AfterJson | Place::Content => {}
        }
    }

    /// Between parts, how much of a delimiter and its line end has yet to be sent.
    fn owed_here(&self) -> Option<usize> {
        match &self.place {
            Place::Preamble | Place::AfterJson => {
                Some(self.delimiter.len() - self.matched + CRLF.len())
            }
            Place::DelimiterLine(line) => CRLF.strip_prefix(&line[..]).map(<[u8]>::len),
            Place::Headers { line, is_first_line: true, .. } if line.is_empty() => Some(0),
            Place::Headers { .. } | Place::Json(_) | Place::Content => None,
        }
    }
}

impl Scanner for Multipart {
    fn scan(&mut self, chunk: &mut Bytes) -> Option<usize> {
        let (mut at, mut boundary) = (0, None);
        while at < chunk.len() {
            if let (Place::Content, 0) = (&self.place, self.matched) {
                let Some(skipped) = memchr::memchr(b'\r', &chunk[at..]) else { break };
                at += skipped;
            }
            self.read(chunk[at]);
            at += 1;
            if let Some(owed) = self.owed_here() {
                (boundary, self.owed) = (Some(at), Some(owed));
            }
        }
        boundary
    }

    fn is_between_records(&self) -> bool {
        self.owed_here().is_some()
    }

    fn end(&self, error: &ShutdownInProgress, _: &Client, chosen: Option<&BodyEnding>) -> End {
        let line = [&self.delimiter, CRLF].concat();
        // With nothing sent yet, all but the leading line end is owed.
        let owed = self.owed.unwrap_or(self.delimiter.len());
        let end = End::custom_or_broken(chosen, error);
        End { data: [&line[line.len() - owed..], &end.data].concat().into(), ..end }
    }
}

/// Follows just enough of JSON to see an object or an array close.
#[derive(Default)]
struct Json {
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
}

impl Json {
    fn closes_with(&mut self, byte: u8) -> bool {
        match byte {
            _ if self.is_escaped => self.is_escaped = false,
            b'\\' => self.is_escaped = true,
            b'"' => self.is_in_string = !self.is_in_string,
            _ if self.is_in_string => {}
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' if self.depth > 0 => {
                self.depth -= 1;
                return self.depth == 0;
            }
            _ => {}
        }
        false
    }
}

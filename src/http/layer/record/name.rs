//! How a request is named in logs and reports. The client chose the text, so it is bounded and escaped.

use std::fmt;

use http::{Method, Request};

const LONGEST_PATH: usize = 120;
const LONGEST_METHOD: usize = 20;

pub(crate) struct Name {
    /// A gRPC call has none, because its path says which method it calls.
    method: Option<Method>,
    /// It is a copy, since the URI would keep hyper's read buffer alive. A path that is too long keeps
    /// one byte more than is shown.
    path: [u8; LONGEST_PATH + 1],
    path_len: u8,
}

/// It is for a response that is made with no request in sight.
impl Default for Name {
    fn default() -> Self {
        Self { method: None, path: [0; LONGEST_PATH + 1], path_len: 0 }
    }
}

impl Name {
    #[inline]
    pub(crate) fn of<B>(request: &Request<B>, is_call: bool) -> Self {
        let (mut name, path) = (Self::default(), request.uri().path().as_bytes());
        let kept = path.len().min(name.path.len());
        name.path[..kept].copy_from_slice(&path[..kept]);
        name.path_len = kept as u8;
        name.method = (!is_call).then(|| request.method().clone());
        name
    }

    pub(super) fn path(&self) -> String {
        let path = &self.path[..self.path_len.into()];
        let (shown, rest) = path.split_at(path.len().min(LONGEST_PATH));
        format!("{}{}", shown.escape_ascii(), if rest.is_empty() { "" } else { "..." })
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.method {
            Some(method) => write!(f, "{:.LONGEST_METHOD$} {}", method.as_str(), self.path()),
            None if self.path_len == 0 => f.write_str("a response"),
            None => f.write_str(&self.path()),
        }
    }
}

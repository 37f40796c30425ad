//! How a request is named in logs and reports. The client chose the text, so it is bounded and escaped.

use std::fmt;

use http::{Method, Request};

const LONGEST_PATH: usize = 120;
const LONGEST_METHOD: usize = 20;

/// The default is for a response that is made with no request in sight.
#[derive(Default)]
pub(crate) struct Name {
    /// A gRPC call has none, because its path says which method it calls.
    method: Option<Method>,
    /// It is a copy, since the URI would keep hyper's read buffer alive. A path that is too long keeps
    /// one byte more than is shown.
    path: Box<[u8]>,
}

impl Name {
    pub(crate) fn of<B>(request: &Request<B>, is_call: bool) -> Self {
        let path = request.uri().path().as_bytes();
        let path = path[..path.len().min(LONGEST_PATH + 1)].into();
        Self { method: (!is_call).then(|| request.method().clone()), path }
    }

    pub(super) fn path(&self) -> String {
        let (shown, rest) = self.path.split_at(self.path.len().min(LONGEST_PATH));
        format!("{}{}", shown.escape_ascii(), if rest.is_empty() { "" } else { "..." })
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.method {
            Some(method) => write!(f, "{:.LONGEST_METHOD$} {}", method.as_str(), self.path()),
            None if self.path.is_empty() => f.write_str("a response"),
            None => f.write_str(&self.path()),
        }
    }
}

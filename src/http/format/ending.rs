//! The endings that a user can choose from, and what one comes to on the wire.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use http::HeaderMap;

use crate::scope::ShutdownInProgress;

/// How a streamed body ends when it is closed. Give it to
/// [`ShutdownLayer::ending`](crate::http::ShutdownLayer::ending).
///
/// gRPC, Connect and WebSockets always end in their own protocols, and a compressed body is always
/// broken.
///
/// ```
/// use stream_shutdown::http::{BodyEnding, ShutdownLayer};
///
/// # let streams = stream_shutdown::ShutdownManager::close_immediately();
/// let ending = BodyEnding::last_bytes(|error| format!("event: error\ndata: {error}\n\n"));
/// let layer = ShutdownLayer::new(&streams).ending(ending);
/// ```
#[derive(Clone)]
pub struct BodyEnding(Choice);

#[derive(Clone)]
enum Choice {
    Event,
    Broken,
    LastBytes(Arc<dyn Fn(&ShutdownInProgress) -> Bytes + Send + Sync>),
}

impl BodyEnding {
    /// The `shutdown` event, and then a clean end. It is the default for a browser's
    /// `EventSource`. A body that is not an event stream is broken instead.
    #[must_use]
    pub fn event() -> Self {
        Self(Choice::Event)
    }

    /// Every whole record, and then a body that fails, as it would if the process were killed. An
    /// event stream gets a comment and a `retry:` line first. It is the default for all other
    /// streams.
    #[must_use]
    pub fn broken() -> Self {
        Self(Choice::Broken)
    }

    /// Your own bytes, as they are, after the last whole record, and then a clean end. In a
    /// multipart body they follow a delimiter line, where a part's headers would.
    #[must_use]
    pub fn last_bytes<B: Into<Bytes>>(
        make: impl Fn(&ShutdownInProgress) -> B + Send + Sync + 'static,
    ) -> Self {
        Self(Choice::LastBytes(Arc::new(move |error| make(error).into())))
    }

    pub(crate) fn is_broken(&self) -> bool {
        matches!(self.0, Choice::Broken)
    }

    pub(super) fn is_event(&self) -> bool {
        matches!(self.0, Choice::Event)
    }
}

impl fmt::Debug for BodyEnding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0 {
            Choice::Event => "Event",
            Choice::Broken => "Broken",
            Choice::LastBytes(_) => "LastBytes(..)",
        })
    }
}

/// The last of a body. Each part may be absent.
#[derive(Default)]
pub(crate) struct End {
    pub(crate) data: Bytes,
    pub(crate) trailers: Option<HeaderMap>,
    pub(crate) is_broken: bool,
}

impl End {
    pub(super) fn clean(data: impl Into<Bytes>) -> Self {
        Self { data: data.into(), ..Self::default() }
    }

    pub(super) fn broken(data: impl Into<Bytes>) -> Self {
        Self { is_broken: true, ..Self::clean(data) }
    }

    /// The user's own bytes, if that is the choice.
    pub(super) fn custom(chosen: Option<&BodyEnding>, error: &ShutdownInProgress) -> Option<Self> {
        match &chosen?.0 {
            Choice::LastBytes(make) => Some(Self::clean(make(error))),
            Choice::Event | Choice::Broken => None,
        }
    }

    /// For a format that has no way of its own to say "come back".
    pub(super) fn custom_or_broken(
        chosen: Option<&BodyEnding>,
        error: &ShutdownInProgress,
    ) -> Self {
        Self::custom(chosen, error).unwrap_or_else(|| Self::broken(""))
    }
}

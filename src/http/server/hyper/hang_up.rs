//! Notices that an HTTP/1 client has hung up, so that its handler or its stream is dropped.
//!
//! hyper can do this itself. But it looks before the handler's first poll, while the request still
//! holds the read buffer, and so allocates a new buffer for every request. We look after that poll,
//! by which time most requests have been answered.

use std::io;
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::task::Context;

use tokio::io::{AsyncRead, ReadBuf};

use super::Http1;
use crate::http::server::activity::Activity;

/// Whether a request's body is being read. A hang-up is then for its reader to learn, as an error.
// Relaxed: it publishes nothing but itself, and each side changes it in one step.
#[derive(Default)]
pub(super) struct UploadState(AtomicU8);

const NONE: u8 = 0;
const UNDER_WAY: u8 = 1;
/// Under way, and the connection's task is to be woken at its end.
const AWAITED: u8 = 2;

impl UploadState {
    /// If not, the connection's task is woken when the body has been read.
    fn is_idle(&self) -> bool {
        let wait = |state| (state != NONE).then_some(AWAITED);
        self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, wait).is_err()
    }
}

/// Under way from the first poll of a request's body until its end or its drop, in any task.
pub(in crate::http::server) struct Upload {
    activity: Arc<Activity>,
    has_begun: bool,
}

impl Upload {
    pub(super) fn new(activity: &Arc<Activity>) -> Self {
        Self { activity: activity.clone(), has_begun: false }
    }

    #[inline]
    pub(in crate::http::server) fn begin(&mut self) {
        if !mem::replace(&mut self.has_begun, true) {
            self.activity.http1().upload.0.store(UNDER_WAY, Ordering::Relaxed);
        }
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        let state = &self.activity.http1().upload.0;
        if self.has_begun && state.swap(NONE, Ordering::Relaxed) == AWAITED {
            self.activity.wake();
        }
    }
}

#[derive(Default)]
pub(super) struct HangUpWatch {
    /// A byte that came in place of a hang-up, which hyper has yet to read.
    pub(super) unread: Option<u8>,
}

impl HangUpWatch {
    /// Fails if the client has hung up. Like hyper, it stops looking once the client has sent more.
    #[inline(never)]
    pub(super) fn look(
        &mut self,
        connection: &Http1,
        io: Pin<&mut impl AsyncRead>,
        cx: &mut Context<'_>,
    ) -> io::Result<()> {
        let mut byte = [0];
        let mut input = ReadBuf::new(&mut byte);
        // If hyper has read the end, it has failed the request's body, and the handler may go on.
        if self.unread.is_some()
            || connection.is_at_eof.get()
            || !connection.upload.is_idle()
            || io.poll_read(cx, &mut input)?.is_pending()
        {
            return Ok(());
        }
        self.unread = input.filled().first().copied();
        if self.unread.is_none() {
            connection.is_at_eof.set(true);
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the client hung up"));
        }
        // hyper may be waiting for this byte, as part of a body.
        cx.waker().wake_by_ref();
        Ok(())
    }
}

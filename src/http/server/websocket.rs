//! The one way in which a WebSocket is closed.
//!
//! The handler has the socket's two halves, and uses them directly. At the close we take the writing
//! half from it, so that the Close frame goes out whatever the handler is doing. The handler still gets
//! every message that the client has sent, and then its reply.
//!
//! The socket stays open until that reply comes. A proxy such as nginx closes its client's connection
//! as soon as we close ours, and a client that is behind then loses the messages that it had not read.
//!
//! The halves are those of an HTTP/1 connection of ours where there is one, and otherwise those of
//! the socket that `axum::websocket` wraps.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::oneshot;
use tokio::time::sleep;

use crate::http::layer::Record;
use crate::registry::Reason;
use crate::schedule::plan::Stage;
use crate::scope::ShutdownInProgress;
use crate::stream::RevocableCell;

/// We cannot see a handler's task, so it gets this long to clean up after it has dropped its socket.
const CLEAN_UP: Duration = Duration::from_millis(250);

pub(crate) trait Writer: Send {
    fn is_between_messages(&self) -> bool;

    /// Sends and flushes Close 1012, unless the handler has sent a Close of its own.
    fn send_close(&mut self, error: &ShutdownInProgress) -> impl Future<Output = ()> + Send;

    /// Tells the client that nothing more will come.
    fn finish(&mut self) -> impl Future<Output = ()> + Send;
}

pub(crate) trait Reader: Send + Sized {
    /// Waits until the client has sent its Close or has gone, and keeps nothing from the handler.
    fn await_close(
        half: &RevocableCell<Self>,
        handler_is_done: impl Future<Output = ()> + Send,
    ) -> impl Future<Output = ()> + Send;
}

pub(crate) struct Halves<R, W> {
    pub(crate) reader: Arc<RevocableCell<R>>,
    pub(crate) writer: Arc<RevocableCell<W>>,
    is_closing: AtomicBool,
}

impl<R, W> Halves<R, W> {
    /// If so, the handler may finish the message that it is sending, and must not begin another.
    pub(crate) fn is_closing(&self) -> bool {
        // Relaxed is enough. A handler that misses it sends one more message, before the Close frame.
        self.is_closing.load(Ordering::Relaxed)
    }
}

impl<R: Send + 'static, W: Send + 'static> Halves<R, W> {
    /// Drops both halves. One that the handler is polling just now is dropped after that poll.
    fn revoke(&self) {
        self.writer.revoker(|_| {}).wake();
        self.reader.revoker(|_| {}).wake();
    }
}

/// The handler's share of a socket. Dropping it says that the handler is done with the socket.
pub(crate) struct HandlerEnd<R, W> {
    pub(crate) halves: Arc<Halves<R, W>>,
    _in_use: oneshot::Sender<()>,
}

/// Our share of a socket. The halves are dropped with whichever share goes last.
pub(crate) struct Closer<R, W> {
    halves: Arc<Halves<R, W>>,
    handler_is_done: oneshot::Receiver<()>,
}

pub(crate) fn share<R, W>(reader: R, writer: W) -> (HandlerEnd<R, W>, Closer<R, W>) {
    let reader = Arc::new(RevocableCell::new(Some(reader)));
    let writer = Arc::new(RevocableCell::new(Some(writer)));
    let halves = Arc::new(Halves { reader, writer, is_closing: AtomicBool::new(false) });
    let (_in_use, handler_is_done) = oneshot::channel();
    (HandlerEnd { halves: halves.clone(), _in_use }, Closer { halves, handler_is_done })
}

impl<R: Reader + 'static, W: Writer + 'static> Closer<R, W> {
    /// Runs until the handler is done with the socket, the flush timeout has passed, or `cut` resolves.
    pub(crate) async fn run(self, record: Record, cut: impl Future<Output = ()>) {
        let halves = self.halves.clone();
        let overdue = poll_fn(|cx| {
            record.register_sender(cx);
            if record.is_overdue() { Poll::Ready(()) } else { Poll::Pending }
        });
        tokio::select! {
            () = self.close(&record) => return,
            () = overdue => {}
            () = cut => {}
        }
        // The connection must close now, even if the handler keeps its share.
        halves.revoke();
    }

    async fn close(self, record: &Record) {
        let (halves, scope) = (self.halves, record.scope());
        let handler_is_done = self.handler_is_done.map(drop).shared();
        let closed = poll_fn(|cx| {
            record.register_sender(cx);
            record.take_notification();
            record.error().map_or(Poll::Pending, Poll::Ready)
        });
        let error = tokio::select! {
            biased;
            error = closed => {
                record.end_with(&error);
                error
            }
            // A handler that lets go during a drain, or after a stream of its own was closed, has
            // most likely done so because of that.
            () = handler_is_done.clone() => {
                let is_draining = || (scope.stage() >= Stage::Draining).then(|| scope.error(Reason::Closed));
                let Some(error) = record.cut_behind_stream().or_else(is_draining) else { return };
                record.begin_flush();
                error
            }
        };

        let handshake = async {
            // With this, a report says that we are waiting for the client.
            let _unanswered = record.has_transport().then(|| record.unwritten());
            halves.is_closing.store(true, Ordering::Relaxed);
            let mut writer = tokio::select! {
                biased;
                writer = halves.writer.take_when(W::is_between_messages) => writer,
                // It has let go in the middle of a message, and no Close frame can follow that.
                () = handler_is_done.clone() => return,
            };
            // The handler may have to read before the client will.
            let answer = R::await_close(&halves.reader, handler_is_done.clone());
            tokio::join!(writer.send_close(&error), answer);
            writer.finish().await;
        };
        let cleaned_up = handler_is_done.clone().then(|()| sleep(scope.within_flush(CLEAN_UP)));
        tokio::join!(handshake, cleaned_up);
    }
}

#[cfg(test)]
mod tests {
    use std::task::{Context, Waker};

    use super::*;

    #[test]
    fn a_half_that_is_being_polled_when_time_runs_out_is_dropped_too() {
        let socket = Arc::new(());
        let (handler, closer) = share(socket.clone(), socket.clone());
        let read =
            handler.halves.reader.poll_with(&mut Context::from_waker(Waker::noop()), |_, _| {
                closer.halves.revoke();
                Poll::<()>::Pending
            });
        assert!(read.is_pending());
        assert_eq!(Arc::strong_count(&socket), 1);
    }
}

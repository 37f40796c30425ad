//! One connection's task.

use std::any::Any;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use ::hyper::body::Incoming;
use bytes::Bytes;
use futures_util::FutureExt;
use http::{Request, Response};
use http_body::Body;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep_until};

use super::activity::Activity;
use super::service::Service;
use super::socket::Socket;
use super::state::{Action, State, WayIn};
use crate::http::layer::{Record, ShutdownLayer, Transport};
use crate::http::server::io::Connection;
use crate::http::server::port::Port;
use crate::registry::{Listener, catch_panic};
use crate::scope::BoxError;

pub(super) fn run<Io, F, B, E>(
    builder: Arc<Builder<TokioExecutor>>,
    io: Connection<Io>,
    layer: ShutdownLayer,
    handler: impl Fn(Request<Incoming>, &Record) -> F + Send + 'static,
    port: Arc<Port>,
) -> impl Future<Output = ()> + Send
where
    Io: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    F: Future<Output = Result<Response<B>, E>> + Send + 'static,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    E: Into<BoxError> + 'static,
{
    let can_reset = (io.get_ref() as &dyn Any).is::<TcpStream>();
    let go_away = port.go_away.listen();
    let activity = Activity::new(port, io.cut().clone());
    let mut driver = Driver { activity: activity.clone(), go_away, timer: None };
    let socket = Socket::new(io, activity.clone(), &builder);
    let service = Service { activity, can_reset, layer, handler };

    async move {
        let mut hyper = pin!(builder.serve_connection_with_upgrades(TokioIo::new(socket), service));
        let result = poll_fn(|cx| {
            loop {
                if let Poll::Ready(result) = hyper.poll_unpin(cx) {
                    return Poll::Ready(result);
                }
                match ready!(driver.poll(cx)) {
                    Action::ShutDown => hyper.as_mut().graceful_shutdown(),
                    Action::Cut => {
                        // This wakes the task, and hyper then finds that its socket has failed.
                        driver.activity.cut();
                        return Poll::Pending;
                    }
                }
            }
        });
        if let Err(error) = result.await {
            catch_panic(|| tracing::trace!(%error, "a connection failed"));
        }
    }
}

/// Asks the connection's state what is due, and owns the timer for that.
struct Driver {
    activity: Arc<Activity>,
    go_away: Listener,
    timer: Option<Pin<Box<Sleep>>>,
}

impl Driver {
    /// Call it after each poll of hyper.
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Action> {
        self.activity.register_task(cx);
        while self.go_away.poll_fired(cx).is_ready() {
            self.go_away.rearm();
            self.activity.with_state(State::send_away_if_http2);
        }
        let stop = self.activity.stop();
        loop {
            let next = self.activity.with_state(|state| state.next(stop));
            if let Some((at, action)) = next
                && let now = Instant::now()
                && at <= now
            {
                if action == Action::ShutDown {
                    self.activity.with_state(|state| state.shut_down(now));
                }
                return Poll::Ready(action);
            }
            let way_in_until = stop.and_then(|stop| self.review_way_in(stop.port_closed?));
            match next.map(|(at, _)| at).into_iter().chain(way_in_until).min() {
                Some(at) => ready!(self.poll_timer(at, cx)),
                None => {
                    self.timer = None;
                    return Poll::Pending;
                }
            }
        }
    }

    /// Stops holding the drain if no more requests can come. Otherwise returns when to look again.
    fn review_way_in(&self, port_closed: Instant) -> Option<Instant> {
        match self.activity.with_state(|state| state.way_in(port_closed)) {
            WayIn::UntilItShutsDown => None,
            WayIn::Until(at) if Instant::now() < at => Some(at),
            WayIn::Until(_) | WayIn::No => {
                self.activity.give_up_way_in();
                None
            }
        }
    }

    fn poll_timer(&mut self, at: Instant, cx: &mut Context<'_>) -> Poll<()> {
        self.timer.take_if(|timer| timer.deadline() != at);
        self.timer.get_or_insert_with(|| Box::pin(sleep_until(at))).poll_unpin(cx)
    }
}

/// The socket may outlive this task, as a tunnel or a WebSocket.
impl Drop for Driver {
    fn drop(&mut self) {
        self.activity.give_up_way_in();
    }
}

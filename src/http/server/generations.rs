//! Steers a framework that runs its own connections.
//!
//! Its one signal both sends GOAWAY on every connection and stops accepting, and a drain needs the
//! first without the second. So the listener stays with us, and feeds one generation of the
//! framework's server after another. Connections share a generation while the manager admits. One
//! that is made during a drain gets a generation to itself, so that it can be sent away alone.

use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use super::activity::{Activity, Watcher};
pub(crate) use super::timeline::Accepting;
use super::{Connection, Connections};
use crate::Stage;
use crate::http::ShutdownLayer;

/// The signal drops a TLS handshake that is under way, so a new connection gets this long first.
const FIRST_REQUEST: Duration = Duration::from_millis(100);

/// What one run of the framework's server is given.
pub(crate) struct Generation<T> {
    /// It never ends, since the framework would take that for the signal.
    pub(crate) incoming: BoxStream<'static, Connection<T>>,
    pub(crate) signal: BoxFuture<'static, ()>,
    pub(crate) activity: Arc<Activity>,
}

/// Returns a function that serves a connection. `run` runs the framework's server, in one task.
pub(crate) fn serve<T, F>(
    connections: Connections,
    layer: ShutdownLayer,
    mut run: impl FnMut(Generation<T>) -> F,
) -> impl FnMut(Connection<T>)
where
    T: Send + 'static,
    F: Future<Output = ()> + Send + 'static,
{
    let mut shared: Option<mpsc::UnboundedSender<Connection<T>>> = None;
    move |mut connection| {
        let is_alone = connections.manager().stage() >= Stage::Draining;
        if let Some(feed) = shared.as_ref().filter(|_| !is_alone) {
            let Err(unsent) = feed.send(connection) else { return };
            connection = unsent.0;
        }
        // The framework takes each at once, and the system limits how many there can be.
        let (feed, fed) = mpsc::unbounded_channel();
        if is_alone {
            connection.keep_alive(Box::new(feed.clone()));
        } else {
            shared = Some(feed.clone());
        }
        let _ = feed.send(connection);
        tokio::spawn(run(generation(Activity::new(connections.clone(), layer.clone()), fed)));
    }
}

/// It is over when it owes its connections a GOAWAY, or when nothing can feed it any more.
fn generation<T: Send + 'static>(
    activity: Activity,
    mut fed: mpsc::UnboundedReceiver<Connection<T>>,
) -> Generation<T> {
    let activity = Arc::new(activity);
    let mut watcher = Watcher::new(activity.clone());
    let (retire, retired) = oneshot::channel();
    let (mut retire, mut last_fed) = (Some(retire), Instant::now());
    let incoming = stream::poll_fn(move |cx| {
        watcher.poll(cx);
        if watcher.owes_goaway() {
            fed.close();
        }
        let Some(connection) = std::task::ready!(fed.poll_recv(cx)) else {
            retire.take().map(|retire| retire.send(last_fed));
            return Poll::Pending;
        };
        last_fed = Instant::now();
        Poll::Ready(Some(connection))
    });
    let signal = async move {
        if let Ok(last_fed) = retired.await {
            sleep_until(last_fed + FIRST_REQUEST).await;
        }
    };
    Generation { incoming: incoming.boxed(), signal: signal.boxed(), activity }
}

//! Steers a framework that runs its own connections.
//!
//! It has one way to stop, which both sends GOAWAY on every connection and stops accepting. A drain
//! needs the first without the second. So the listener stays with us, and feeds one generation of
//! the framework's server after another. A generation ends when its connections are to get GOAWAY.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{maybe_done, select};
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use super::port::{Port, ROUND_TRIP};
use crate::registry::Listener;

/// The framework drops a TLS handshake that is under way when it stops, so the last connection of a
/// generation gets this long first.
const FIRST_REQUEST: Duration = Duration::from_millis(100);

/// Returns a function that serves a connection. `run` runs the framework's server, which must shut
/// down gracefully when its stream of connections ends.
pub(crate) fn serve<C, F>(
    port: Arc<Port>,
    mut run: impl FnMut(BoxStream<'static, C>) -> F,
) -> impl FnMut(C)
where
    C: Send + 'static,
    F: Future<Output = ()> + Send + 'static,
{
    // The framework takes each connection at once, and the system limits how many there can be.
    let (mut feed, _) = mpsc::unbounded_channel();
    move |connection| {
        if let Err(mpsc::error::SendError(connection)) = feed.send(connection) {
            let fed;
            (feed, fed) = mpsc::unbounded_channel();
            let _ = feed.send(connection);
            let (go_away, way_in) = (port.go_away.listen(), port.way_in());
            let serving = run(generation(fed, go_away.clone()));
            tokio::spawn(async move {
                let mut serving = pin!(maybe_done(serving));
                // The framework does not say when a client has seen its GOAWAY, so there is a limit.
                let seen = go_away.then(|()| sleep(FIRST_REQUEST + ROUND_TRIP));
                select(serving.as_mut(), pin!(seen)).await;
                drop(way_in);
                serving.await;
            });
        }
    }
}

fn generation<C: Send + 'static>(
    mut fed: mpsc::UnboundedReceiver<C>,
    mut go_away: Listener,
) -> BoxStream<'static, C> {
    let connections = async_stream::stream! {
        let mut last_fed = Instant::now();
        while let Some(connection) = next_connection(&mut fed, &mut go_away).await {
            last_fed = Instant::now();
            yield connection;
        }
        sleep_until(last_fed + FIRST_REQUEST).await;
    };
    connections.boxed()
}

async fn next_connection<C>(
    fed: &mut mpsc::UnboundedReceiver<C>,
    go_away: &mut Listener,
) -> Option<C> {
    tokio::select! {
        connection = fed.recv() => return connection,
        () = go_away => fed.close(),
    }
    // Those that were fed before the close are still this generation's.
    fed.recv().await
}

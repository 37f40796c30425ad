//! Servers that stop answering without a close, and clients that notice by a timeout or a ping.

use std::convert::Infallible;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, future, stream};
use stream_shutdown::{ShutdownManager, client};
use tokio::time::{self, sleep, timeout};
use tower::{ServiceBuilder, ServiceExt};

use crate::client::{serve_ticker, soon};
use crate::relay::Relay;
use crate::script::read;
use crate::tonic_recipe;

const TIMEOUT: Duration = Duration::from_millis(400);

#[tokio::test(start_paused = true)]
async fn a_timeout_of_tokios_or_towers_is_retried_while_opening_and_is_an_item_afterwards() {
    let mut attempts = 0..;
    let open = |_, _| {
        let attempt = attempts.next().unwrap();
        async move {
            let never = future::pending::<Result<(), Infallible>>;
            if attempt == 0 {
                timeout(TIMEOUT, never()).await??;
            } else if attempt == 1 {
                ServiceBuilder::new().timeout(TIMEOUT).service_fn(|()| never()).oneshot(()).await?;
            }
            let late = timeout(TIMEOUT, never()).await.map(|_| 0);
            Ok(stream::iter([Ok(1), late, Ok(2)]))
        }
    };
    assert_eq!(read(client::resume(0, open, |_, _| {})).await, "1, deadline has elapsed, 2");
}

#[tokio::test]
async fn the_recipe_for_tonic_resumes_when_its_server_has_vanished() {
    let server = serve_ticker(&ShutdownManager::close_immediately()).await;
    let server = server.strip_prefix("http://").unwrap().parse().unwrap();
    let relay = Relay::start(server, Duration::ZERO).await;
    let url = relay.url();
    let mut ids = tonic_recipe::ticks(&url).map_ok(|tick| tick.id);
    assert_eq!(soon(ids.try_next()).await.unwrap(), Some(1));

    // The ping is sent after 30 s, and has 20 s for its answer.
    relay.silence();
    time::pause();
    sleep(Duration::from_secs(55)).await;
    time::resume();
    let ids = soon(ids.take(20).try_collect::<Vec<_>>()).await.unwrap();
    assert_eq!(ids, Vec::from_iter(2..=21));
}

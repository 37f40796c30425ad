//! Servers that stop answering without a close, and clients that notice by a timeout or a ping.

use std::convert::Infallible;
use std::time::Duration;

use futures::{Stream, StreamExt, TryStreamExt, future, stream};
use stream_shutdown::{BoxError, ShutdownManager, client};
use tokio::time::{self, sleep, timeout};
use tonic::transport::Endpoint;
use tower::{ServiceBuilder, ServiceExt};

use crate::client::{serve_ticker, soon};
use crate::program::Program;
use crate::relay::Relay;
use crate::script::{millis, read};
use crate::ticker::proto::TicksRequest;
use crate::ticker::proto::ticker_client::TickerClient;
use crate::{recipe, tonic_recipe};

const TIMEOUT: Duration = Duration::from_millis(400);

/// The server freezes for a second before the stream opens, and again while it is open.
async fn follow_through_freezes(server: &Program, ids: impl Stream<Item = Result<u64, BoxError>>) {
    let mut ids = std::pin::pin!(ids);
    for expected in [1..=3, 4..=10] {
        server.signal("STOP").await;
        let thaw = async {
            sleep(millis(1000)).await;
            server.signal("CONT").await;
        };
        let reading = ids.by_ref().take(expected.clone().count()).try_collect::<Vec<_>>();
        let (seen, ()) = soon(future::join(reading, thaw)).await;
        assert_eq!(seen.unwrap(), Vec::from_iter(expected));
    }
}

#[tokio::test]
async fn the_recipe_for_events_resumes_after_each_of_reqwests_timeouts() {
    let builder = || reqwest::Client::builder().no_proxy();
    let builders = [
        builder().read_timeout(TIMEOUT),
        builder().timeout(TIMEOUT),
        builder().read_timeout(TIMEOUT).http2_prior_knowledge(),
        builder().timeout(TIMEOUT).http2_prior_knowledge(),
    ];
    let runs = builders.map(async |builder| {
        let mut server = Program::start("sse", &["--listen", "127.0.0.1:0"]);
        let url = format!("{}/events", server.line().await.strip_prefix("listening on ").unwrap());
        let http = builder.build().unwrap();
        let ids = recipe::events(&http, &url).map_ok(|event| event.id.unwrap().parse().unwrap());
        follow_through_freezes(&server, ids).await;
    });
    future::join_all(runs).await;
}

#[tokio::test]
async fn tonic_resumes_after_the_timeout_of_an_endpoint_or_a_request() {
    let runs = [true, false].map(async |is_on_endpoint| {
        let (server, address) = Program::ticker("127.0.0.1:0", "").await;
        let endpoint = &Endpoint::from_shared(format!("http://{address}")).unwrap();
        let open = |after, _| async move {
            let mut endpoint = endpoint.clone();
            let mut request = tonic::Request::new(TicksRequest { after, ..Default::default() });
            if is_on_endpoint {
                endpoint = endpoint.timeout(TIMEOUT);
            } else {
                request.set_timeout(TIMEOUT);
            }
            Ok(TickerClient::new(endpoint.connect().await?).ticks(request).await?.into_inner())
        };
        let ticks = client::resume(0, open, |after, tick| *after = tick.id);
        follow_through_freezes(&server, ticks.map_ok(|tick| tick.id)).await;
    });
    future::join_all(runs).await;
}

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

//! Servers that are frozen by SIGSTOP, and clients that notice by a timeout.

use std::time::Duration;

use futures::{Stream, StreamExt, TryStreamExt, future};
use stream_shutdown::{BoxError, client};
use tokio::time::sleep;
use tonic::transport::Endpoint;

use crate::client::soon;
use crate::program::Program;
use crate::recipe;
use crate::script::millis;
use crate::ticker::proto::TicksRequest;
use crate::ticker::proto::ticker_client::TickerClient;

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

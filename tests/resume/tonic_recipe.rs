//! The manual's recipe for gRPC. A test checks that the manual has the lines of its function.

use std::time::Duration;

use stream_shutdown::client;
use tonic::transport::Endpoint;

use crate::ticker::proto::ticker_client::TickerClient;
use crate::ticker::proto::{Tick, TicksRequest};

pub fn ticks(server: &str) -> client::Resuming<'_, u64, Tick> {
    let open = move |after, hand_over: Option<String>| async move {
        // Only a ping finds out that a server has vanished. Once `client` has been dropped, hyper
        // takes the connection for idle, although the stream is open.
        let endpoint = Endpoint::from_shared(hand_over.unwrap_or(server.to_owned()))?
            .http2_keep_alive_interval(Duration::from_secs(30))
            .keep_alive_while_idle(true);
        let mut client = TickerClient::new(endpoint.connect().await?);
        Ok(client.ticks(TicksRequest { after, ..Default::default() }).await?.into_inner())
    };
    client::resume(0, open, |after, tick| *after = tick.id)
}

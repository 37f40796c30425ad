//! A subscriber to the `grpc` example. Stop or kill that server and start it again: no tick is
//! missed or repeated.
//!
//! ```text
//! cargo run --features client,tonic --example grpc-subscriber
//! ```

mod proto {
    include!("generated/ticker.rs");
}

use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use futures::TryStreamExt;
use stream_shutdown::{BoxError, client};
use tonic::transport::Endpoint;

use self::proto::TicksRequest;
use self::proto::ticker_client::TickerClient;

/// Prints the ticks of ticker.Ticker, across restarts of its server.
#[derive(Parser)]
struct Flags {
    /// The server
    #[arg(long, value_name = "URL", default_value = "http://127.0.0.1:50051")]
    server: String,
    /// Another server that the first may hand over to; repeat it for several
    #[arg(long, value_name = "URL")]
    trust: Vec<String>,
}

#[tokio::main]
async fn main() -> ExitCode {
    let Err(error) = subscribe(&Flags::parse()).await else { return ExitCode::SUCCESS };
    let causes = std::iter::successors(error.source(), |cause| cause.source());
    eprintln!("error: {error}{}", causes.last().map(|c| format!(": {c}")).unwrap_or_default());
    ExitCode::FAILURE
}

async fn subscribe(Flags { server, trust }: &Flags) -> Result<(), BoxError> {
    let mut ticks = client::resume(
        0,
        |after, hand_over| async move {
            // Only a ping finds out that a server has vanished. Once `client` has been dropped, hyper
            // takes the connection for idle, although the stream is open.
            let endpoint = Endpoint::from_shared(hand_over.unwrap_or(server.clone()))?
                .http2_keep_alive_interval(Duration::from_secs(30))
                .keep_alive_while_idle(true);
            let mut client = TickerClient::new(endpoint.connect().await?);
            Ok(client.ticks(TicksRequest { after, ..Default::default() }).await?.into_inner())
        },
        |after, tick| *after = tick.id,
    )
    .follow_hand_over(|address| trust.iter().any(|trusted| trusted == address));

    while let Some(tick) = ticks.try_next().await? {
        println!("tick {}", tick.id);
    }
    Ok(())
}

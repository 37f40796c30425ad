//! Runs tonic's client for the table. `hosts.py` describes the lines that it reads and writes.

use std::collections::HashMap;
use std::io::stdin;

use serde::Deserialize;
use serde_json::{Value, json};
use stock_servers::{Tick, TicksRequest};
use tonic::client::Grpc;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::transport::Endpoint;
use tonic::{Request, Status};
use tonic_prost::ProstCodec;

#[derive(Deserialize)]
struct Order {
    case: u64,
    address: Option<String>,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut prepared = HashMap::new();
    // This blocks only the main thread, and the calls run on the runtime's workers.
    for line in stdin().lines() {
        let Order { case, address } = serde_json::from_str(&line?)?;
        if let Some(address) = address {
            prepared.insert(case, Endpoint::from_shared(format!("http://{address}"))?);
            tell(case, "ready", json!(true));
        } else if let Some(endpoint) = prepared.remove(&case) {
            tokio::spawn(async move {
                match read(case, endpoint).await {
                    Ok(()) => tell(case, "end", json!(["returned", ""])),
                    Err(status) => {
                        tell(case, "note", json!(format!("{:?}", status.code()).to_uppercase()));
                        tell(case, "end", json!(["raised", status.to_string()]));
                    }
                }
            });
        }
    }
    Ok(())
}

async fn read(case: u64, endpoint: Endpoint) -> Result<(), Status> {
    // What a generated client does. The example's code is generated without one.
    let mut client = Grpc::new(endpoint.connect_lazy());
    client.ready().await.map_err(|error| Status::unknown(error.to_string()))?;
    let request = Request::new(TicksRequest::default());
    let path = PathAndQuery::from_static("/ticker.Ticker/Ticks");
    let codec = ProstCodec::<TicksRequest, Tick>::default();
    let mut ticks = client.server_streaming(request, path, codec).await?.into_inner();
    while let Some(tick) = ticks.message().await? {
        tell(case, "item", json!(String::from_utf8_lossy(&tick.payload)));
    }
    Ok(())
}

fn tell(case: u64, what: &str, value: Value) {
    println!("{}", json!([case, what, value]));
}

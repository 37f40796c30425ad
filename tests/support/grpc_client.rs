//! tonic's own client, for the example's service and for health.

use std::net::SocketAddr;

use futures::{Stream, StreamExt};
use tonic::client::Grpc;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Status, Streaming};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};
use tonic_prost::ProstCodec;

use crate::client::soon;
use crate::ticker::proto::{Note, Tick, TicksRequest};

#[derive(Clone)]
pub struct Ticker(pub Channel);

impl Ticker {
    pub async fn connect(address: SocketAddr) -> Self {
        Self(Endpoint::try_from(format!("http://{address}")).unwrap().connect().await.unwrap())
    }

    async fn ready(&self) -> Grpc<Channel> {
        let mut grpc = Grpc::new(self.0.clone());
        grpc.ready().await.unwrap();
        grpc
    }

    pub async fn echo(&self, text: &str, delay_ms: u32) -> Result<String, Status> {
        let note = Request::new(Note { text: text.to_owned(), delay_ms });
        let (path, codec) =
            ("/ticker.Ticker/Echo".parse().unwrap(), ProstCodec::<_, Note>::default());
        Ok(soon(self.ready().await.unary(note, path, codec)).await?.into_inner().text)
    }

    pub async fn ticks(
        &self,
        every_ms: u32,
        count: Option<u32>,
    ) -> Result<Streaming<Tick>, Status> {
        let request =
            Request::new(TicksRequest { every_ms: Some(every_ms), count, after: 0, bytes: 100 });
        let (path, codec) = ("/ticker.Ticker/Ticks".parse().unwrap(), ProstCodec::default());
        Ok(soon(self.ready().await.server_streaming(request, path, codec)).await?.into_inner())
    }

    pub async fn chat(&self, notes: impl Stream<Item = Note> + Send + 'static) -> Streaming<Note> {
        let (path, codec) = ("/ticker.Ticker/Chat".parse().unwrap(), ProstCodec::default());
        let call = self.ready().await.streaming(Request::new(notes), path, codec).await;
        call.unwrap().into_inner()
    }

    pub async fn check(&self, service: &str) -> ServingStatus {
        let request = HealthCheckRequest { service: service.to_owned() };
        HealthClient::new(self.0.clone()).check(request).await.unwrap().into_inner().status()
    }

    pub async fn watch(&self) -> Watch {
        let request = HealthCheckRequest::default();
        Watch(HealthClient::new(self.0.clone()).watch(request).await.unwrap().into_inner())
    }
}

pub struct Watch(Streaming<HealthCheckResponse>);

impl Watch {
    pub async fn next(&mut self) -> Result<ServingStatus, Code> {
        let next = soon(self.0.next()).await.expect("a watch never ends with OK");
        next.map(|response| response.status()).map_err(|status| status.code())
    }
}

/// Checks for ids from 1 with no gap. Returns how many there were, and any status but OK.
pub async fn read_ticks(mut ticks: Streaming<Tick>) -> (u64, Option<Status>) {
    let mut seen = 0;
    loop {
        match soon(ticks.message()).await {
            Ok(Some(tick)) => assert_eq!(tick.id, seen + 1),
            end => return (seen, end.err()),
        }
        seen += 1;
    }
}

#[track_caller]
pub fn assert_unavailable(status: &Status, reason: &str) {
    assert_eq!(status.code(), Code::Unavailable, "{status:?}");
    assert_eq!(status.metadata().get("shutdown-reason").unwrap(), reason);
    let pushback = status.metadata().get("grpc-retry-pushback-ms").unwrap().to_str().unwrap();
    assert!((1000..=5000).contains(&pushback.parse::<u32>().unwrap()));
}

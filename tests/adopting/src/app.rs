//! The handlers that the recipes serve. Their streams end when the token is cancelled, as is usual
//! in a server that does not have this crate yet.

use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::extract::ConnectInfo;
use axum::response::sse::{Event, Sse};
use axum::routing::{get, post};
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, Streaming};

use crate::ticker::Clock;
use crate::ticker::proto::ticker_server::Ticker;
use crate::ticker::proto::{Note, Tick, TicksRequest};

/// The first comes at once, and the rest every 100 ms.
pub fn numbers() -> impl Stream<Item = u64> + Send + Sync {
    stream::iter(1..).then(async |number| {
        tokio::time::sleep(Duration::from_millis(if number == 1 { 0 } else { 100 })).await;
        number
    })
}

pub fn app(token: &CancellationToken) -> Router {
    let events = |count| {
        let token = token.clone();
        async move || {
            let numbers = numbers().take(count).take_until(token.cancelled_owned());
            let event = |id: u64| Event::default().id(id.to_string()).data("tick");
            Sse::new(numbers.map(event).map(Ok::<_, axum::Error>))
        }
    };
    Router::new()
        .route("/events", get(events(usize::MAX)))
        .route("/answer", post(events(15)))
        .route("/peer", get(async |ConnectInfo(peer): ConnectInfo<SocketAddr>| peer.to_string()))
}

pub struct Orders(pub CancellationToken);

#[tonic::async_trait]
impl Ticker for Orders {
    type TicksStream = BoxStream<'static, Result<Tick, Status>>;
    type ChatStream = BoxStream<'static, Result<Note, Status>>;

    async fn echo(&self, request: Request<Note>) -> Result<Response<Note>, Status> {
        Clock.echo(request).await
    }

    async fn ticks(
        &self,
        request: Request<TicksRequest>,
    ) -> Result<Response<Self::TicksStream>, Status> {
        let cancelled = self.0.clone().cancelled_owned();
        Ok(Clock.ticks(request).await?.map(|ticks| ticks.take_until(cancelled).boxed()))
    }

    async fn chat(
        &self,
        request: Request<Streaming<Note>>,
    ) -> Result<Response<Self::ChatStream>, Status> {
        Clock.chat(request).await
    }
}

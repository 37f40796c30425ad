//! The gRPC example's service definition, with this server's answers.

use futures::StreamExt;
use futures::stream::BoxStream;
use stock_servers::ticker_server::{Ticker, TickerServer};
use stock_servers::{Note, Tick, TicksRequest};
use tonic::{Request, Response, Status, Streaming};

use crate::answer::Answer;

type Reply<T> = Result<Response<T>, Status>;

pub fn service(answer: Answer) -> TickerServer<Answer> {
    TickerServer::new(answer)
}

#[tonic::async_trait]
impl Ticker for Answer {
    type TicksStream = BoxStream<'static, Result<Tick, Status>>;
    type ChatStream = Streaming<Note>;

    /// Says which process answered.
    async fn echo(&self, _: Request<Note>) -> Reply<Note> {
        Ok(Response::new(Note { text: std::process::id().to_string(), delay_ms: 0 }))
    }

    async fn ticks(&self, request: Request<TicksRequest>) -> Reply<Self::TicksStream> {
        let items = self.after(request.get_ref().after);
        Ok(Response::new(items.map(|(id, text)| Ok(Tick { id, payload: text.into() })).boxed()))
    }

    async fn chat(&self, request: Request<Streaming<Note>>) -> Reply<Self::ChatStream> {
        Ok(Response::new(request.into_inner()))
    }
}

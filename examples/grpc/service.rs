//! The handlers, which know nothing of shutdown.

use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tonic::{Request, Response, Status, Streaming};

use self::proto::ticker_server::Ticker;
use self::proto::{Note, Tick, TicksRequest};

/// Made from `ticker.proto` by `tests/codegen.rs`. Your own crate would do that in `build.rs`.
pub mod proto {
    include!("generated/ticker.rs");
}

const LARGEST_PAYLOAD: u32 = 1024 * 1024;

type Answer<T> = Result<Response<T>, Status>;

pub struct Clock;

#[tonic::async_trait]
impl Ticker for Clock {
    type TicksStream = BoxStream<'static, Result<Tick, Status>>;
    type ChatStream = BoxStream<'static, Result<Note, Status>>;

    async fn echo(&self, request: Request<Note>) -> Answer<Note> {
        answer(request.into_inner()).await.map(Response::new)
    }

    async fn ticks(&self, request: Request<TicksRequest>) -> Answer<Self::TicksStream> {
        let TicksRequest { after, every_ms, count, bytes } = request.into_inner();
        if bytes > LARGEST_PAYLOAD {
            return Err(Status::invalid_argument(format!("bytes: at most {LARGEST_PAYLOAD}")));
        }
        let ids = (after..u64::MAX).map(|id| id + 1).take(count.map_or(usize::MAX, |n| n as usize));
        let ticks = stream::iter(ids).then(move |id| async move {
            if id > after + 1 {
                pause(every_ms.unwrap_or(100)).await;
            }
            Ok(Tick { id, payload: vec![0; bytes as usize] })
        });
        Ok(Response::new(ticks.boxed()))
    }

    async fn chat(&self, request: Request<Streaming<Note>>) -> Answer<Self::ChatStream> {
        Ok(Response::new(request.into_inner().and_then(answer).boxed()))
    }
}

async fn answer(note: Note) -> Result<Note, Status> {
    pause(note.delay_ms).await;
    Ok(note)
}

async fn pause(millis: u32) {
    if millis > 0 {
        tokio::time::sleep(Duration::from_millis(millis.into())).await;
    }
}

//! The gRPC example's service definition, served by the connectrpc crate.

use std::sync::Arc;

use connectrpc::{
    ConnectError, ConnectRpcService, InboundStream, RequestContext, Response, Router,
    ServiceRequest, ServiceResult, ServiceStream,
};
use futures::StreamExt;

use self::generated::ticker::{Note, Tick, Ticker, TicksRequest};
use crate::answer::Answer;

mod generated {
    connectrpc::include_generated!();
}

pub fn service(answer: Answer) -> ConnectRpcService {
    ConnectRpcService::new(Router::new().add_service(Arc::new(answer)))
}

#[expect(refining_impl_trait, reason = "the generated trait leaves the message types open")]
impl Ticker for Answer {
    async fn ticks(
        &self,
        _: RequestContext,
        request: ServiceRequest<'_, TicksRequest>,
    ) -> ServiceResult<ServiceStream<Tick>> {
        let tick = |(id, text): (_, String)| Tick { id, payload: text.into(), ..Tick::default() };
        Response::stream_ok(self.after(request.after).map(tick).map(Ok))
    }

    async fn echo(&self, _: RequestContext, _: ServiceRequest<'_, Note>) -> ServiceResult<Note> {
        Err(ConnectError::unimplemented("only Ticks is served"))
    }

    async fn chat(
        &self,
        _: RequestContext,
        _: InboundStream<Note>,
    ) -> ServiceResult<ServiceStream<Note>> {
        Err(ConnectError::unimplemented("only Ticks is served"))
    }
}

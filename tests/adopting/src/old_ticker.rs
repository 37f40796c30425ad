//! Two methods of the example's service, on tonic 0.12. It is written out because generated code names
//! `tonic`, which in this crate is the current version.

use std::convert::Infallible;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::http;
use futures::StreamExt;
use futures::future::BoxFuture;
use tonic_012::body::BoxBody;
use tonic_012::codec::ProstCodec;
use tonic_012::server::{Grpc, NamedService};
use tonic_012::{Request, Response};
use tower::{Service, service_fn};

use crate::app::numbers;

#[derive(Clone)]
pub struct OldTicker;

impl NamedService for OldTicker {
    const NAME: &str = "ticker.Ticker";
}

impl Service<http::Request<BoxBody>> for OldTicker {
    type Response = http::Response<BoxBody>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<BoxBody>) -> Self::Future {
        // prost takes a `String` or a `u64` for a message's first field: a note's text, or a tick's id.
        let echo = service_fn(async |request: Request<String>| {
            tokio::time::sleep(Duration::from_secs(1)).await;
            Ok(Response::new(request.into_inner()))
        });
        let ticks = service_fn(async |_: Request<()>| Ok(Response::new(numbers().map(Ok).boxed())));
        Box::pin(async move {
            Ok(if request.uri().path().ends_with("/Echo") {
                Grpc::new(ProstCodec::default()).unary(echo, request).await
            } else {
                Grpc::new(ProstCodec::default()).server_streaming(ticks, request).await
            })
        })
    }
}

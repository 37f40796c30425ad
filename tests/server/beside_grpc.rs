//! The manual's recipes for a program that has both an axum app and gRPC services.

use std::time::Duration;

use axum::Router;
use axum::routing::get;
use futures::TryStreamExt;
use http::StatusCode;
use stream_shutdown::http::{ShutdownLayer, Verdict};
use stream_shutdown::{ShutdownInProgress, ShutdownManager};
use tokio::net::TcpListener;
use tokio::time::sleep;
use tonic::service::Routes;
use tonic::transport::{Endpoint, Server};

use crate::client::soon;
use crate::ticker::Clock;
use crate::ticker::proto::ticker_client::TickerClient;
use crate::ticker::proto::ticker_server::TickerServer;
use crate::ticker::proto::{Note, TicksRequest};

const PAGE: &str = include_str!("../../docs/grpc.md");

async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, url)
}

async fn fetch(url: String) -> (StatusCode, String) {
    let http = reqwest::Client::builder().no_proxy().build().unwrap();
    let response = soon(http.get(url).send()).await.unwrap();
    (response.status(), response.text().await.unwrap())
}

#[tokio::test]
async fn on_one_port_an_unknown_path_gets_404_or_the_apps_own_fallback() {
    assert!(PAGE.contains("app.merge(routes.into_axum_router().reset_fallback())"));
    let app = Router::new().route("/", get("page"));
    let with_fallback = app.clone().fallback((StatusCode::GONE, "mine"));
    for (app, status, text) in
        [(app, StatusCode::NOT_FOUND, ""), (with_fallback, StatusCode::GONE, "mine")]
    {
        let routes = Routes::new(TickerServer::new(Clock));
        let app = app.merge(routes.into_axum_router().reset_fallback());
        let ((listener, url), streams) = (listen().await, ShutdownManager::close_immediately());
        let server = tokio::spawn(stream_shutdown::axum::serve(listener, app, &streams));

        assert_eq!(fetch(url.clone()).await, (StatusCode::OK, "page".into()));
        assert_eq!(fetch(format!("{url}/unknown")).await, (status, text.into()));
        let mut client = TickerClient::connect(url).await.unwrap();
        let ticks = client.ticks(TicksRequest::default()).await.unwrap().into_inner();
        streams.shutdown();
        let status = soon(ticks.try_collect::<Vec<_>>()).await.unwrap_err();
        assert!(ShutdownInProgress::from_status(&status).is_some(), "{status:?}");
        soon(server).await.unwrap().unwrap();
    }
}

#[tokio::test]
async fn a_rest_front_reaches_its_grpc_server_during_a_stop_only_if_that_has_a_predicate() {
    assert!(PAGE.contains("ShutdownLayer::new(&streams).while_draining(|_| Verdict::Serve)"));
    for has_predicate in [true, false] {
        let streams = ShutdownManager::with_grace_period(Duration::from_secs(30));
        let ((web, web_url), (grpc, grpc_url)) = (listen().await, listen().await);
        let layer = if has_predicate {
            ShutdownLayer::new(&streams).while_draining(|_| Verdict::Serve)
        } else {
            ShutdownLayer::new(&streams)
        };
        let routes = Routes::new(TickerServer::new(Clock));
        let grpc =
            tokio::spawn(stream_shutdown::tonic::serve(grpc, Server::builder(), routes, layer));

        let mut client = TickerClient::new(Endpoint::from_shared(grpc_url).unwrap().connect_lazy());
        client.echo(Note::default()).await.unwrap();
        let signalled = streams.clone();
        let front = async move || {
            signalled.shutdown();
            sleep(Duration::from_millis(1500)).await;
            client.echo(Note::default()).await.map(drop).map_err(|_| StatusCode::BAD_GATEWAY)
        };
        let app = Router::new().route("/", get(front));
        let web = tokio::spawn(stream_shutdown::axum::serve(web, app, &streams));

        assert_eq!(fetch(web_url).await.0.is_success(), has_predicate);
        for server in [web, grpc] {
            soon(server).await.unwrap().unwrap();
        }
    }
}

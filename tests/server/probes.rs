//! What the HTTP probes and gRPC's health service say about the user's checks.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use stream_shutdown::axum::probes;
use stream_shutdown::lifecycle::Probes;
use tonic_health::pb::health_check_response::ServingStatus::{NotServing, Serving};

use crate::client::{self, LONG};
use crate::grpc_client::Ticker;
use crate::loopback::{Server, manager, routes};

#[tokio::test]
async fn probes_name_failing_checks_and_hide_their_errors() {
    let streams = manager(LONG);
    let checks = Probes::new(&streams)
        .health_check("disk", LONG, async || Ok(()))
        .readiness_check("database", LONG, async || Err("password is hunter2".into()))
        .readiness_check("<b>cache</b>", Duration::from_millis(10), pending);
    let server = Server::axum(probes(checks), &streams).await;
    assert_eq!(client::get(server.address, "/healthz").await.text().await, (200, "ok\n".into()));
    let reply = client::get(server.address, "/readyz").await;
    assert_eq!(reply.response.headers()["content-type"], "text/plain; charset=utf-8");
    assert_eq!(reply.text().await, (503, "failing: database, <b>cache</b>\n".into()));
}

#[tokio::test]
async fn readiness_checks_feed_health() {
    let (streams, is_up) = (manager(LONG), Arc::new(AtomicBool::new(false)));
    let database = is_up.clone();
    let probes = Probes::new(&streams).readiness_check("database", LONG, move || {
        std::future::ready(if database.load(Ordering::SeqCst) {
            Ok(())
        } else {
            Err("down".into())
        })
    });
    let (routes, builder) = (routes(probes).await, tonic::transport::Server::builder());
    let server =
        Server::start(|tcp| stream_shutdown::tonic::serve(tcp, builder, routes, &streams)).await;
    let client = Ticker::connect(server.address).await;
    let mut watch = client.watch().await;
    assert_eq!(watch.next().await, Ok(NotServing));
    is_up.store(true, Ordering::SeqCst);
    assert_eq!(watch.next().await, Ok(Serving));
    assert_eq!(client.check("ticker.Ticker").await, Serving);
}

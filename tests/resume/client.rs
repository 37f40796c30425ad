//! What the tests of real clients share.

use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket};

/// Turns a hang into a failure.
pub async fn soon<T>(future: impl IntoFuture<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(90), future).await.expect("it never happened")
}

pub async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, url)
}

/// Returns the URL of a ticker in this process.
#[cfg(feature = "tonic")]
pub async fn serve_ticker(streams: &stream_shutdown::ShutdownManager) -> String {
    use tonic::service::Routes;
    use tonic::transport::Server;

    use crate::ticker::Clock;
    use crate::ticker::proto::ticker_server::TickerServer;

    let (listener, url) = listen().await;
    let routes = Routes::new(TickerServer::new(Clock));
    let server = stream_shutdown::tonic::serve(listener, Server::builder(), routes, streams);
    tokio::spawn(server.into_future());
    url
}

/// A URL that refuses connections for as long as the socket is kept.
pub fn dead_address() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    (socket, url)
}

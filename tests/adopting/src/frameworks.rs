//! What docs/adopting.md says of other frameworks. Each serves an endless stream at `/events`.

use std::convert::Infallible;
use std::time::Duration;

use futures::{FutureExt, Stream, StreamExt, TryStreamExt};
use stream_shutdown::{ShutdownManager, Tracked};
use tokio::net::TcpListener;

use crate::Error;
use crate::app::numbers;

const FLUSH: Duration = Duration::from_secs(5);

pub async fn run(framework: &str, listener: TcpListener) -> Result<(), Error> {
    let streams = ShutdownManager::with_grace_period(Duration::from_secs(1));
    streams.shutdown_on_signal()?;
    match framework {
        "actix-web" => actix_web(listener, streams).await,
        "poem" => poem(listener, streams).await,
        "salvo" => salvo(listener, streams).await,
        "warp" => warp(listener, streams).await,
        _ => Err(format!("there is no recipe named {framework:?}").into()),
    }
}

fn events(streams: &ShutdownManager) -> Tracked<impl Stream<Item = String> + Send + Sync + use<>> {
    streams.track(numbers().map(|id| format!("id: {id}\ndata: tick\n\n")))
}

async fn actix_web(listener: TcpListener, streams: ShutdownManager) -> Result<(), Error> {
    use actix_web::{App, HttpResponse, HttpServer, web};

    let closed = streams.closed().map(drop);
    let server = HttpServer::new(move || {
        let streams = streams.clone();
        let respond = move || {
            let events = events(&streams).map_ok(web::Bytes::from);
            async { HttpResponse::Ok().content_type("text/event-stream").streaming(events) }
        };
        App::new().route("/events", web::get().to(respond))
    });
    let server = server.shutdown_signal(closed).shutdown_timeout(FLUSH.as_secs());
    Ok(server.listen(listener.into_std()?)?.run().await?)
}

async fn poem(listener: TcpListener, streams: ShutdownManager) -> Result<(), Error> {
    use poem::{Body, Response, Server, endpoint, listener::TcpAcceptor};

    let closed = streams.closed().map(drop);
    let app = endpoint::make_sync(move |_| {
        // poem ends a body cleanly after an error, so the client must be told in an event.
        let events =
            events(&streams).end_with(|error| format!("event: shutdown\ndata: {error}\n\n"));
        let body = Body::from_bytes_stream(events.map(Ok::<_, std::io::Error>));
        Response::builder().content_type("text/event-stream").body(body)
    });
    let server = Server::new_with_acceptor(TcpAcceptor::from_tokio(listener)?);
    Ok(server.run_with_graceful_shutdown(app, closed, Some(FLUSH)).await?)
}

async fn salvo(listener: TcpListener, streams: ShutdownManager) -> Result<(), Error> {
    use salvo::conn::tcp::TcpAcceptor;
    use salvo::prelude::*;

    struct Events(ShutdownManager);

    #[handler]
    impl Events {
        async fn handle(&self, response: &mut Response) {
            response.headers_mut().insert("content-type", "text/event-stream".parse().unwrap());
            response.stream(events(&self.0));
        }
    }

    let server = Server::new(TcpAcceptor::try_from(listener)?);
    let handle = server.handle();
    tokio::spawn(streams.closed().map(move |_| handle.stop_graceful(FLUSH)));
    Ok(server.try_serve(Router::with_path("events").get(Events(streams))).await?)
}

async fn warp(listener: TcpListener, streams: ShutdownManager) -> Result<(), Error> {
    use warp::Filter;
    use warp::sse::{Event, reply};

    let event = |id: u64| Ok::<_, Infallible>(Event::default().id(id.to_string()).data("tick"));
    let filter = warp::path("events").map(move || reply(numbers().map(event)));
    stream_shutdown::hyper::serve(listener, warp::service(filter), &streams).await?;
    Ok(())
}

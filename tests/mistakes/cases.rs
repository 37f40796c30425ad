//! Programs that must not compile. Above each are words that its error must have. They are our own,
//! or, where the compiler explains the mistake well, only the name of what it should point at.

use std::cell::Cell;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::rc::Rc;

use axum::Router;
use axum::extract::connect_info::Connected;
use axum::serve::{IncomingStream, Listener};
use http::{Request, Response};
use hyper::body::Incoming;
use stream_shutdown::ShutdownManager;
use tokio::io::DuplexStream;
use tokio::net::TcpListener;
use tonic::service::Routes;
use tonic::transport::Server;
use tower::make::Shared;
use tower::service_fn;

async fn hello<B>(_: Request<B>) -> Result<Response<String>, Infallible> {
    Ok(Response::default())
}

struct ListenerOf<Addr>(Addr);

impl<Addr: Send + 'static> Listener for ListenerOf<Addr> {
    type Io = DuplexStream;
    type Addr = Addr;

    async fn accept(&mut self) -> (DuplexStream, Addr) {
        unimplemented!()
    }

    fn local_addr(&self) -> std::io::Result<Addr> {
        unimplemented!()
    }
}

struct NotClone;

#[derive(Clone)]
struct Peer;

impl Connected<IncomingStream<'_, TcpListener>> for Peer {
    fn connect_info(_: IncomingStream<'_, TcpListener>) -> Self {
        Self
    }
}

// says: pass the service itself
fn axum_shared(listener: TcpListener, app: Router, streams: &ShutdownManager) {
    stream_shutdown::axum::serve(listener, Shared::new(app), streams);
}

// says: call `with_state` first
fn axum_no_state(listener: TcpListener, app: Router<u8>, streams: &ShutdownManager) {
    stream_shutdown::axum::serve(listener, app, streams);
}

// says: make that the `Addr` of your `Listener`
fn axum_own_connect_info(listener: TcpListener, app: Router, streams: &ShutdownManager) {
    let app = app.into_make_service_with_connect_info::<Peer>();
    stream_shutdown::axum::serve(listener, app, streams);
}

// says: it must be `Clone + Send + 'static`
fn axum_service_not_send(listener: TcpListener, name: Rc<str>, streams: &ShutdownManager) {
    let app = service_fn(move |request: axum::extract::Request| (name.len(), hello(request)).1);
    stream_shutdown::axum::serve(listener, app, streams);
}

// says: a future that is `Send`
fn axum_future_not_send(listener: TcpListener, streams: &ShutdownManager) {
    let app = service_fn(|request: axum::extract::Request| async {
        let _held = Rc::new(());
        hello(request).await
    });
    stream_shutdown::axum::serve(listener, app, streams);
}

// says: `name`
fn axum_service_borrows(listener: TcpListener, name: String, streams: &ShutdownManager) {
    let app = service_fn(|request: axum::extract::Request| (name.len(), hello(request)).1);
    stream_shutdown::axum::serve(listener, app, streams);
}

// says: `NotClone`
fn axum_address_not_clone(listener: ListenerOf<NotClone>, app: Router, streams: &ShutdownManager) {
    stream_shutdown::axum::serve(listener, app, streams);
}

// says: `Sync`
fn axum_address_not_sync(listener: ListenerOf<Cell<u8>>, app: Router, streams: &ShutdownManager) {
    stream_shutdown::axum::serve(listener, app, streams);
}

// says: tokio::net::TcpListener
fn axum_std_listener(listener: std::net::TcpListener, app: Router, streams: &ShutdownManager) {
    stream_shutdown::axum::serve(listener, app, streams);
}

// says: pass the service itself
fn hyper_shared(listener: TcpListener, streams: &ShutdownManager) {
    stream_shutdown::hyper::serve(listener, Shared::new(service_fn(hello::<Incoming>)), streams);
}

// says: use tower's
fn hyper_own_service_fn(listener: TcpListener, streams: &ShutdownManager) {
    stream_shutdown::hyper::serve(listener, hyper::service::service_fn(hello::<Incoming>), streams);
}

// says: call `with_state` first
fn hyper_no_state(listener: TcpListener, app: Router<u8>, streams: &ShutdownManager) {
    stream_shutdown::hyper::serve(listener, app, streams);
}

// says: Rc<str>
fn hyper_service_not_send(listener: TcpListener, name: Rc<str>, streams: &ShutdownManager) {
    let service = service_fn(move |request: Request<Incoming>| (name.len(), hello(request)).1);
    stream_shutdown::hyper::serve(listener, service, streams);
}

// says: `_held`
fn hyper_future_not_send(listener: TcpListener, streams: &ShutdownManager) {
    let service = service_fn(|request: Request<Incoming>| async {
        let _held = Rc::new(());
        hello(request).await
    });
    stream_shutdown::hyper::serve(listener, service, streams);
}

// says: call `set_nonblocking` and `from_std`
fn hyper_std_listener(listener: std::net::TcpListener, streams: &ShutdownManager) {
    stream_shutdown::hyper::serve(listener, service_fn(hello), streams);
}

// says: call `set_nonblocking` and `from_std`
fn tonic_std_listener(listener: std::net::TcpListener, routes: Routes, streams: &ShutdownManager) {
    stream_shutdown::tonic::serve(listener, Server::builder(), routes, streams);
}

// says: `bind` it
fn tonic_address(address: SocketAddr, routes: Routes, streams: &ShutdownManager) {
    stream_shutdown::tonic::serve(address, Server::builder(), routes, streams);
}

// says: `Result`s of tonic's `Connected`
fn tonic_not_connected(
    incoming: futures::stream::Pending<std::io::Result<tokio::io::Empty>>,
    streams: &ShutdownManager,
) {
    stream_shutdown::tonic::serve(incoming, Server::builder(), Routes::default(), streams);
}

// says: set these on the `tonic::transport::Server`
fn tonic_configure(server: stream_shutdown::tonic::Serve) {
    server.configure(|hyper| hyper);
}

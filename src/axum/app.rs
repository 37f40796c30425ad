//! What `serve` can serve.

use std::any::Any;
use std::convert::Infallible;

use axum::Router;
use axum::body::{Bytes, HttpBody};
use axum::extract::connect_info::{Connected, IntoMakeServiceWithConnectInfo};
use axum::extract::{ConnectInfo, Request};
use axum::middleware::AddExtension;
use axum::response::Response;
use axum::routing::IntoMakeService;
use futures_util::FutureExt;
use tower_service::Service;

use crate::scope::BoxError;

/// What [`serve`](super::serve) serves: a [`Router`], any other tower service, or what
/// `into_make_service` or `into_make_service_with_connect_info` has made of one. `Addr` is the
/// listener's type of address, and `Kind` is inferred.
#[diagnostic::on_unimplemented(
    message = "`serve` cannot serve `{Self}`",
    label = "expected a `Router`, or another tower service for axum's `Request`",
    note = "if it is a `Router<State>`, call `with_state` first",
    note = "if it is tower's `Shared` or another maker of services, pass the service itself",
    note = "if it is for a `Connected` type of your own, make that the `Addr` of your `Listener`",
    note = "if it is a service, it must be `Clone + Send + 'static`, with a future that is `Send`"
)]
pub trait App<Addr, Kind>: private::IntoService<Addr, Kind> {}

#[diagnostic::do_not_recommend]
impl<A: private::IntoService<Addr, Kind>, Addr, Kind> App<Addr, Kind> for A {}

mod private {
    use super::*;

    /// A service for axum's requests.
    pub trait Handler:
        Service<Request, Response = Response<Self::Body>, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + 'static
    {
        type Body: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static;
    }

    impl<S, B> Handler for S
    where
        S: Service<Request, Response = Response<B>, Error: Into<BoxError>, Future: Send>
            + Clone
            + Send
            + 'static,
        B: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        type Body = B;
    }

    /// The compiler cannot rule out that one of axum's makers is also a service for requests. `Kind`
    /// keeps the implementations apart.
    pub trait IntoService<Addr, Kind>: Sized + Send + 'static {
        type Service: Handler;

        /// Returns what makes the service for each connection.
        fn into_maker(self) -> impl FnMut(&Addr) -> Self::Service + Send + 'static;
    }

    #[derive(Debug)]
    pub enum Direct {}
    #[derive(Debug)]
    pub enum Maker {}

    impl<S: Handler, Addr> IntoService<Addr, Direct> for S {
        type Service = S;

        fn into_maker(mut self) -> impl FnMut(&Addr) -> S + Send + 'static {
            // `with_state` builds the routes once, which would otherwise be done for each request.
            if let Some(router) = (&mut self as &mut dyn Any).downcast_mut::<Router>() {
                *router = std::mem::take(router).with_state(());
            }
            move |_| self.clone()
        }
    }

    impl<S: Handler, Addr> IntoService<Addr, Maker> for IntoMakeService<S> {
        type Service = S;

        fn into_maker(mut self) -> impl FnMut(&Addr) -> S + Send + 'static {
            move |_| made(self.call(()))
        }
    }

    impl<S, Addr> IntoService<Addr, Maker> for IntoMakeServiceWithConnectInfo<S, Addr>
    where
        S: Handler,
        Addr: Connected<Addr>,
    {
        type Service = AddExtension<S, ConnectInfo<Addr>>;

        fn into_maker(mut self) -> impl FnMut(&Addr) -> Self::Service + Send + 'static {
            move |peer| made(self.call(peer.clone()))
        }
    }

    fn made<S>(making: impl Future<Output = Result<S, Infallible>>) -> S {
        let Ok(service) = making.now_or_never().expect("axum's makers only clone their service");
        service
    }
}

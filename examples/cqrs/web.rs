//! The bus as server-sent events.

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use futures::TryStreamExt;
use stream_shutdown::{BoxError, ShutdownInProgress};

use crate::bus::Bus;
use crate::read_side::Query;

pub fn routes(bus: Bus) -> Router {
    Router::new()
        .route("/balance", get(balance))
        .route("/statement", get(statement))
        .with_state(bus)
}

async fn balance(State(bus): State<Bus>, headers: HeaderMap) -> Result<Response, Failure> {
    let after = headers.get("last-event-id").and_then(|id| id.to_str().ok()?.parse().ok());
    events(&bus, Query::Subscribe { after }).await
}

async fn statement(State(bus): State<Bus>) -> Result<Response, Failure> {
    events(&bus, Query::Statement).await
}

async fn events(bus: &Bus, query: Query) -> Result<Response, Failure> {
    let events = bus.ask(query).await?.map_ok(|entry| {
        Event::default().id(entry.sequence.to_string()).data(entry.balance.to_string())
    });
    Ok(Sse::new(events).keep_alive(KeepAlive::default()).into_response())
}

struct Failure(BoxError);

impl From<BoxError> for Failure {
    fn from(error: BoxError) -> Self {
        Self(error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        // As a response, a refusal reaches each client in the form that makes it come back.
        ShutdownInProgress::find(&*self.0).map(IntoResponse::into_response).unwrap_or_else(|| {
            tracing::error!(error = self.0, "a query failed");
            StatusCode::INTERNAL_SERVER_ERROR.into_response()
        })
    }
}

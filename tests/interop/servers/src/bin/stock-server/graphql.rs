//! async-graphql's subscriptions over WebSocket, multipart and server-sent events.

use async_graphql::{EmptyMutation, Object, Schema, Subscription};
use async_graphql_axum::{GraphQL, GraphQLRequest, GraphQLSubscription};
use axum::Router;
use axum::extract::State;
use axum::response::Response;
use axum::response::sse::Event;
use axum::routing::post;
use futures::{Stream, StreamExt, stream};
use serde_json::json;

use crate::answer::Answer;
use crate::events::sse;
use crate::single_connection;

struct Query;

#[Object]
impl Query {
    /// A schema must have a query.
    async fn ready(&self) -> bool {
        true
    }
}

struct Subscriptions(Answer);

#[Subscription]
impl Subscriptions {
    async fn item(&self) -> impl Stream<Item = String> + use<> {
        self.0.texts()
    }
}

pub fn routes(answer: Answer) -> Router {
    let schema = Schema::new(Query, EmptyMutation, Subscriptions(answer));
    Router::new()
        .route_service("/graphql", GraphQL::new(schema.clone()))
        .route_service("/graphql/ws", GraphQLSubscription::new(schema.clone()))
        .route("/graphql/stream", post(over_events))
        .route("/graphql/single", single_connection::route(schema.clone()))
        .with_state(schema)
}

/// graphql-sse's protocol, for which async-graphql has no handler of its own.
async fn over_events(
    State(schema): State<Schema<Query, EmptyMutation, Subscriptions>>,
    request: GraphQLRequest,
) -> Response {
    let results = schema.execute_stream(request.into_inner());
    let events = results.map(|next| Event::default().event("next").data(json!(next).to_string()));
    sse(events.chain(stream::iter([Event::default().event("complete").data("null")])))
}

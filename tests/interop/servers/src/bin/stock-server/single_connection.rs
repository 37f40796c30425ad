//! graphql-sse's single-connection mode. A PUT reserves an event stream, a GET reads it, and each
//! POST starts an operation whose results go into it.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use async_graphql::Executor;
use async_graphql_axum::GraphQLRequest;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use axum::response::sse::Event;
use axum::routing::{MethodRouter, put};
use futures::channel::mpsc::{self, UnboundedReceiver, UnboundedSender};
use futures::{StreamExt, stream};
use serde_json::json;

use crate::events::sse;

type Reservation = (UnboundedSender<Event>, Option<UnboundedReceiver<Event>>);

struct Server<E> {
    executor: E,
    reserved: Mutex<HashMap<String, Reservation>>,
    next_token: AtomicU64,
}

pub fn route<E: Executor, S>(executor: E) -> MethodRouter<S> {
    let server = Server { executor, reserved: Mutex::default(), next_token: AtomicU64::new(0) };
    put(reserve).get(read).post(start).with_state(Arc::new(server))
}

impl<E> Server<E> {
    /// Takes something from the reservation that the request names.
    fn take<T>(
        &self,
        headers: &HeaderMap,
        part: impl FnOnce(&mut Reservation) -> Option<T>,
    ) -> Result<T, StatusCode> {
        let token = headers.get("x-graphql-event-stream-token").and_then(|it| it.to_str().ok());
        let mut reserved = self.reserved.lock().expect("nothing panics under this lock");
        token.and_then(|it| reserved.get_mut(it)).and_then(part).ok_or(StatusCode::NOT_FOUND)
    }
}

async fn reserve<E>(State(server): State<Arc<Server<E>>>) -> (StatusCode, String) {
    // With the process id in it, a token means nothing to the next server.
    let number = server.next_token.fetch_add(1, Ordering::Relaxed);
    let token = format!("{}-{number}", std::process::id());
    let (sender, receiver) = mpsc::unbounded();
    let mut reserved = server.reserved.lock().expect("nothing panics under this lock");
    reserved.insert(token.clone(), (sender, Some(receiver)));
    (StatusCode::CREATED, token)
}

async fn read<E>(
    State(server): State<Arc<Server<E>>>,
    headers: HeaderMap,
) -> Result<Response, StatusCode> {
    Ok(sse(server.take(&headers, |(_, receiver)| receiver.take())?))
}

async fn start<E: Executor>(
    State(server): State<Arc<Server<E>>>,
    headers: HeaderMap,
    request: GraphQLRequest,
) -> Result<StatusCode, StatusCode> {
    let sender = server.take(&headers, |(sender, _)| Some(sender.clone()))?;
    let request = request.into_inner();
    let id = json!(request.extensions.get("operationId").ok_or(StatusCode::BAD_REQUEST)?);
    let complete = Event::default().event("complete").data(json!({ "id": id }).to_string());
    let results = server.executor.execute_stream(request, None).map(move |payload| {
        Event::default().event("next").data(json!({ "id": id, "payload": payload }).to_string())
    });
    tokio::spawn(results.chain(stream::iter([complete])).map(Ok).forward(sender));
    Ok(StatusCode::ACCEPTED)
}

//! Routes for probes.

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;

use crate::http::format::PROBES;
use crate::lifecycle::{ProbeFailure, Probes};

/// Routes for `/healthz` and `/readyz`, from [`Probes`] or a `&ShutdownManager`.
///
/// Each answers 200 with `ok`, or 503 with the names of the failing checks, as plain text.
///
/// ```
/// # let streams = stream_shutdown::ShutdownManager::close_immediately();
/// let app: axum::Router = axum::Router::new().merge(stream_shutdown::axum::probes(&streams));
/// ```
pub fn probes<S: Clone + Send + Sync + 'static>(probes: impl Into<Probes>) -> Router<S> {
    let [health, readiness] = PROBES;
    Router::new()
        .route(health, get(async |State(probes): State<Probes>| answer(probes.health().await)))
        .route(
            readiness,
            get(async |State(probes): State<Probes>| answer(probes.readiness().await)),
        )
        .with_state(probes.into())
}

fn answer(result: Result<(), ProbeFailure>) -> (StatusCode, String) {
    match result {
        Ok(()) => (StatusCode::OK, "ok\n".to_owned()),
        Err(failure) => (StatusCode::SERVICE_UNAVAILABLE, format!("{failure}\n")),
    }
}

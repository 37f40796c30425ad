//! Feeds readiness to the gRPC health service.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FusedStream;
use tokio::time::timeout;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use crate::lifecycle::Probes;

const RECHECK_EVERY: Duration = Duration::from_secs(1);

/// Keeps the status of the whole server (the empty name), and of each named service, in step with
/// the readiness of [`Probes`] or of a `&ShutdownManager`.
///
/// It sets the first status before it returns. A task then follows each change of stage at once, and
/// runs the checks once a second, until the manager has stopped. tonic-health cannot list its
/// services, which is why they are named here.
///
/// ```
/// # async fn run(streams: stream_shutdown::ShutdownManager) {
/// let (reporter, health_service) = tonic_health::server::health_reporter();
/// stream_shutdown::tonic::report_health(&streams, reporter, &["shop.Orders"]).await;
/// let routes = tonic::service::Routes::new(health_service);
/// # }
/// ```
///
/// # Cancel safety
///
/// If cancelled, no task is started.
pub async fn report_health(probes: impl Into<Probes>, reporter: HealthReporter, services: &[&str]) {
    let names = [""].iter().chain(services).map(|&name| name.to_owned()).collect();
    let mut health = Health { probes: probes.into(), reporter, names, told: None };
    let mut stages = health.probes.manager.stages();
    health.update().await;
    tokio::spawn(async move {
        while !stages.is_terminated() {
            let _ = timeout(RECHECK_EVERY, stages.next()).await;
            health.update().await;
        }
    });
}

struct Health {
    probes: Probes,
    reporter: HealthReporter,
    names: Vec<String>,
    told: Option<ServingStatus>,
}

impl Health {
    async fn update(&mut self) {
        let status = match self.probes.readiness().await {
            Ok(()) => ServingStatus::Serving,
            Err(_) => ServingStatus::NotServing,
        };
        // Every setting reaches each `Watch` client, changed or not.
        if self.told.replace(status) != Some(status) {
            for name in &self.names {
                self.reporter.set_service_status(name, status).await;
            }
        }
    }
}

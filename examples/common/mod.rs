//! The flags and the start-up that the example servers share.

use std::io::IsTerminal;
use std::time::Duration;

use stream_shutdown::{BoxError, ShutdownManager};
use tokio::net::TcpListener;

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Policy {
    /// How long to keep admitting streams after readiness fails
    #[arg(long, value_name = "SECONDS", default_value = "0", value_parser = seconds)]
    ready_delay: Duration,
    /// How long open streams may carry on; 0 closes them at once
    #[arg(long, value_name = "SECONDS", default_value = "3", value_parser = seconds)]
    grace: Duration,
    /// The time over which the remaining streams are closed
    #[arg(long, value_name = "SECONDS", default_value = "0", value_parser = seconds)]
    spread: Duration,
    /// How long last bytes have to leave before connections are cut [default: 5]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    flush: Option<Duration>,
    /// How long other work may take [default: 25, or with --flush the sum of the times]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    deadline: Option<Duration>,
}

impl Policy {
    pub fn manager(&self) -> ShutdownManager {
        let mut builder = ShutdownManager::builder()
            .readiness_delay(self.ready_delay)
            .grace_period(self.grace)
            .spread(self.spread);
        if let Some(flush) = self.flush {
            builder = builder.flush_timeout(flush);
        }
        if let Some(deadline) = self.deadline {
            builder = builder.deadline(deadline);
        }
        builder.build()
    }
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.trim().parse().ok().and_then(|n| Duration::try_from_secs_f64(n).ok());
    seconds.ok_or("expected a number of seconds, such as 0, 2 or 0.5")
}

pub fn log_to_stderr() {
    let is_terminal = std::io::stderr().is_terminal();
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_ansi(is_terminal).init();
}

pub async fn listen(address: &str) -> Result<TcpListener, BoxError> {
    let bound = TcpListener::bind(address).await;
    Ok(bound.map_err(|error| format!("cannot listen on {address}: {error}"))?)
}

/// Prints an error as a sentence, where returning it from `main` would print its `Debug`.
pub fn fail<T>(error: BoxError) -> T {
    eprintln!("error: {error}");
    std::process::exit(1)
}

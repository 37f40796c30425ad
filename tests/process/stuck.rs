//! Processes that are hard to stop, for `escalation.rs`. The argument picks one.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::low_level::raise;
use stream_shutdown::lifecycle::{Lifecycle, Phase};
use stream_shutdown::{BoxError, ShutdownManager};

fn block_forever(line: &str) -> Result<(), BoxError> {
    println!("{line}");
    loop {
        std::thread::park();
    }
}

fn lifecycle(deadline: Duration) -> Lifecycle {
    let lifecycle = Lifecycle::with_deadline(deadline);
    lifecycle.phase_timeout(Phase::WORKERS, Duration::MAX).on_ready("say so", async {
        println!("ready");
        Ok(())
    });
    lifecycle
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode, BoxError> {
    let streams = ShutdownManager::with_grace_period(Duration::MAX);
    match std::env::args().nth(1).unwrap_or_default().as_str() {
        // It signals itself, so that it knows how far apart the two really were.
        "signalled-twice" => {
            streams.shutdown_on_signal()?;
            let permit = streams.admit()?;
            let began = Instant::now();
            raise(SIGTERM)?;
            streams.draining().await;
            std::thread::sleep(Duration::from_millis(10));
            raise(SIGINT)?;
            tokio::time::sleep(Duration::from_millis(20)).await;
            println!("{}", began.elapsed().as_millis());
            tokio::time::sleep(Duration::from_millis(300)).await;
            println!("closed: {}", permit.is_closed());
            println!("{:?}", permit.closed().await.reason());
        }
        "blocked-hook" => {
            let lifecycle = lifecycle(Duration::MAX);
            lifecycle.on_stop(Phase::WORKERS, "stuck", async { block_forever("stuck") });
            return Ok(lifecycle.run().await.exit_code());
        }
        "blocking-task-after-deadline" => {
            let lifecycle = lifecycle(Duration::from_millis(50));
            lifecycle.on_stop(Phase::WORKERS, "stuck", async {
                tokio::task::spawn_blocking(|| block_forever("stuck")).await?
            });
            println!("hurried: {}", lifecycle.run().await.hurried());
        }
        "forced-by-a-call" => {
            streams.shutdown_on_signal()?;
            streams.force();
            tokio::time::sleep(Duration::from_millis(10)).await;
            block_forever("stuck")?;
        }
        "one-lifecycle-after-another" => {
            for _ in 0..3 {
                println!("hurried: {}", lifecycle(Duration::MAX).run().await.hurried());
            }
            // Until the test has seen enough.
            std::io::stdin().read_line(&mut String::new())?;
        }
        other => return Err(format!("no such process: {other:?}").into()),
    }
    Ok(ExitCode::SUCCESS)
}

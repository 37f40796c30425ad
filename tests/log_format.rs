//! The logs as the usual subscribers print them. It is one test, since it installs subscribers.

use std::io::{Read, pipe};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use stream_shutdown::ShutdownManager;

const NAME: &str = "a\n2026-01-01T00:00:00Z ERROR forged";

/// The progress line comes 1,001.5 ms into the shutdown.
async fn stop_a_scope() {
    let scope = ShutdownManager::with_grace_period(Duration::from_millis(1500)).scope(NAME).build();
    let _open = scope.admit();
    let shutdown = scope.shutdown();
    tokio::time::advance(Duration::from_micros(1_001_500)).await;
    shutdown.await;
}

#[tokio::test(start_paused = true)]
async fn names_are_plain_strings_that_forge_no_line_and_times_are_rounded() {
    let mut outputs = Vec::new();
    for is_json in [true, false] {
        let (mut reader, writer) = pipe().unwrap();
        let subscriber = tracing_subscriber::fmt().with_ansi(false).with_writer(Arc::new(writer));
        let installed = match is_json {
            true => tracing::subscriber::set_default(subscriber.json().finish()),
            false => tracing::subscriber::set_default(subscriber.finish()),
        };
        stop_a_scope().await;
        drop(installed);
        let mut output = String::new();
        reader.read_to_string(&mut output).unwrap();
        outputs.push(output);
    }

    let events = outputs[0].lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let fields = Vec::from_iter(events.map(|event| event["fields"].clone()));
    assert!(fields.len() == 4 && fields.iter().all(|fields| fields["scope"] == NAME), "{fields:?}");
    assert_eq!((&fields[1]["elapsed"], &fields[1]["left"]), (&1.001.into(), &0.498.into()));
    assert_eq!(outputs[1].lines().count(), 4, "{}", outputs[1]);
}

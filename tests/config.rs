//! A policy that is read from configuration.
#![cfg(feature = "serde")]

use std::time::Duration;

use config::{ConfigError, Environment, File};
use futures::{StreamExt, stream};
use stream_shutdown::{Config, Reason, ShutdownManager, Stage};
use tokio::time::{Instant, sleep};

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Loads as the sample in docs/deploying.md does, with `variables` in place of the environment.
fn load(toml: &str, variables: &[(&str, &str)]) -> Result<Config, ConfigError> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("shutdown.toml");
    std::fs::write(&path, toml).unwrap();
    let variables = variables.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    let environment = Environment::with_prefix("SHUTDOWN").prefix_separator("_").separator("__");
    config::Config::builder()
        .add_source(File::from(path))
        .add_source(environment.source(Some(variables)))
        .build()?
        .try_deserialize()
}

#[test]
fn every_field_sets_the_builders_time_of_the_same_name() {
    let toml = r#"
        readiness_delay = "1s"
        grace_period = "2s"
        spread = "250ms"
        max_lifetime = "1h 30m"
        flush_timeout = "3s"
        hook_timeout = "4s"
        retry_after = { start = "6s", end = "7s" }
    "#;
    let by_hand = ShutdownManager::builder()
        .readiness_delay(secs(1))
        .grace_period(secs(2))
        .spread(Duration::from_millis(250))
        .max_lifetime(secs(5400))
        .flush_timeout(secs(3))
        .hook_timeout(secs(4))
        .retry_after(secs(6)..=secs(7));
    let configured = ShutdownManager::builder().configure(&load(toml, &[]).unwrap());
    assert_eq!(format!("{configured:?}"), format!("{by_hand:?}"));
}

#[test]
fn a_missing_field_keeps_what_was_set_or_inherited_or_the_default() {
    let config = load("", &[]).unwrap();
    assert_eq!(config, Config::default());
    let set = ShutdownManager::builder().grace_period(secs(3)).max_lifetime(secs(60));
    let inherited = set.clone().flush_timeout(secs(1)).build().scope("feeds");
    for builder in [ShutdownManager::builder(), set, inherited] {
        assert_eq!(format!("{:?}", builder.clone().configure(&config)), format!("{builder:?}"));
    }
}

#[tokio::test(start_paused = true)]
async fn the_environment_overrides_the_file_and_a_stop_keeps_to_both() {
    let toml = "readiness_delay = '2s'\ngrace_period = '30s'";
    let variables = [
        ("SHUTDOWN_GRACE_PERIOD", "3s"),
        ("SHUTDOWN_RETRY_AFTER__START", "9s"),
        ("SHUTDOWN_RETRY_AFTER__END", "9s"),
        ("HOME", "/nowhere"),
    ];
    let streams = ShutdownManager::builder().configure(&load(toml, &variables).unwrap()).build();
    let (mut updates, began) = (streams.track(stream::pending::<()>()), Instant::now());
    streams.shutdown();
    sleep(secs(1)).await;
    assert_eq!(streams.stage(), Stage::Unready);
    let error = updates.next().await.unwrap().unwrap_err();
    assert_eq!((began.elapsed(), error.reason()), (secs(5), Reason::Closed));
    assert_eq!(error.retry_after(), secs(9));
}

#[test]
fn an_unknown_field_is_named() {
    let errors = [load("grace = '3s'", &[]), load("", &[("SHUTDOWN_GRACE", "3s")])];
    for error in errors.map(|result| result.unwrap_err().to_string()) {
        assert!(error.contains("unknown field `grace`"), "{error}");
    }
}

#[test]
fn a_bad_value_is_named_with_its_field() {
    for value in ["soon", "3", "-1s", "", "99999999999999999999s", "18446744073709551615s 1000ms"] {
        let error = load("", &[("SHUTDOWN_SPREAD", value)]).unwrap_err().to_string();
        assert!(error.contains("spread") && error.contains(&format!("{value:?}")), "{error}");
    }
    for (toml, named) in [
        ("grace_period = 3", "grace_period"),
        ("retry_after = '1s'", "retry_after"),
        ("retry_after = { start = '1s' }", "end"),
        ("retry_after = { start = '1s', end = 'later' }", "retry_after"),
    ] {
        let error = load(toml, &[]).unwrap_err().to_string();
        assert!(error.contains(named), "{error}");
    }
}

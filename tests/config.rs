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
        deadline = "9s"
        hook_timeout = "4s"
        retry_after = { start = "6s", end = "7s" }
    "#;
    let by_hand = ShutdownManager::builder()
        .readiness_delay(secs(1))
        .grace_period(secs(2))
        .spread(Duration::from_millis(250))
        .max_lifetime(secs(5400))
        .flush_timeout(secs(3))
        .deadline(secs(9))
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
        ("spread = { start = '1s', end = '2s' }", "spread"),
        ("grace_period = 'off'", "grace_period"),
        ("retry_after = { start = '1s' }", "end"),
        ("retry_after = { start = '1s', end = 'later' }", "retry_after"),
    ] {
        let error = load(toml, &[]).unwrap_err().to_string();
        assert!(error.contains(named), "{error}");
    }
}

const FIELDS: [&str; 8] = [
    "readiness_delay",
    "grace_period",
    "spread",
    "max_lifetime",
    "flush_timeout",
    "deadline",
    "hook_timeout",
    "retry_after",
];

/// The errors of the `config` crate, which adds the key itself, and of serde_json, which does not.
fn errors(field: &str, value: &str) -> [String; 2] {
    let json = serde_json::from_str::<Config>(&format!(r#"{{ "{field}": {value} }}"#));
    let toml = load(&format!("{field} = {value}"), &[]);
    [toml.unwrap_err().to_string(), json.unwrap_err().to_string()]
}

#[test]
fn a_capital_m_is_an_error_that_names_the_field_and_the_unit() {
    for field in FIELDS {
        for value in [r#""5M""#, r#""1M30s""#, r#""1h 5 M""#, r#""1.5M""#] {
            for error in errors(field, value) {
                assert!(error.starts_with(field) && error.contains(r#"the unit "M""#), "{error}");
            }
        }
    }
    let error = load("retry_after = { start = '1s', end = '1M' }", &[]).unwrap_err().to_string();
    assert!(error.starts_with("retry_after") && error.contains(r#"the unit "M""#), "{error}");
    let config = load("grace_period = '1m30s'\nmax_lifetime = '1month'", &[]).unwrap();
    assert!(config.grace_period == Some(secs(90)) && config.max_lifetime > Some(secs(2_000_000)));
}

#[test]
fn a_bare_number_is_an_error_that_shows_the_right_form() {
    for field in FIELDS {
        for value in ["30", "-30", "2.5", r#""30""#, "true"] {
            for error in errors(field, value) {
                assert!(error.starts_with(field) && error.contains(r#"such as "30s""#), "{error}");
            }
        }
    }
}

#[test]
fn one_time_is_a_fixed_retry_hint() {
    for config in [load("retry_after = '2s'", &[]), load("", &[("SHUTDOWN_RETRY_AFTER", "2s")])] {
        assert_eq!(config.unwrap().retry_after, Some(secs(2)..=secs(2)));
    }
    let config: Config =
        serde_json::from_str(r#"{ "retry_after": ["1s", "2s"], "spread": null }"#).unwrap();
    assert_eq!((config.retry_after, config.spread), (Some(secs(1)..=secs(2)), None));
}

#[tokio::test(start_paused = true)]
async fn a_lifetime_of_zero_or_off_is_no_limit() {
    for value in ["'0s'", "'off'", "'OFF'", "0", "false"] {
        let config = load(&format!("max_lifetime = {value}"), &[]).unwrap();
        let streams = ShutdownManager::builder().max_lifetime(secs(1)).configure(&config).build();
        let mut updates = streams.track(stream::pending::<()>());
        assert!(tokio::time::timeout(secs(3600), updates.next()).await.is_err(), "{value}");
    }
}

#[cfg(feature = "lifecycle")]
#[tokio::test(start_paused = true)]
async fn a_long_grace_period_is_kept_under_a_lifecycle_with_no_deadline_of_its_own() {
    let lifecycle = stream_shutdown::lifecycle::Lifecycle::new();
    let config = load("grace_period = '60s'", &[]).unwrap();
    let streams = ShutdownManager::builder().configure(&config).build();
    let _updates = streams.track_revocable(stream::pending::<()>());
    streams.register_shutdown(&lifecycle);
    let report = lifecycle.run_until(sleep(secs(1))).await;
    assert_eq!((report.elapsed(), report.exit_code()), (secs(60), std::process::ExitCode::SUCCESS));
}

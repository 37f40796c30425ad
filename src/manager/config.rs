//! A policy that is read from configuration.

use std::ops::RangeInclusive;
use std::panic::catch_unwind;
use std::time::Duration;

use humantime::{DurationError, parse_duration};
use serde::{Deserialize, Deserializer, de};

use super::builder::Builder;

/// The times of a [`Builder`], to be deserialized and given to [`Builder::configure`].
///
/// A time is text, such as `"3s"`, `"250ms"` or `"1h 30m"`. Every field may be left out. An unknown
/// field or a bad value is an error that quotes it. Loaders such as `config` add a bad value's key.
///
/// ```
/// use stream_shutdown::{Config, ShutdownManager};
///
/// let text = r#"{ "grace_period": "3s", "retry_after": { "start": "500ms", "end": "2s" } }"#;
/// let config: Config = serde_json::from_str(text)?;
/// let streams = ShutdownManager::builder().configure(&config).build();
/// # Ok::<_, serde_json::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// See [`Builder::readiness_delay`]. Leaving it out keeps the default of a Kubernetes pod, and
    /// `"0s"` turns that off.
    #[serde(deserialize_with = "time")]
    pub readiness_delay: Option<Duration>,
    /// See [`Builder::grace_period`].
    #[serde(deserialize_with = "time")]
    pub grace_period: Option<Duration>,
    /// See [`Builder::spread`].
    #[serde(deserialize_with = "time")]
    pub spread: Option<Duration>,
    /// See [`Builder::max_lifetime`].
    #[serde(deserialize_with = "time")]
    pub max_lifetime: Option<Duration>,
    /// See [`Builder::flush_timeout`].
    #[serde(deserialize_with = "time")]
    pub flush_timeout: Option<Duration>,
    /// See [`Builder::hook_timeout`].
    #[serde(deserialize_with = "time")]
    pub hook_timeout: Option<Duration>,
    /// See [`Builder::retry_after`]. It is written as a `start` and an `end`, and needs both.
    #[serde(deserialize_with = "range")]
    pub retry_after: Option<RangeInclusive<Duration>>,
}

fn time<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    Option::<String>::deserialize(from)?.as_deref().map(parse).transpose()
}

fn range<'de, D: Deserializer<'de>>(from: D) -> Result<Option<RangeInclusive<Duration>>, D::Error> {
    let range = Option::<RangeInclusive<String>>::deserialize(from)?;
    range.map(|range| Ok(parse(range.start())?..=parse(range.end())?)).transpose()
}

fn parse<E: de::Error>(text: &str) -> Result<Duration, E> {
    // humantime 2.4 panics if the parts add up to exactly one nanosecond more than `Duration::MAX`.
    let time = catch_unwind(|| parse_duration(text)).unwrap_or(Err(DurationError::NumberOverflow));
    time.map_err(|error| E::custom(format_args!("{text:?} is not a time: {error}")))
}

impl Builder {
    /// Sets the times that `config` has. The others stay as they were set before, or inherited.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let config = stream_shutdown::Config::default();
    /// let streams = stream_shutdown::ShutdownManager::builder()
    ///     .grace_period(Duration::from_secs(3)) // Unless the configuration says otherwise.
    ///     .configure(&config)
    ///     .build();
    /// ```
    pub fn configure(mut self, config: &Config) -> Self {
        // A fold over an `Option` calls the method only if there is a value.
        self = config.readiness_delay.into_iter().fold(self, Self::readiness_delay);
        self = config.grace_period.into_iter().fold(self, Self::grace_period);
        self = config.spread.into_iter().fold(self, Self::spread);
        self = config.max_lifetime.into_iter().fold(self, Self::max_lifetime);
        self = config.flush_timeout.into_iter().fold(self, Self::flush_timeout);
        self = config.hook_timeout.into_iter().fold(self, Self::hook_timeout);
        config.retry_after.clone().into_iter().fold(self, Self::retry_after)
    }
}

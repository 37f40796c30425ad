//! A policy that is read from configuration.

mod written;

use std::ops::RangeInclusive;
use std::time::Duration;

use serde::{Deserialize, Deserializer, de};

use self::written::Written;
use super::builder::Builder;

/// The times of a [`Builder`], to be deserialized and given to [`Builder::configure`].
///
/// A time is text, such as `"3s"`, `"250ms"` or `"1h 30m"`. Every field may be left out. An unknown
/// field or a bad value is an error that names it. A number needs a unit, and `M` is not one, since it
/// could be taken for minutes and would mean months.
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
    #[serde(deserialize_with = "readiness_delay")]
    pub readiness_delay: Option<Duration>,
    /// See [`Builder::grace_period`].
    #[serde(deserialize_with = "grace_period")]
    pub grace_period: Option<Duration>,
    /// See [`Builder::spread`].
    #[serde(deserialize_with = "spread")]
    pub spread: Option<Duration>,
    /// See [`Builder::max_lifetime`]. `"off"` and `"0s"` both mean that there is no limit.
    #[serde(deserialize_with = "max_lifetime")]
    pub max_lifetime: Option<Duration>,
    /// See [`Builder::flush_timeout`].
    #[serde(deserialize_with = "flush_timeout")]
    pub flush_timeout: Option<Duration>,
    /// See [`Builder::deadline`].
    #[serde(deserialize_with = "deadline")]
    pub deadline: Option<Duration>,
    /// See [`Builder::hook_timeout`].
    #[serde(deserialize_with = "hook_timeout")]
    pub hook_timeout: Option<Duration>,
    /// See [`Builder::retry_after`]. It is one time, for a fixed hint, or a `start` and an `end`.
    #[serde(deserialize_with = "retry_after")]
    pub retry_after: Option<RangeInclusive<Duration>>,
}

/// Makes a function that reads each of these fields. Not every format says which field an error is about,
/// so the function does.
macro_rules! readers {
    ($($field:ident: $convert:ident -> $value:ty,)*) => {$(
        fn $field<'de, D: Deserializer<'de>>(from: D) -> Result<Option<$value>, D::Error> {
            let explain = |why| de::Error::custom(format_args!("{}: {why}", stringify!($field)));
            let written = Option::<Written>::deserialize(from).map_err(|it| explain(it.to_string()))?;
            written.map(Written::$convert).transpose().map_err(explain)
        }
    )*};
}

readers! {
    readiness_delay: time -> Duration,
    grace_period: time -> Duration,
    spread: time -> Duration,
    max_lifetime: time_or_off -> Duration,
    flush_timeout: time -> Duration,
    deadline: time -> Duration,
    hook_timeout: time -> Duration,
    retry_after: range -> RangeInclusive<Duration>,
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
        self = config.deadline.into_iter().fold(self, Self::deadline);
        self = config.hook_timeout.into_iter().fold(self, Self::hook_timeout);
        config.retry_after.clone().into_iter().fold(self, Self::retry_after)
    }
}

//! A value as it is written in configuration, and the time that it means.

use std::fmt;
use std::ops::RangeInclusive;
use std::panic::catch_unwind;
use std::time::Duration;

use humantime::{DurationError, parse_duration};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

const RIGHT_FORM: &str = r#"a time with its unit, such as "30s", "250ms" or "1h 30m""#;

pub(super) enum Written {
    /// A number or a boolean is kept as text too, so that it gets the same error in every format.
    Text(String),
    Range(Box<RangeInclusive<Self>>),
}

impl Written {
    pub(super) fn time(self) -> Result<Duration, String> {
        let Self::Text(text) = self else { return Err(format!("expected {RIGHT_FORM}")) };
        if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
            return Err(format!(
                r#"in {text:?}, the unit "M" would mean months; write "m" for minutes"#
            ));
        }
        // humantime 2.4 panics if the parts add up to exactly one nanosecond more than `Duration::MAX`.
        let time = catch_unwind(|| parse_duration(&text));
        let time = time.unwrap_or(Err(DurationError::NumberOverflow));
        time.map_err(|error| format!("{text:?} is not {RIGHT_FORM}: {error}"))
    }

    /// Off is zero. YAML 1.1 reads a bare `off` as false.
    pub(super) fn time_or_off(self) -> Result<Duration, String> {
        match &self {
            Self::Text(text) if text.eq_ignore_ascii_case("off") || text == "false" => {
                Ok(Duration::ZERO)
            }
            _ => self.time(),
        }
    }

    pub(super) fn range(self) -> Result<RangeInclusive<Duration>, String> {
        let Self::Range(range) = self else { return self.time().map(|time| time..=time) };
        let (start, end) = range.into_inner();
        Ok(start.time()?..=end.time()?)
    }
}

impl<'de> Deserialize<'de> for Written {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(AnyForm)
    }
}

struct AnyForm;

impl<'de> Visitor<'de> for AnyForm {
    type Value = Written;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(RIGHT_FORM)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Written, E> {
        Ok(Written::Text(text.to_owned()))
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<Written, E> {
        Ok(Written::Text(value.to_string()))
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<Written, E> {
        Ok(Written::Text(number.to_string()))
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<Written, E> {
        Ok(Written::Text(number.to_string()))
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<Written, E> {
        Ok(Written::Text(number.to_string()))
    }

    fn visit_map<A: MapAccess<'de>>(self, ends: A) -> Result<Written, A::Error> {
        Box::deserialize(MapAccessDeserializer::new(ends)).map(Written::Range)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, ends: A) -> Result<Written, A::Error> {
        Box::deserialize(SeqAccessDeserializer::new(ends)).map(Written::Range)
    }
}

//! Instants, on the wire and as people and tools spell them.

use std::fmt;

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, SecondsFormat, Utc};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// `google.protobuf.Timestamp`, and RFC 3339 in JSON.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, prost::Message)]
pub struct Timestamp {
    #[prost(int64, tag = "1")]
    pub seconds: i64,
    #[prost(int32, tag = "2")]
    pub nanos: i32,
}

const MICROS_PER_SECOND: i64 = 1_000_000;
const YEAR_2000: i64 = 946_684_800;

impl Timestamp {
    pub fn now() -> Self {
        Utc::now().into()
    }

    pub fn from_micros(micros: i64) -> Self {
        let nanos = micros.rem_euclid(MICROS_PER_SECOND) as i32 * 1000;
        Self { seconds: micros.div_euclid(MICROS_PER_SECOND), nanos }
    }

    pub fn from_millis(millis: f64) -> Self {
        Self::from_micros((millis * 1000.0).round() as i64)
    }

    pub fn micros(self) -> i64 {
        self.seconds.saturating_mul(MICROS_PER_SECOND).saturating_add(i64::from(self.nanos / 1000))
    }

    /// False for the placeholders around 1970 and year 1 that runners write when they have no clock.
    pub fn is_real(self) -> bool {
        self.seconds >= YEAR_2000
    }

    pub fn plus_ms(self, duration_ms: f64) -> Self {
        Self::from_micros(self.micros().saturating_add((duration_ms * 1000.0).round() as i64))
    }

    pub fn ms_since(self, earlier: Self) -> f64 {
        self.micros().saturating_sub(earlier.micros()) as f64 / 1000.0
    }

    /// Reads RFC 3339 and its looser relatives. A time without a zone is UTC, whatever the host's zone.
    pub fn parse(text: &str) -> Option<Self> {
        if text.is_empty() {
            return None;
        } else if let Ok(time) = DateTime::parse_from_rfc3339(text) {
            return Some(time.to_utc().into());
        }
        let text = text.trim().replace('/', "-").replace(',', ".").replace("UTC", "Z").replace("GMT", "Z").replacen(
            ['T', 't'],
            " ",
            1,
        );
        let naive = text.trim_end_matches('Z').trim_end();
        for format in ["%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M"] {
            if let Ok(time) = DateTime::parse_from_str(&text, &format!("{format} %#z")) {
                return Some(time.to_utc().into());
            }
            if let Ok(time) = NaiveDateTime::parse_from_str(naive, format) {
                return Some(time.and_utc().into());
            }
        }
        NaiveDate::parse_from_str(naive, "%Y-%m-%d").ok().map(|day| day.and_time(NaiveTime::MIN).and_utc().into())
    }
}

impl From<DateTime<Utc>> for Timestamp {
    fn from(time: DateTime<Utc>) -> Self {
        Self { seconds: time.timestamp(), nanos: time.timestamp_subsec_nanos() as i32 }
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = DateTime::from_timestamp_micros(self.micros()).unwrap_or_default();
        out.write_str(&time.to_rfc3339_opts(SecondsFormat::AutoSi, true))
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, json: S) -> Result<S::Ok, S::Error> {
        json.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        struct Text;
        impl de::Visitor<'_> for Text {
            type Value = Timestamp;

            fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.write_str("an RFC 3339 time")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Timestamp, E> {
                Timestamp::parse(text).ok_or_else(|| E::custom("expected an RFC 3339 time"))
            }
        }
        json.deserialize_str(Text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_instant_agree() {
        let spellings = [
            "2025-03-04T00:30:00Z",
            "2025-03-04T09:30:00+09:00",
            "2025-03-04T09:30:00+0900",
            "2025-03-04 09:30:00 +0900",
            "2025-03-04T00:30:00",
            "2025-03-04 00:30:00,000",
            "2025-03-04T00:30:00 UTC",
            "2025/03/04 00:30",
            "2025-03-04T00:30Z",
        ];
        for text in spellings {
            assert_eq!(Timestamp::parse(text).map(|time| time.to_string()).as_deref(), Some(spellings[0]), "{text}");
        }
    }

    #[test]
    fn a_time_without_a_date_is_no_instant() {
        assert_eq!(Timestamp::parse("09:30:00"), None);
    }
}

//! The values in the JSON output that are more than a string or a number.

use std::fmt;
use std::time::SystemTime;

use serde::{Deserialize, Serialize, Serializer};

use crate::model::cause::Named;
use crate::model::time::{Nanos, timestamp};

/// The name of a step, a cause or the like. A newer termtrace may send one that this one lacks.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(from = "String", bound = "T: Named")]
pub enum Name<T> {
    Known(T),
    Newer(String),
}

impl<T: Named> Name<T> {
    pub fn as_str(&self) -> &str {
        match self {
            Self::Known(known) => known.as_str(),
            Self::Newer(name) => name,
        }
    }
}

impl<T> Default for Name<T> {
    fn default() -> Self {
        Self::Newer(String::new())
    }
}

impl<T: Named> From<String> for Name<T> {
    fn from(name: String) -> Self {
        match T::VARIANTS.iter().find(|known| known.as_str() == name) {
            Some(known) => Self::Known(*known),
            None => Self::Newer(name),
        }
    }
}

impl<T: PartialEq> PartialEq<T> for Name<T> {
    fn eq(&self, other: &T) -> bool {
        matches!(self, Self::Known(known) if known == other)
    }
}

impl<T: Named> fmt::Display for Name<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl<T: Named> Serialize for Name<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

/// A time in RFC 3339, in UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Timestamp(pub SystemTime);

impl Default for Timestamp {
    fn default() -> Self {
        Self(SystemTime::UNIX_EPOCH)
    }
}

impl TryFrom<String> for Timestamp {
    type Error = humantime::TimestampError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        humantime::parse_rfc3339(&text).map(Self)
    }
}

impl From<Timestamp> for String {
    fn from(time: Timestamp) -> Self {
        timestamp(time.0)
    }
}

/// A duration, which is written in milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "f64", into = "f64")]
pub struct Milliseconds {
    pub nanos: Nanos,
}

impl From<f64> for Milliseconds {
    fn from(milliseconds: f64) -> Self {
        let microseconds = (milliseconds * 1000.0).round() as u64;
        Self { nanos: microseconds.saturating_mul(1000) }
    }
}

impl From<Milliseconds> for f64 {
    /// To the microsecond, as many steps take less than a millisecond.
    fn from(duration: Milliseconds) -> Self {
        (duration.nanos / 1000) as f64 / 1000.0
    }
}

#[cfg(test)]
mod schemas {
    use std::borrow::Cow;

    use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

    use super::*;

    impl<T: Named> JsonSchema for Name<T> {
        fn schema_name() -> Cow<'static, str> {
            std::any::type_name::<T>().rsplit("::").next().unwrap().into()
        }

        fn json_schema(_: &mut SchemaGenerator) -> Schema {
            let names: Vec<&str> = T::VARIANTS.iter().map(|known| known.as_str()).collect();
            json_schema!({
                "description": "The examples are all of today's names. Later releases add more.",
                "type": "string",
                "examples": names,
            })
        }
    }

    impl JsonSchema for Timestamp {
        fn schema_name() -> Cow<'static, str> {
            "Timestamp".into()
        }

        fn json_schema(_: &mut SchemaGenerator) -> Schema {
            json_schema!({"type": "string", "format": "date-time"})
        }
    }

    impl JsonSchema for Milliseconds {
        fn schema_name() -> Cow<'static, str> {
            "Milliseconds".into()
        }

        fn json_schema(_: &mut SchemaGenerator) -> Schema {
            json_schema!({"type": "number", "minimum": 0})
        }
    }
}

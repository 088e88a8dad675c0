//! Values to and from JSON.

pub(crate) mod json;
mod terraform;

use serde::{Serialize, Serializer, ser};
use serde_json::Value as Json;
use serde_json::value::RawValue;

use crate::{Kind, Number, Value};

/// Serialises as plain JSON, secrets included. Unknowns become null.
pub struct Plain<'a>(pub &'a Value);

impl Serialize for Plain<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.0.kind() {
            Kind::Null(_) | Kind::Unknown(_) => out.serialize_unit(),
            Kind::Bool(b) => out.serialize_bool(*b),
            Kind::String(s) => out.serialize_str(s),
            Kind::Number(n) => match n.as_i64() {
                Some(small) => out.serialize_i64(small),
                None => RawValue::from_string(n.to_string()).map_err(ser::Error::custom)?.serialize(out),
            },
            Kind::Tuple(_) | Kind::List(_) | Kind::Set(_) => out.collect_seq(self.0.items().iter().map(Plain)),
            Kind::Object(_) | Kind::Map(_) => out.collect_map(self.0.entries().iter().map(|(k, v)| (k, Plain(v)))),
        }
    }
}

impl Value {
    /// Compact JSON with every digit of every number. Secrets included. Unknowns become null.
    pub fn to_json_string(&self) -> String {
        serde_json::to_string(&Plain(self)).expect("keys are strings, and numbers print as JSON")
    }

    /// Like [`Value::from_json`], keeping every digit of every number.
    pub fn from_json_str(text: &str) -> Result<Value, json::JsonError> {
        Ok(json::Json::parse(text)?.to_value())
    }

    /// Secrets included. Unknowns become null. A number that fits neither 64 bits nor an `f64` is
    /// rounded; [`Value::to_json_string`] keeps it.
    pub fn to_json(&self) -> Json {
        match self.kind() {
            Kind::Null(_) | Kind::Unknown(_) => Json::Null,
            Kind::Bool(b) => (*b).into(),
            Kind::Number(n) => match n.as_i64() {
                Some(small) => small.into(),
                None => n.to_string().parse::<u64>().map_or_else(|_| n.to_f64().into(), Json::from),
            },
            Kind::String(s) => (**s).into(),
            Kind::Tuple(_) | Kind::List(_) | Kind::Set(_) => self.items().iter().map(Value::to_json).collect(),
            Kind::Object(_) | Kind::Map(_) => self.entries().iter().map(|(k, v)| (&**k, v.to_json())).collect(),
        }
    }

    /// Arrays become tuples and objects become objects.
    pub fn from_json(json: &Json) -> Value {
        match json {
            Json::Null => Value::null(),
            Json::Bool(b) => (*b).into(),
            Json::Number(n) => n.as_i64().map(Number::from).or_else(|| Number::parse(&n.to_string())).into(),
            Json::String(s) => s.as_str().into(),
            Json::Array(items) => Value::tuple(items.iter().map(Value::from_json)),
            Json::Object(pairs) => Value::object(pairs.iter().map(|(k, v)| (k.as_str(), Value::from_json(v)))),
        }
    }
}

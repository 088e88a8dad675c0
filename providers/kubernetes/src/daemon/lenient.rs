//! Reading the JSON of a daemon that leaves out what is empty, zero or false, or makes it null.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};

/// Declares structs whose fields may all be absent, and are otherwise read by the function that is named.
macro_rules! replies {
    ($read:literal; $($(#[$doc:meta])* struct $name:ident { $($(#[$own:meta])* $field:ident: $ty:ty),* $(,)? })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name { $($(#[$own])* #[serde(deserialize_with = $read)] pub $field: $ty),* }
    )*};
}
pub(crate) use replies;

pub fn unless_null<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(field: D) -> Result<T, D::Error> {
    Option::deserialize(field).map(Option::unwrap_or_default)
}

/// A custom resource may use a familiar name for something else.
pub fn if_it_fits<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(field: D) -> Result<T, D::Error> {
    Ok(T::deserialize(serde_json::Value::deserialize(field)?).unwrap_or_default())
}

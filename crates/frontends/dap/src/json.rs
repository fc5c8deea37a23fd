//! Reads a JSON object into a struct, with errors that name the key at fault.
//!
//! Editors differ in what they send. So an absent key and a `null` both read as `None`, unknown keys are ignored, and
//! anything that is not an object reads as an empty one.

use serde::de::value::StrDeserializer;
use serde::de::{DeserializeOwned, DeserializeSeed, Error as _, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Error, Value};

/// Reads `object` as the struct `T`, whose optional fields must be `Option`s.
pub fn read_object<T: DeserializeOwned>(object: &Value) -> anyhow::Result<T> {
    Ok(T::deserialize(ObjectReader { object, keys: &[] })?)
}

/// For `#[serde(deserialize_with)]`: a value that does not fit the field is ignored, and does not fail the request.
pub fn ignore_if_wrong<'de, D: Deserializer<'de>, T: DeserializeOwned>(input: D) -> Result<Option<T>, D::Error> {
    Ok(T::deserialize(&Value::deserialize(input)?).ok())
}

struct ObjectReader<'a> {
    object: &'a Value,
    /// The struct's fields that are still to be read.
    keys: &'static [&'static str],
}

impl<'de> Deserializer<'de> for ObjectReader<'de> {
    type Error = Error;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_map(ObjectReader { keys, ..self })
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.object.deserialize_any(visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct newtype_struct
        seq tuple tuple_struct map enum identifier ignored_any
    }
}

impl<'de> MapAccess<'de> for ObjectReader<'de> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Error> {
        self.keys.first().map(|key| seed.deserialize(StrDeserializer::new(key))).transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        let key = *self.keys.split_off_first().expect("serde reads a key before its value");
        seed.deserialize(&self.object[key])
            .map_err(|error| Error::custom(format_args!("\"{key}\" is missing or wrong: {error}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[derive(Debug, PartialEq, Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Example {
        thread_id: u32,
        levels: Option<u32>,
        #[serde(deserialize_with = "ignore_if_wrong")]
        hint: Option<bool>,
    }

    #[test]
    fn absent_null_and_unknown_keys_are_accepted() {
        let expected = Example { thread_id: 1, levels: None, hint: None };
        for object in [json!({ "threadId": 1 }), json!({ "threadId": 1, "levels": null, "hint": "yes", "other": [] })] {
            assert_eq!(read_object::<Example>(&object).unwrap(), expected);
        }
    }

    #[test]
    fn an_error_names_its_key() {
        let cases =
            [(json!(null), "threadId"), (json!([1]), "threadId"), (json!({ "threadId": 1, "levels": -1 }), "levels")];
        for (object, key) in cases {
            let error = read_object::<Example>(&object).unwrap_err().to_string();
            assert!(error.starts_with(&format!("\"{key}\" is missing or wrong: ")), "{error}");
        }
    }
}

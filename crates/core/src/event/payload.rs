//! Reading a stored payload, which is always an object.

use serde::de::{DeserializeOwned, Deserializer, Visitor};
use serde_json::{Error, Result, de::SliceRead};

/// `serde_json` would also take an array for a struct, and compile a second reader for each to do so.
pub(super) struct Payload<'a>(serde_json::Deserializer<SliceRead<'a>>);

impl<'a> Payload<'a> {
    pub(super) fn new(json: &'a [u8]) -> Self {
        Self(serde_json::Deserializer::from_slice(json))
    }

    pub(super) fn read<T: DeserializeOwned>(&mut self) -> Result<T> {
        T::deserialize(self)
    }

    /// Fails if anything follows the object.
    pub(super) fn end(mut self) -> Result<()> {
        self.0.end()
    }
}

impl<'de> Deserializer<'de> for &mut Payload<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        (&mut self.0).deserialize_map(visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct newtype_struct
        seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

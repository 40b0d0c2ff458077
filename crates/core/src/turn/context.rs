//! The host's own value on a turn.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{Error, Result, json};

/// A small value of the host's, such as a tenant and a locale, that is stored with a turn. Tools and hooks read it in
/// whichever process runs the turn. The model is never shown it. The default is no context.
///
/// A stored context outlives a deploy, so give each field that you add later a default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline)]
pub struct TurnContext(Option<Arc<Value>>);

impl TurnContext {
    /// The most bytes of its JSON.
    pub const MAX_BYTES: usize = 4096;

    /// The context that holds `value`. A value whose JSON is `null` gives no context.
    ///
    /// # Errors
    ///
    /// `input.too_large` past [`MAX_BYTES`](Self::MAX_BYTES), and `input.invalid_context` if it is not JSON or nests
    /// too deep.
    pub fn new(value: impl Serialize) -> Result<Self> {
        let invalid = |fault: String| Error::new("input.invalid_context", format!("the context {fault}"));
        let value = serde_json::to_value(value).map_err(|cause| invalid(format!("is not JSON: {cause}")))?;
        if value.is_null() {
            return Ok(Self::default());
        }
        if json::is_too_deep(&value) {
            return Err(invalid(format!("nests more than {} levels deep; flatten it", json::MAX_DEPTH)));
        }
        let size = value.to_string().len();
        if size > Self::MAX_BYTES {
            let limit = Self::MAX_BYTES;
            let message = format!(
                "the context has {size} bytes and the limit is {limit}; store ids in the context instead of whole \
                 records"
            );
            return Err(Error::new("input.too_large", message));
        }
        Ok(Self(Some(Arc::new(value))))
    }

    /// Whether there is no context.
    pub fn is_none(&self) -> bool {
        self.0.is_none()
    }

    /// The value as a `T`. Ask for an `Option<T>` if a turn may have no context.
    ///
    /// # Errors
    ///
    /// `input.invalid_context` if there is none, or if it does not fit.
    pub fn get<T: DeserializeOwned>(&self) -> Result<T> {
        json::read(self.0.as_deref().unwrap_or(&Value::Null)).map_err(|fault| {
            let message = match self.0 {
                Some(_) => format!("the turn's context does not fit the requested type: {fault}"),
                None => "the turn has no context; set one on the turn, or read the context as an `Option`".to_owned(),
            };
            Error::new("input.invalid_context", message)
        })
    }
}

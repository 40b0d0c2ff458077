//! The errors that several parts of the crate give.

use std::{fmt::Display, path::Path};

use keelwork_core::Error;

/// A file of a model is missing, or is not what its name says.
pub(crate) fn damaged(path: &Path, cause: impl Display) -> Error {
    Error::new("local.damaged", format!("cannot use {}: {cause}; get an undamaged copy of the model", path.display()))
}

/// A model is whole, but of a kind that cannot be run.
pub(crate) fn unsupported(cause: impl Display) -> Error {
    let remedy = "choose a Llama-family instruct model in safetensors, such as HuggingFaceTB/SmolLM2-1.7B-Instruct";
    Error::new("local.unsupported", format!("the model cannot be run: {cause}; {remedy}"))
}

//! Spans and messages name a state by the word that the journal stores for it.

use std::fmt;

use serde::Serialize;

use super::{Limit, Origin, Purpose, TurnStatus};
use crate::message::{Refusal, ToolStatus};
use crate::tool::Effect;

macro_rules! display_as_stored {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }
    )*};
}

display_as_stored!(Effect, Limit, Origin, Purpose, Refusal, ToolStatus, TurnStatus);

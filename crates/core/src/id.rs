//! Identifiers and counters.

use std::sync::{Arc, LazyLock};
use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

const MAX_NAME_BYTES: usize = 256;

fn check_name(what: &str, text: &str) -> Result<()> {
    let fault = if text.is_empty() {
        "is empty".to_owned()
    } else if text.len() > MAX_NAME_BYTES {
        format!("has {} bytes", text.len())
    } else if text.contains(char::is_control) {
        format!("{text:?} contains a control character")
    } else {
        return Ok(());
    };
    Err(Error::new("input.invalid_id", format!("the {what} {fault}; use 1 to {MAX_NAME_BYTES} bytes of plain text")))
}

macro_rules! text_id {
    ($(#[$meta:meta])* $name:ident) => {
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        $(#[$meta])*
        #[schemars(inline)]
        pub struct $name(Arc<str>);

        impl $name {
            /// The identifier as text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl AsRef<str> for $name {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
    ($(#[$meta:meta])* $name:ident, checked as $what:literal) => {
        text_id! {
            $(#[$meta])*
            #[serde(try_from = "String")]
            $name
        }

        impl $name {
            /// Checks `text`.
            ///
            /// # Errors
            ///
            /// `input.invalid_id` unless it is 1 to 256 bytes with no control character.
            pub fn new(text: impl AsRef<str>) -> Result<Self> {
                check_name($what, text.as_ref()).map(|()| Self(text.as_ref().into()))
            }
        }

        impl TryFrom<String> for $name {
            type Error = Error;

            fn try_from(text: String) -> Result<Self> {
                Self::new(text)
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                Self::new(text)
            }
        }
    };
    ($(#[$meta:meta])* $name:ident, any text) => {
        text_id! { $(#[$meta])* $name }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.into())
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                Self(text.into())
            }
        }

        impl From<&$name> for $name {
            fn from(id: &$name) -> Self {
                id.clone()
            }
        }
    };
}

text_id! {
    /// Whom a session belongs to. Every read and write names one.
    Owner, checked as "owner"
}
text_id! {
    /// A session's name among its owner's sessions.
    SessionId, checked as "session id"
}
text_id! {
    /// A caller's name for a turn or an inbox entry, which makes a repeat harmless.
    Key, checked as "key"
}
text_id! {
    /// Names the workers that serve a wake time. A turn's queue is its agent's name.
    Queue, checked as "queue's name"
}
text_id! {
    /// A tool call's id. It is the provider's, unless that one was missing or already used in the session.
    CallId, any text
}
text_id! {
    /// An approval's id.
    ApprovalId, any text
}

impl Owner {
    /// The owner under which plugins keep what belongs to no one owner, such as a wallet's book. It is never listed,
    /// and those records are neither exported nor erased.
    pub const RESERVED: &str = "keelwork";
}

text_id! {
    /// A wait's id.
    WaitId, any text
}

impl SessionId {
    /// Ids that start with this are for plugins' own records, which they keep directly in the store. They cannot be
    /// reached through [`Sessions`](crate::sessions::Sessions).
    pub const RESERVED_PREFIX: &str = "keelwork:";

    /// A new id of 16 hex digits.
    pub fn random() -> Self {
        Self(Unique::random().short().into())
    }
}

/// `default`, the queue of an agent that has no name of its own.
impl Default for Queue {
    fn default() -> Self {
        static DEFAULT: LazyLock<Queue> = LazyLock::new(|| Queue("default".into()));
        DEFAULT.clone()
    }
}

impl Key {
    /// A key that nothing has used.
    pub fn random() -> Self {
        Self(Unique::random().to_string().into())
    }
}

impl ApprovalId {
    /// An id that cannot be guessed.
    pub fn random() -> Self {
        format!("ap_{}", Unique::random().short()).into()
    }
}

impl WaitId {
    /// An id that cannot be guessed.
    pub fn random() -> Self {
        format!("wt_{}", Unique::random().short()).into()
    }
}

/// A session's full name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct SessionKey {
    /// Whom it belongs to.
    pub owner: Owner,
    /// Its name among that owner's sessions.
    pub id: SessionId,
}

impl SessionKey {
    /// Checks both names, as [`Owner::new`] does.
    pub fn new(owner: impl AsRef<str>, id: impl AsRef<str>) -> Result<Self> {
        Ok(Self { owner: Owner::new(owner)?, id: SessionId::new(id)? })
    }

    /// The session `id` of the same owner.
    #[must_use]
    pub fn sibling(&self, id: SessionId) -> Self {
        Self { owner: self.owner.clone(), id }
    }
}

impl From<(Owner, SessionId)> for SessionKey {
    fn from((owner, id): (Owner, SessionId)) -> Self {
        Self { owner, id }
    }
}

/// 128 random bits, written as 32 hex digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(inline)]
pub struct Unique(u128);

impl Unique {
    /// Draws a value from the operating system.
    ///
    /// # Panics
    ///
    /// If the operating system has no source of randomness.
    pub fn random() -> Self {
        let mut bytes = [0; 16];
        getrandom::fill(&mut bytes).expect("the operating system gives random bytes");
        Self::from_bytes(bytes)
    }

    /// The value that [`Unique::to_bytes`] gave these bytes for.
    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(u128::from_be_bytes(bytes))
    }

    /// The form for a binary column.
    pub fn to_bytes(self) -> [u8; 16] {
        self.0.to_be_bytes()
    }

    fn short(self) -> String {
        format!("{:016x}", self.0 as u64)
    }
}

impl fmt::Display for Unique {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

impl fmt::Debug for Unique {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl From<Unique> for String {
    fn from(value: Unique) -> Self {
        value.to_string()
    }
}

impl FromStr for Unique {
    type Err = Error;

    fn from_str(hex: &str) -> Result<Self> {
        let is_whole = hex.len() == 32 && hex.bytes().all(|digit| digit.is_ascii_hexdigit());
        let value = u128::from_str_radix(hex, 16).ok().filter(|_| is_whole);
        value.map(Self).ok_or_else(|| Error::new("input.invalid_id", "the id is not 32 hex digits"))
    }
}

impl TryFrom<String> for Unique {
    type Error = Error;

    fn try_from(hex: String) -> Result<Self> {
        hex.parse()
    }
}

/// Tells a session from an earlier one of the same name that was removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Incarnation(pub Unique);

impl Incarnation {
    /// The incarnation of a new session.
    pub fn random() -> Self {
        Self(Unique::random())
    }
}

macro_rules! counter {
    ($(#[$meta:meta])* $name:ident) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        #[schemars(inline)]
        pub struct $name(pub u64);

        impl $name {
            /// The value after this one.
            #[must_use]
            pub fn next(self) -> Self {
                Self(self.0.saturating_add(1))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

counter! {
    /// An event's place in its session: gapless, from 1. `Seq(0)` is the place before the first event.
    Seq
}
counter! {
    /// How many commits a session has had. A new session is at `Revision(0)`.
    Revision
}
counter! {
    /// A turn's place in its session, from 1.
    TurnNumber
}

impl TurnNumber {
    /// A session's first turn.
    pub const FIRST: Self = Self(1);
}

//! Who is asking, and what they may do.

use std::{collections::BTreeSet, fmt, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A principal's standing. A greater role may do all that a lesser one may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Role {
    /// May use only the tools that are opened to guests.
    Guest,
    /// The least role of a tool that names none.
    User,
    /// Above a user.
    Admin,
    /// Above all others.
    Owner,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The person or program on whose behalf a turn runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Principal {
    /// The host's name for them.
    pub id: Arc<str>,
    /// Their role, unless a [`Roles`](crate::hook::Roles) hook looks it up.
    pub role: Role,
}

impl Principal {
    /// A principal with the given role.
    pub fn new(id: impl AsRef<str>, role: Role) -> Self {
        Self { id: id.as_ref().into(), role }
    }

    /// A principal with the role [`Role::Owner`].
    pub fn owner(id: impl AsRef<str>) -> Self {
        Self::new(id, Role::Owner)
    }
}

/// A permission that a tool needs and only the host gives, such as `fs.write`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct Grant(Arc<str>);

/// A set of grants.
pub type Grants = BTreeSet<Grant>;

impl Grant {
    /// The grant's name.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<&str> for Grant {
    fn from(name: &str) -> Self {
        Self(name.into())
    }
}

impl From<String> for Grant {
    fn from(name: String) -> Self {
        Self(name.into())
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

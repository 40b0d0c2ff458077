//! Where environment variables come from.

use std::{collections::HashMap, fmt, path::PathBuf, sync::Arc};

/// The variables that keys, proxies and local servers are found in. The default is the process's own.
#[derive(Clone, Default)]
pub(crate) struct Environment(Option<Arc<HashMap<String, String>>>);

impl Environment {
    /// The value of `name`. A blank one counts as unset, and the line end that a pasted key drags along is dropped.
    pub(crate) fn get(&self, name: &str) -> Option<String> {
        let value = match &self.0 {
            Some(variables) => variables.get(name).cloned(),
            None => std::env::var(name).ok(),
        };
        value.map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    /// Every variable that is set.
    pub(crate) fn all(&self) -> HashMap<String, String> {
        let names: Vec<_> = match &self.0 {
            Some(variables) => variables.keys().cloned().collect(),
            None => std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()).collect(),
        };
        names.into_iter().filter_map(|name| self.get(&name).map(|value| (name, value))).collect()
    }

    /// The user's home folder.
    pub(crate) fn home(&self) -> Option<PathBuf> {
        if self.0.is_some() { self.get("HOME").map(Into::into) } else { std::env::home_dir() }
    }
}

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for Environment {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(variables: I) -> Self {
        Self(Some(Arc::new(variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect())))
    }
}

impl fmt::Debug for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0.is_some() { "Environment(given)" } else { "Environment(process)" })
    }
}

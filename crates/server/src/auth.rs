//! From a request to the person who sent it.

use std::fmt;

use axum::http::{header::AUTHORIZATION, request::Parts};
use keelwork_core::{Digest, Error, Owner, Principal, Result, async_trait, turn::TurnContext};
use serde::Serialize;

/// Who sent a request.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Caller {
    /// Whose sessions they reach. All others look as if they did not exist.
    pub owner: Owner,
    /// On whose behalf their turns run.
    pub principal: Principal,
    /// The context of their turns, messages, tasks and schedules. No request can set it.
    pub context: TurnContext,
}

impl Caller {
    /// `principal`, at work in the sessions of `owner`.
    pub fn new(owner: Owner, principal: Principal) -> Self {
        Self { owner, principal, context: TurnContext::default() }
    }

    /// Gives all their work this context, such as their tenant and locale.
    ///
    /// # Errors
    ///
    /// As [`TurnContext::new`].
    pub fn with_context(self, context: impl Serialize) -> Result<Self> {
        Ok(Self { context: TurnContext::new(context)?, ..self })
    }

    /// Someone at work in their own sessions.
    ///
    /// # Errors
    ///
    /// As [`Owner::new`].
    pub fn owner(owner: impl AsRef<str>) -> Result<Self> {
        Ok(Self::new(Owner::new(&owner)?, Principal::owner(owner)))
    }
}

/// The host's way to tell who is calling. A plain function of the request's head is one.
#[async_trait]
pub trait Authenticate: Send + Sync + 'static {
    /// The caller, or `None` for a 401. The extensions hold whatever the host's own middleware put there.
    async fn authenticate(&self, request: &Parts) -> Result<Option<Caller>>;

    /// Whether all its callers have the same owner. That owner may then use all of the server's
    /// [limits](crate::Limits), since there is nobody to leave room for.
    fn has_one_owner(&self) -> bool {
        false
    }
}

#[async_trait]
impl<F: Fn(&Parts) -> Option<Caller> + Send + Sync + 'static> Authenticate for F {
    async fn authenticate(&self, request: &Parts) -> Result<Option<Caller>> {
        Ok(self(request))
    }
}

/// One bearer token, which stands for one owner.
#[derive(Clone)]
pub struct Token {
    // Digests are compared, so the time that a comparison takes tells nothing of the token.
    digest: Digest,
    caller: Caller,
}

impl Token {
    /// Lets in whoever sends `Authorization: Bearer TOKEN`, as `owner`.
    ///
    /// # Errors
    ///
    /// `config.invalid_token` if the token is empty or could not be sent in a header, or as [`Owner::new`].
    pub fn new(token: &str, owner: impl AsRef<str>) -> Result<Self> {
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            let message = "the token is empty or holds a space or a character outside ASCII; choose another";
            return Err(Error::new("config.invalid_token", message));
        }
        Ok(Self { digest: Digest::of(token.as_bytes()), caller: Caller::owner(owner)? })
    }

    fn admits(&self, request: &Parts) -> Option<bool> {
        let (scheme, token) = request.headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        Some(scheme.eq_ignore_ascii_case("bearer") && Digest::of(token.trim().as_bytes()) == self.digest)
    }
}

#[async_trait]
impl Authenticate for Token {
    async fn authenticate(&self, request: &Parts) -> Result<Option<Caller>> {
        Ok((self.admits(request) == Some(true)).then(|| self.caller.clone()))
    }

    fn has_one_owner(&self) -> bool {
        true
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Token").field("caller", &self.caller).finish_non_exhaustive()
    }
}

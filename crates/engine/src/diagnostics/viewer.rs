//! What a report may show to the user who asked for it.

use std::sync::Arc;

use super::Caller;
use super::observer::KeyName;
use crate::acl::User;
use crate::command::TABLE;
use crate::context::Context;

/// The default sees everything.
#[derive(Clone, Default)]
pub(crate) struct Viewer {
    /// Present if some keys are hidden from it.
    restricted: Option<Arc<User>>,
    hides_clients: bool,
}

impl Viewer {
    pub fn of(cx: &Context<'_>) -> Viewer {
        let Some(user) = cx.session.identity.restricted_user() else { return Viewer::default() };
        let restricted = Some(user.clone()).filter(|user| !user.knows_of_prefix(b""));
        Viewer { restricted, hides_clients: !user.may_call(TABLE.find(b"client|list").expect("it is declared")) }
    }

    #[inline]
    pub fn sees_key(&self, name: &[u8]) -> bool {
        self.restricted.as_ref().is_none_or(|user| user.knows_of_key(name))
    }

    pub fn sees_name(&self, name: &KeyName) -> bool {
        if name.is_whole() { self.sees_key(&name.bytes) } else { self.sees_pattern(&name.bytes) }
    }

    /// Whether it sees every key that begins as this pattern does, up to its first wildcard.
    pub fn sees_pattern(&self, pattern: &[u8]) -> bool {
        let start = pattern.split(|byte| b"*?[\\".contains(byte)).next().unwrap_or_default();
        self.restricted.as_ref().is_none_or(|user| user.knows_of_prefix(start))
    }

    /// `None` if it may not list clients.
    pub fn client<'a>(&self, caller: &'a Caller) -> Option<&'a Caller> {
        Some(caller).filter(|_| !self.hides_clients)
    }
}

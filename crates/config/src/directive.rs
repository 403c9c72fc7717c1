//! One row of the table, and how it reads and changes the settings.

use std::iter;

use crate::field::Field;
use crate::syntax::{self, Syntax};
use crate::{Declaration, Refusal, Settings, ValueError};

#[derive(Clone, Copy)]
pub(crate) struct Directive {
    pub name: &'static str,
    /// Older names, and Valkey's.
    pub aliases: &'static [&'static str],
    pub syntax: Syntax,
    /// In canonical form. `None` for a live setting whose default depends on the host.
    pub default: Option<&'static str>,
    pub mutability: Mutability,
    /// `CONFIG SET` needs `enable-protected-configs`.
    pub protected: bool,
    /// `CONFIG GET` reports it by name, but never for a pattern.
    pub hidden: bool,
    /// `CONFIG DIFF` does not show its value.
    pub secret: bool,
    pub class: Class,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mutability {
    Mutable,
    /// Redis can change it at run time and Plimsoll cannot. Tools that apply a whole configuration may restate it.
    Fixed,
    Immutable,
    /// An action rather than a setting: no later line undoes it, and `CONFIG` does not know it.
    Action,
}

#[derive(Clone, Copy)]
pub(crate) enum Class {
    Live {
        field: fn(&Settings) -> &dyn Field,
        field_mut: fn(&mut Settings) -> &mut dyn Field,
    },
    /// Each use adds to a list.
    Listed(fn(&mut Settings) -> &mut Vec<Declaration>),
    NoEffect,
    /// Accepted only with the canonical values for which `is_off` holds.
    Refused {
        is_off: fn(&[u8]) -> bool,
        refusal: Refusal,
    },
}

/// A mutable directive without effect. The methods of [`Directive`] make it anything else.
pub(crate) const fn directive(name: &'static str, syntax: Syntax, default: &'static str) -> Directive {
    Directive { default: Some(default), ..host_dependent(name, syntax) }
}

/// A directive whose default is found when the server starts.
pub(crate) const fn host_dependent(name: &'static str, syntax: Syntax) -> Directive {
    Directive {
        name,
        aliases: &[],
        syntax,
        default: None,
        mutability: Mutability::Mutable,
        protected: false,
        hidden: false,
        secret: false,
        class: Class::NoEffect,
    }
}

impl Directive {
    pub const fn alias(self, aliases: &'static [&'static str]) -> Self {
        Self { aliases, ..self }
    }

    pub const fn fixed(self) -> Self {
        Self { mutability: Mutability::Fixed, ..self }
    }

    pub const fn immutable(self) -> Self {
        Self { mutability: Mutability::Immutable, ..self }
    }

    pub const fn action(self) -> Self {
        Self { mutability: Mutability::Action, ..self }
    }

    pub const fn protected(self) -> Self {
        Self { protected: true, ..self }
    }

    pub const fn hidden(self) -> Self {
        Self { hidden: true, ..self }
    }

    pub const fn secret(self) -> Self {
        Self { secret: true, ..self }
    }

    pub const fn only_if(self, is_off: fn(&[u8]) -> bool, missing: &'static str, fix: &'static str) -> Self {
        Self { class: Class::Refused { is_off, refusal: Refusal { missing, fix } }, ..self }
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        iter::once(self.name).chain(self.aliases.iter().copied())
    }

    /// The present value, in canonical form.
    pub fn show(&self, settings: &Settings) -> Vec<u8> {
        let Class::Live { field, .. } = self.class else {
            return settings.inert.get(self.name).cloned().unwrap_or_else(|| self.default.unwrap_or_default().into());
        };
        match self.syntax {
            // A mode is the one number whose field does not tell how to write it.
            Syntax::Permissions => {
                format!("{:o}", resp::parse_i64(&field(settings).show()).unwrap_or_default()).into_bytes()
            }
            _ => field(settings).show(),
        }
    }

    /// Checks a value and stores it, whether or not it would be refused.
    pub fn assign(&self, settings: &mut Settings, text: &[u8]) -> Result<(), ValueError> {
        let text = self.syntax.normalize(self.name, text)?;
        let Class::Live { field_mut, .. } = self.class else {
            settings.inert.insert(self.name, text);
            return Ok(());
        };
        match self.syntax {
            Syntax::Permissions => field_mut(settings).assign(&syntax::permissions(&text)?.show()),
            _ => field_mut(settings).assign(&text),
        }
    }

    /// Why the server cannot run with the present value, if it cannot.
    pub fn refusal(&self, settings: &Settings) -> Option<Refusal> {
        match self.class {
            Class::Refused { is_off, refusal } if !is_off(&self.show(settings)) => Some(refusal),
            _ => None,
        }
    }
}

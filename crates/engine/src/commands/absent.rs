//! Commands of features that Plimsoll lacks.

use crate::command::Command;

pub(super) const COMMANDS: &[Command] = &[];

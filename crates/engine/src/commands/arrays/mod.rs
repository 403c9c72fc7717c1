//! Arrays.

mod doubles;

pub(super) use self::doubles::double_text;
use crate::command::Command;

pub(super) const COMMANDS: &[Command] = &[];

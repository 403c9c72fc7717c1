//! `CLIENT TRACKING` and its kin.

use resp::Args;

use crate::context::Context;
use crate::error::{Error, Outcome};

pub(super) fn tracking(_: &mut Context<'_>, _: Args<'_>) -> Outcome {
    Err(Error::Syntax)
}

pub(super) fn caching(_: &mut Context<'_>, _: Args<'_>) -> Outcome {
    Err(Error::Syntax)
}

pub(super) fn info(_: &mut Context<'_>, _: Args<'_>) -> Outcome {
    Err(Error::Syntax)
}

//! What jobs need to write a large string in slices.

use pages::MAX_UNSHARED;

use crate::context::{Context, Step};
use crate::error::{Error, Outcome};
use crate::keyspace::{Claim, Room};

/// The bytes that are written in one step. Most of that time goes on faulting pages in.
pub(crate) const SLICE_BYTES: usize = 128 * 1024;

/// Works towards room for `bytes` more data, and is done once there is. No shard may be locked but by a transaction.
pub(crate) fn make_room(cx: &mut Context<'_>, bytes: usize, claim: &mut Option<Claim>) -> Outcome<Step> {
    if bytes == 0 {
        return Ok(Step::Done);
    }
    if bytes > cx.keys.limits.data as usize {
        return Err(Error::OutOfMemory);
    }
    if cx.keys.in_transaction {
        cx.keys.admit_overdraft()?;
        return cx.keys.reserve_arguments(bytes).map(|()| Step::Done);
    }
    if bytes > MAX_UNSHARED && claim.is_none() {
        *claim = Some(Claim::new(cx.engine, bytes));
    }
    match cx.keys.admit(bytes, claim.as_ref()) {
        Room::Coming => Ok(Step::More),
        Room::Blocked => Ok(Step::Blocked),
        Room::Refused => Err(Error::OutOfMemory),
        Room::Made => {
            *claim = None;
            cx.keys.end_grant();
            Ok(Step::Done)
        }
    }
}

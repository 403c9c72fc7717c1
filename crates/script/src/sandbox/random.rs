//! `math.random`, which in Redis is POSIX's `lrand48`, so that a seed gives the same numbers everywhere.

use crate::fault::{Fault, Outcome};
use crate::lua::{Lua, Table};

const MULTIPLIER: u64 = 0x5_DEEC_E66D;
const INCREMENT: u64 = 0xB;
const FIRST_SEED: u32 = 0x1234_ABCD;

pub(super) fn define(lua: &mut Lua<'_>, math: Table) {
    seed(lua, FIRST_SEED);
    lua.define(math, "random", random);
    lua.define(math, "randomseed", randomseed);
}

fn seed(lua: &Lua<'_>, seed: u32) {
    lua.context.run.random.set(u64::from(seed) << 16 | 0x330E);
}

fn randomseed(lua: &mut Lua<'_>) -> Outcome<i32> {
    seed(lua, lua.integer_argument(1)? as u32);
    Ok(0)
}

fn random(lua: &mut Lua<'_>) -> Outcome<i32> {
    let state = &lua.context.run.random;
    state.set(state.get().wrapping_mul(MULTIPLIER).wrapping_add(INCREMENT) % (1 << 48));
    let fraction = f64::from((state.get() >> 17) as i32 % i32::MAX) / f64::from(i32::MAX);
    let bound = |number| lua.integer_argument(number).map(|bound| f64::from(bound as i32));
    let (low, high) = match lua.arguments() {
        0 => {
            lua.push_number(fraction);
            return Ok(1);
        }
        1 => (1.0, bound(1)?),
        2 => (bound(1)?, bound(2)?),
        _ => return Err(Fault::message("wrong number of arguments")),
    };
    if low > high {
        return Err(Fault::argument(lua.arguments(), "interval is empty"));
    }
    lua.push_number((fraction * (high - low + 1.0)).floor() + low);
    Ok(1)
}

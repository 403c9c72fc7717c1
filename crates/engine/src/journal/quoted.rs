//! The commands that are journaled in their own words rather than by their effects.
//!
//! What each does depends on nothing but its words and its keys: no clock, chance or order of hashes. Quoting one is
//! quicker and shorter, moves no large value, and gives a replica's subscribers the events that the primary's get.

const QUOTED: &str = "
    append bitfield bitop decr decrby incr incrby mset msetnx setbit setrange pfadd pfmerge
    copy del move rename renamenx sort unlink flushall flushdb
    hdel hincrby hmset hset hsetnx
    linsert lmove lpop lpush lpushx lrem lset ltrim rpop rpoplpush rpush rpushx
    sadd sdiffstore sinterstore smove srem sunionstore
    zadd zdiffstore zincrby zinterstore zpopmax zpopmin zrangestore zrem zremrangebylex zremrangebyrank
    zremrangebyscore zunionstore geoadd georadius georadiusbymember geosearchstore
    xack xdel ardel ardelrange arinsert armset arring arset
    function|delete function|flush function|load function|restore
";

pub(crate) fn is_quoted(name: &str) -> bool {
    QUOTED.split_ascii_whitespace().any(|quoted| quoted == name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::command::{Flags, TABLE};

    #[test]
    fn each_is_a_write_that_never_blocks() {
        for name in QUOTED.split_ascii_whitespace() {
            let command = TABLE.find(name.as_bytes()).expect(name);
            assert!(command.flags.contains(Flags::WRITE | Flags::QUOTED) && !command.is(Flags::BLOCKING), "{name}");
        }
    }
}

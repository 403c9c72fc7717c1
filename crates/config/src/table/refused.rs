//! The directives that can ask for safety or behaviour that Plimsoll lacks. Ignoring one would break a promise that
//! the operator relies on, so only the values that ask for nothing are accepted.

use super::PORT;
use crate::directive::{Directive, directive};
use crate::syntax::Syntax::{Integer, Switch, Text, Words};

#[rustfmt::skip]
pub(super) static DIRECTIVES: &[Directive] = &[
    directive("import-mode", Switch, "no")
        .only_if(no, "import mode", "set import-mode to no"),
    directive("cluster-enabled", Switch, "no").immutable()
        .only_if(no, "cluster mode", "set cluster-enabled to no"),
    directive("sentinel", Words, "").action()
        .only_if(never, "Sentinel mode", "remove the directive"),

    directive("unixsocketgroup", Text, "").immutable()
        .only_if(empty, "choice of the socket's group", "set unixsocketgroup to \"\""),
    directive("socket-mark-id", Integer(0, u32::MAX as i64), "0").immutable()
        .only_if(zero, "firewall marks on sockets", "set socket-mark-id to 0"),

    directive("rdma-port", PORT, "0")
        .only_if(zero, "RDMA", "set rdma-port to 0"),
    directive("loadmodule", Words, "").action()
        .only_if(never, "modules", "remove the directive"),
];

fn empty(value: &[u8]) -> bool {
    value.is_empty()
}

fn no(value: &[u8]) -> bool {
    value == b"no"
}

fn zero(value: &[u8]) -> bool {
    value == b"0"
}

fn never(_: &[u8]) -> bool {
    false
}

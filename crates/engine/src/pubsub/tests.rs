use crate::testing::Rig;

#[test]
fn a_message_reaches_its_channel_and_each_matching_pattern() {
    let mut rig = Rig::new("");
    rig.call_on(1, "SUBSCRIBE news\nPSUBSCRIBE n* *s x* news?\nSSUBSCRIBE news");
    assert_eq!(rig.call("PUBLISH news hi\nSPUBLISH news ho\nPUBLISH other hi"), ":3 :1 :0");
    let expected = "*3 $7 message $4 news $2 hi *4 $8 pmessage $2 *s $4 news $2 hi *4 $8 pmessage $2 n* $4 news $2 hi \
                    *3 $8 smessage $4 news $2 ho *2 $4 pong $0";
    assert_eq!(rig.call_on(1, "PING"), expected);
}

#[test]
fn only_a_resp2_subscriber_is_restricted() {
    let mut rig = Rig::new("");
    assert!(rig.call("SUBSCRIBE a\nGET k").contains("-ERR Can't execute 'get': only (P|S)SUBSCRIBE"));
    assert_eq!(rig.call("UNSUBSCRIBE\nGET k"), "*3 $11 unsubscribe $1 a :0 $-1");
    rig.call("HELLO 3");
    assert_eq!(rig.call("SUBSCRIBE a\nGET k"), ">3 $9 subscribe $1 a :1 _");
}

#[test]
fn a_clients_own_message_follows_its_reply() {
    let mut rig = Rig::new("");
    rig.call("HELLO 3\nSUBSCRIBE a");
    assert_eq!(rig.call("PUBLISH a x\nPING"), ":1 >3 $7 message $1 a $1 x +PONG");
    assert_eq!(rig.call("MULTI\nPUBLISH a x\nPING\nEXEC"), "+OK +QUEUED +QUEUED *2 :1 +PONG >3 $7 message $1 a $1 x");
}

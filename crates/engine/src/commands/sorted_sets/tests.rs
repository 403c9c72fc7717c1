use crate::testing::Rig;

#[test]
fn a_bad_score_changes_nothing() {
    let mut rig = Rig::new("");
    assert_eq!(rig.call("ZADD z 1 a nan b\nEXISTS z"), "-ERR value is not a valid float :0");
    assert_eq!(rig.call("ZADD z inf a\nZINCRBY z -inf a"), ":1 -ERR resulting score is not a number (NaN)");
    assert_eq!(rig.call("ZRANGE z 0 -1 WITHSCORES"), "*2 $1 a $3 inf");
}

use crate::testing::Rig;

/// Enough elements for a sort to take many turns.
const MANY: usize = 30_000;

/// A sorted set of the numbers below [`MANY`], out of order.
fn shuffled() -> Rig {
    let mut rig = Rig::new("");
    rig.fill("ZADD source", 0..MANY, |n| format!("{n} {}", n * 7919 % MANY));
    rig
}

fn array(items: impl IntoIterator<Item = impl ToString>) -> String {
    let items: Vec<_> = items.into_iter().map(|it| it.to_string()).map(|it| format!(" ${} {it}", it.len())).collect();
    format!("*{}{}", items.len(), items.concat())
}

#[test]
fn a_long_sort_is_of_the_instant_at_which_it_began() {
    let (mut rig, mut turns) = (shuffled(), 0);
    let reply = rig.call_while("SORT_RO source DESC LIMIT 5000 -1", |rig| {
        rig.call("ZPOPMAX source\nZADD source 0 word");
        turns += 1;
    });
    assert!(turns > 0 && reply == array((0..MANY - 5000).rev()));
}

#[test]
fn a_long_sort_orders_texts_by_their_bytes() {
    let mut texts: Vec<_> = (0..MANY).map(|n| n.to_string()).collect();
    texts.sort();
    assert!(shuffled().call("SORT source ALPHA") == array(texts));
}

#[test]
fn a_stored_sort_takes_in_what_was_written_meanwhile() {
    let (mut rig, mut change) = (shuffled(), Some("ZADD source 0 -5"));
    let reply =
        rig.call_while("SORT source STORE source", |rig| change.take().into_iter().for_each(|it| _ = rig.call(it)));
    assert_eq!(reply, format!(":{}", MANY + 1));
    assert!(rig.call("SORT_RO source BY nosort") == array([-5].into_iter().chain(0..MANY as i64)));
}

#[test]
fn a_long_sort_by_other_keys_lets_others_in_unless_it_stores() {
    let (mut rig, mut turns) = (shuffled(), 0);
    rig.fill("MSET", 0..MANY, |n| format!("weight:{n} -{n}"));
    let expected = array((0..MANY).rev().flat_map(|n| [n.to_string(), format!("-{n}")]));
    let sort = "SORT source BY weight:* GET # GET weight:*";
    assert!(rig.call_while(sort, |_| turns += 1) == expected && turns > 0);
    assert_eq!(rig.call_while(&format!("{sort} STORE result"), |_| panic!("it is atomic")), format!(":{}", 2 * MANY));
    assert!(rig.call("SORT_RO result BY nosort") == expected);
    assert!(rig.call(&format!("MULTI\n{sort}\nEXEC")).ends_with(&expected));
}

#[test]
fn an_element_that_is_no_number_fails_a_long_store() {
    let mut rig = shuffled();
    rig.call("ZADD source 0 1e999\nSET result old");
    assert_eq!(
        rig.call("SORT source STORE result\nGET result"),
        "-ERR One or more scores can't be converted into double $3 old"
    );
}

#[test]
fn a_value_that_is_spelt_like_store_is_no_destination() {
    assert_eq!(Rig::new("").call("COMMAND GETKEYS SORT s STORE a BY store STORE b GET store ALPHA"), "*2 $1 s $1 b");
}

#[test]
fn values_that_are_only_shared_take_none_of_a_sorts_memory() {
    let mut rig = Rig::with("", 8 << 20);
    rig.call("SETRANGE long 100000 x");
    rig.fill("RPUSH list", 0..200, |_| "long".into());
    assert_eq!(rig.call("SORT list BY * ALPHA LIMIT 0 1"), "*1 $4 long");
}

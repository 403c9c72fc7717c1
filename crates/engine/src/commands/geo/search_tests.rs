use super::reply_distance;
use crate::testing::Rig;

/// Places `p0`, `p1` and so on, each about eleven metres north of the last.
fn with_row_of_places(count: usize) -> Rig {
    let mut rig = Rig::new("");
    rig.call(&(0..count).map(|at| format!("GEOADD g 10 {} p{at}\n", at as f64 / 1e4)).collect::<String>());
    rig
}

fn listing(numbers: impl ExactSizeIterator<Item = usize>) -> String {
    let head = format!("*{}", numbers.len());
    numbers.map(|at| format!("p{at}")).fold(head, |all, name| all + &format!(" ${} {name}", name.len()))
}

#[test]
fn distances_have_four_decimal_places() {
    for (distance, text) in
        [(0.0, "0.0000"), (0.00126, "0.0013"), (9.99996, "10.0000"), (65_684_321.5, "65684321.5000")]
    {
        let mut reply = resp::Reply::default();
        reply_distance(&mut reply, distance);
        assert_eq!(reply.contiguous(), Some(format!("${}\r\n{text}\r\n", text.len()).as_bytes()));
    }
}

#[test]
fn a_long_search_is_in_order_and_keeps_the_best() {
    let mut rig = with_row_of_places(20_000);
    let mut search = |options: &str| rig.call(&format!("GEOSEARCH g FROMMEMBER p0 BYRADIUS 500 km {options}"));
    assert!(search("ASC") == listing(0..20_000));
    assert!(search("DESC") == listing((0..20_000).rev()));
    assert!(search("COUNT 700") == listing(0..700));
    assert!(search("COUNT 700 DESC") == listing((19_300..20_000).rev()));
    assert!(search("COUNT 700 ANY").starts_with("*700 "));
}

#[test]
fn a_long_search_in_a_transaction_is_streamed_from_before_the_commands_that_follow_it() {
    let replies = with_row_of_places(20_000).call("MULTI\nGEORADIUS g 10 0 inf km ASC\nDEL g\nEXEC");
    assert!(replies == format!("+OK +QUEUED +QUEUED *2 {} :1", listing(0..20_000)));
}

#[test]
fn a_long_search_can_replace_its_own_source() {
    let mut rig = with_row_of_places(5000);
    assert_eq!(rig.call("GEORADIUSBYMEMBER g p4999 100 km COUNT 3000 STOREDIST g"), ":3000");
    assert!(rig.call("ZRANGE g 0 -1") == listing((2000..5000).rev()));
}

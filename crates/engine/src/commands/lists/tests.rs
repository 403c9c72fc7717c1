use crate::testing::Rig;

/// Gives the key `l` the numbers below `len`, each modulo 1000.
fn with_long_list(len: usize) -> Rig {
    let mut rig = Rig::new("");
    let thousand: Vec<_> = (0..1000).map(|number| number.to_string()).collect();
    (0..len / 1000).for_each(|_| drop(rig.call(&format!("RPUSH l {}", thousand.join(" ")))));
    rig
}

#[test]
fn a_search_of_a_long_list_goes_on_across_steps() {
    let mut rig = with_long_list(20_000);
    assert_eq!(rig.call("LPOS l 7 RANK 18\nLPOS l 7 RANK -18\nLPOS l x"), ":17007 :2007 $-1");
    assert_eq!(rig.call("LPOS l 7 RANK 9 COUNT 0 MAXLEN 10008"), "*3 :8007 :9007 :10007");
    assert_eq!(rig.call("LPOS l 7 RANK -9 COUNT 2"), "*2 :11007 :10007");
}

#[test]
fn more_matches_than_fit_the_buffer_all_arrive() {
    let mut rig = Rig::new("");
    (0..20).for_each(|_| drop(rig.call(&format!("RPUSH l{}", " x".repeat(1000)))));
    let ranks: Vec<_> = (0..20_000).map(|rank| format!(":{rank}")).collect();
    assert_eq!(rig.call("LPOS l x COUNT 0"), format!("*20000 {}", ranks.join(" ")));
}

#[test]
fn a_large_pop_trims_at_once_and_still_replies_with_everything() {
    let mut rig = with_long_list(50_000);
    rig.executor.receive(&mut rig.connections[1], b"RPOP l 49999\n");
    rig.executor.run(&mut rig.connections, &[1]);
    assert!(rig.connections[1].reply().len() < 2 * resp::PART);
    assert_eq!(rig.call("LRANGE l 0 -1\nDEL l"), "*1 $1 0 :1");
    let reply = rig.call_on(1, "");
    let popped = reply.split(' ').skip(2).step_by(2).map(|word| word.parse::<usize>().unwrap());
    assert!(popped.eq((1..50_000).rev().map(|number| number % 1000)));
}

#[test]
fn a_list_that_turns_on_its_only_element_keeps_its_lifetime() {
    let mut rig = Rig::new("");
    assert_eq!(rig.call("RPUSH l a\nEXPIRE l 50\nRPOPLPUSH l l\nTTL l\nLLEN l"), ":1 :1 $1 a :50 :1");
}

#[test]
fn a_move_keeps_an_element_of_any_length_whole() {
    for len in [0, 254, 255, 256, 257, 40_000] {
        let (mut rig, element) = (Rig::new(""), "e".repeat(len));
        rig.call(&format!("RPUSH a \"{element}\"\nLMOVE a b LEFT LEFT"));
        assert_eq!(rig.call("LPOP b\nEXISTS a b"), format!("${len} {element} :0"));
    }
}

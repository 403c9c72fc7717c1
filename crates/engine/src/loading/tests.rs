use std::fs;

use tempfile::NamedTempFile;

use crate::testing::Rig;

/// A rig that is about to load these records, and has done no background work yet.
fn loading(records: &[u8], process_bound: u64) -> Rig {
    let (rig, file) = (Rig::with("", process_bound), NamedTempFile::new().unwrap());
    fs::write(&file, [b"REDIS0003", records, b"\xff"].concat()).unwrap();
    rig.executor.engine.restore_dump(file.path()).unwrap();
    rig
}

fn long_text(len: u32) -> Vec<u8> {
    [&[0x80], &len.to_be_bytes()[..], &vec![b'x'; len as usize]].concat()
}

#[test]
fn commands_that_need_the_data_are_refused_until_it_is_loaded() {
    const REFUSAL: &str = "-LOADING Redis is loading the dataset in memory";
    let mut rig = loading(b"\0\x01k\x01v", 1 << 30);
    for command in ["PING", "GET k", "SET k w", "FLUSHALL", "DBSIZE", "SAVE", "EVAL 'return 1' 0"] {
        assert_eq!(rig.call(command), REFUSAL);
    }
    assert!(rig.call("MULTI\nGET k\nEXEC").starts_with(&format!("+OK {REFUSAL} -EXECABORT")));
    assert_eq!(rig.call("SELECT 0"), "+OK");
    let info = rig.call("INFO persistence");
    assert!(info.contains(" loading:1 ") && info.contains(" loading_total_bytes:15 "), "{info}");
    rig.idle(100);
    assert_eq!(rig.call("PING\nGET k"), "+PONG $1 v");
    assert!(rig.call("INFO persistence").contains(" loading:0 "));
}

#[test]
fn loaded_keys_and_fields_expire_without_being_read() {
    let deadline = 1_800_000_001_000u64.to_le_bytes();
    let records = [&b"\xfc"[..], &deadline, b"\0\x01k\x01v\x18\x01h", &deadline, b"\x01\x01\x01f\x01v"].concat();
    let mut rig = loading(&records, 1 << 30);
    rig.idle(500);
    assert_eq!(rig.call("DBSIZE"), ":2");
    rig.idle(1000);
    assert_eq!(rig.call("DBSIZE"), ":0");
}

#[test]
fn a_file_too_large_for_the_process_fails_and_nothing_is_served() {
    let many_keys = (0..4000u16).flat_map(|n| [&[0, 2], &n.to_le_bytes()[..], &long_text(2000)].concat()).collect();
    let long_string = [&b"\0\x01k"[..], &long_text(8 << 20)].concat();
    // One letter, and then 50,000 repeats of 264 bytes.
    let (packed_len, len) = (150_002u32.to_be_bytes(), 13_200_001u32.to_be_bytes());
    let compressed =
        [&b"\0\x01k\xc3\x80"[..], &packed_len, b"\x80", &len, b"\0x", &b"\xe0\xff\0".repeat(50_000)].concat();
    for records in [many_keys, long_string, compressed] {
        let mut rig = loading(&records, 4 << 20);
        rig.idle(100);
        let failure = rig.executor.engine.load_error().expect("the load fails").to_string();
        assert!(failure.contains("too large for the 4194304 bytes"), "{failure}");
        assert!(rig.executor.engine.statement().data < 4 << 20);
        assert!(rig.call("DBSIZE").starts_with("-LOADING"));

        let mut rig = loading(&records, 64 << 20);
        rig.idle(100);
        assert_eq!(rig.call("PING"), "+PONG");
    }
}

#[test]
fn a_collection_that_takes_most_of_the_memory_is_loaded_in_fragments() {
    const ITEMS: usize = 4500;
    let mut random = fastrand::Rng::with_seed(1);
    // Each starts with a run of one letter, so that it is compressed.
    let items: Vec<String> =
        (0..ITEMS).map(|_| (0..1000).map(|at| if at < 50 { 'x' } else { random.alphanumeric() }).collect()).collect();
    let kinds = [
        ("RPUSH k ITEM", "LRANGE k 0 -1"),
        ("ZADD k N ITEM", "ZRANGE k 0 -1 WITHSCORES"),
        ("HSETEX k EX 100 FIELDS 1 N ITEM", "HMGET k 1 2222 4500\nHTTL k FIELDS 1 4500\nHLEN k"),
        ("ARSET k N ITEM", "ARSCAN k 0 9999"),
        ("XADD k N name ITEM\nXGROUP CREATE k gN $", "XRANGE k - +\nXINFO GROUPS k"),
    ];
    for (add, read) in kinds {
        let mut source = Rig::new("");
        for (number, item) in items.iter().enumerate() {
            source.call(
                &add.replace(" N ", &format!(" {} ", number + 1))
                    .replace("gN", &format!("g{number}"))
                    .replace("ITEM", item),
            );
        }
        let dump = source.send(0, b"DUMP k\n");
        let payload = &dump[dump.iter().position(|&byte| byte == b'\n').unwrap() + 1..dump.len() - 12];
        let record = |name| [&[payload[0], 1, name], &payload[1..]].concat();
        let expired = [&b"\xfc"[..], &1u64.to_le_bytes(), &record(b'd')].concat();
        let mut rig = loading(&[expired, record(b'k'), b"\0\x01z\x01v".into()].concat(), 8 << 20);
        rig.idle(100);
        source.advance(100);
        assert_eq!(rig.call("DBSIZE"), ":2", "{add}: {:?}", rig.executor.engine.load_error());
        assert!(rig.call(read) == source.call(read), "{add}");
    }
}

#[test]
fn a_string_that_takes_most_of_the_memory_is_loaded_in_fragments() {
    let mut random = fastrand::Rng::with_seed(1);
    let text: String = (0..6 << 20).map(|_| random.alphanumeric()).collect();
    let record = |name: u8| [&[0, 1, name, 0x80], &(text.len() as u32).to_be_bytes()[..], text.as_bytes()].concat();
    let until = |deadline: u64| [&b"\xfc"[..], &deadline.to_le_bytes()].concat();
    let records = [until(1), record(b'd'), until(1_900_000_000_000), record(b'k'), b"\0\x01z\x01v".into()].concat();
    let mut rig = loading(&records, 8 << 20);
    rig.idle(100);
    assert_eq!(rig.call("DBSIZE"), ":2", "{:?}", rig.executor.engine.load_error());
    assert_eq!(rig.call("EXPIRETIME k\nTTL z"), ":1900000000 :-1");
    assert!(rig.call("GET k") == format!("${} {text}", text.len()));

    let mut rig = loading(&record(b'k')[..5 << 20], 8 << 20);
    rig.idle(100);
    assert!(rig.executor.engine.load_error().unwrap().to_string().contains("it is cut short"));
}

#[test]
fn a_string_may_be_cut_at_any_byte_of_its_length_or_its_start() {
    for before_end in 0..8 {
        let name = long_text((super::BLOCK - 6 - before_end) as u32);
        let mut rig = loading(&[&[0], &name[..], &long_text(1 << 20), b"\0\x01z\x01v"].concat(), 8 << 20);
        rig.idle(100);
        assert_eq!(rig.call_with(&[b"STRLEN", &name[5..]]), ":1048576");
        assert_eq!(rig.call("GET z"), "$1 v");
    }
}

//! Compressed strings, against a server that has no rule.

use fastrand::Rng;

use crate::testing::Rig;

const WORDS: &str = "the of and to in is that for with as on by at from this order customer delivery account service \
    payment product quality support request update shipping return available price review excellent small large \
    cotton leather wireless battery kitchen garden travel summer winter design simple durable light fast easy";

fn pick<'a>(random: &mut Rng, choices: &'a str) -> &'a str {
    random.choice(choices.split(' ').collect::<Vec<_>>()).unwrap()
}

fn prose(random: &mut Rng, words: usize) -> String {
    (0..words).map(|_| pick(random, WORDS)).collect::<Vec<_>>().join(" ")
}

fn instant(random: &mut Rng) -> String {
    let [day, hour, minute, second] = [28, 23, 59, 59].map(|most| random.u8(1..=most));
    format!("2026-03-{day:02}T{hour:02}:{minute:02}:{second:02}Z")
}

fn user(random: &mut Rng) -> String {
    let (first, last) =
        (pick(random, "Ann Bob Carla Deepak Eve Femi Gus Hana"), pick(random, "Ito Jones Khan Li Meyer"));
    format!(
        r#"{{"id":{},"first_name":"{first}","last_name":"{last}","email":"{first}.{last}{}@example.com","active":{},"role":"{}","created_at":"{}","settings":{{"locale":"{}","newsletter":{}}}}}"#,
        random.u32(..1_000_000),
        random.u8(..),
        random.bool(),
        pick(random, "admin member guest"),
        instant(random),
        pick(random, "en_US en_GB de_DE"),
        random.bool(),
    )
}

fn product(random: &mut Rng) -> String {
    format!(
        r#"{{"sku":"SKU-{0}","title":"{1}","description":"{2}","price":{{"amount":{3}.99,"currency":"USD"}},"in_stock":{4},"image":"https://cdn.example.com/products/{0}/main.jpg"}}"#,
        random.u32(..100_000),
        prose(random, 3),
        prose(random, 20),
        random.u8(..),
        random.bool(),
    )
}

fn event(random: &mut Rng) -> String {
    format!(
        r#"{{"timestamp":"{}","level":"{}","trace_id":"{:016x}","method":"{}","path":"/api/v2/{}/{}","status":{},"duration_ms":{}}}"#,
        instant(random),
        pick(random, "info info warn error"),
        random.u64(..),
        pick(random, "GET GET POST PUT"),
        pick(random, "orders users carts"),
        random.u16(..),
        pick(random, "200 200 201 404"),
        random.u16(..900),
    )
}

fn reading(random: &mut Rng) -> String {
    let [a, b, c] = [(); 3].map(|()| random.f32() * 100.0);
    format!(
        r#"{{"time":{},"temperature":{a:.2},"humidity":{b:.1},"wind":{c:.2}}}"#,
        random.u32(1_800_000_000..1_800_090_000)
    )
}

/// A list of at least `len` bytes.
fn json(random: &mut Rng, item: fn(&mut Rng) -> String, len: usize) -> Vec<u8> {
    let mut text = format!(r#"{{"items":[{}"#, item(random));
    while text.len() < len {
        text = text + "," + &item(random);
    }
    (text + "]}").into()
}

fn ruled(mut rig: Rig) -> Rig {
    assert_eq!(rig.call("KEYRULE SET z:* compress"), "+OK");
    rig
}

fn usage(rig: &mut Rig, key: &str) -> usize {
    rig.call(&format!("MEMORY USAGE {key}"))[1..].parse().unwrap()
}

fn raw(rig: &mut Rig, words: &[&[u8]]) -> Vec<u8> {
    rig.submit(0, words);
    rig.send(0, b"")
}

#[test]
fn typical_json_takes_at_most_two_fifths_of_its_size() {
    let mut random = Rng::with_seed(1);
    for (kind, item) in [user, product, event, reading].into_iter().enumerate() {
        for len in [2000, 5000, 20_000] {
            let (mut rig, mut written, mut used) = (ruled(Rig::new("")), 0, 0);
            for key in (0..200).map(|number| format!("z:{number}")) {
                let value = json(&mut random, item, len);
                rig.call_with(&[b"SET", key.as_bytes(), &value]);
                (written, used) = (written + value.len(), used + usage(&mut rig, &key));
            }
            let data = rig.executor.engine.statement().data;
            assert!(used.max(data) * 5 <= written * 2, "kind {kind} of {len}: {used} and {data} for {written}");
        }
    }
}

#[test]
fn a_string_is_compressed_only_where_that_pays() {
    let (mut rig, mut random) = (ruled(Rig::new("")), Rng::with_seed(2));
    let noise: Vec<u8> = (0..4000).map(|_| random.u8(..)).collect();
    let cases = [
        ("z:a", noise, false),
        // As long as the last, so that it could be written over it.
        ("z:a", vec![b'x'; 4000], true),
        ("z:a", vec![b'x'; 255], false),
        ("z:a", vec![b'x'; 128 << 10], true),
        ("z:a", vec![b'x'; (128 << 10) + 1], false),
        ("other", vec![b'x'; 4000], false),
    ];
    for (key, value, is_compressed) in cases {
        rig.call_with(&[b"SET", key.as_bytes(), &value]);
        assert_eq!(usage(&mut rig, key) < value.len(), is_compressed, "{} bytes", value.len());
    }
}

#[test]
fn a_string_as_long_as_the_stored_form_replaces_it() {
    let mut rig = ruled(Rig::new(""));
    for len in 1..60 {
        let short = "s".repeat(len);
        rig.call(&format!("SET z:a {}\nSET z:a {short}", "x".repeat(1000)));
        assert_eq!(rig.call("GET z:a"), format!("${len} {short}"));
    }
}

#[test]
fn restoring_and_renaming_compress_and_only_a_write_inflates() {
    let (mut rig, value) = (ruled(Rig::new("")), "x".repeat(5000));
    rig.call_with(&[b"RESTORE", b"z:a", b"0", &rdb::dump_string(value.as_bytes())]);
    rig.call(&format!("SET plain {value}\nRENAME plain z:b\nCOPY z:a copy\nEXPIRE z:a 99\nGET z:a"));
    assert!(["z:a", "z:b", "copy"].iter().all(|key| usage(&mut rig, key) < 100));
    assert_eq!(rig.call("APPEND z:a y\nTTL z:a\nGETRANGE z:a -2 -1"), ":5001 :99 $2 xy");
    assert!(usage(&mut rig, "z:a") > 5000);
}

#[test]
fn compressed_keys_outlast_their_rule() {
    let (mut rig, value) = (ruled(Rig::new("")), "x".repeat(5000));
    rig.call(&format!("SET z:a {value}\nKEYRULE DEL z:*\nSET z:b {value}"));
    assert!(usage(&mut rig, "z:a") < 100 && usage(&mut rig, "z:b") > 5000);
    assert_eq!(rig.call("GET z:a"), format!("$5000 {value}"));
    assert_eq!(rig.call("SETRANGE z:a 1 y\nGETRANGE z:a 0 2"), ":5000 $3 xyx");
}

#[test]
fn every_command_and_the_journal_see_the_original() {
    const COMMANDS: &str = "SET A V;SET A V;SET A V;SET A V;SET A V EX 99;SET A V KEEPTTL GET;SET A V NX;GETSET A V;\
        MSET A V B V;MSET A V B V;SETEX A 99 V;SET A V IFEQ V;SET A V IFNE V;DELEX A IFEQ V;DELIFEQ A V;GET A;MGET A B;\
        GETEX A EX 50;GETDEL A;STRLEN A;GETRANGE A N -N;DIGEST A;APPEND A V;SETRANGE A N x;SETBIT A N 1;GETBIT A N;\
        BITCOUNT A;BITPOS A 0 N;BITFIELD A GET u8 N INCRBY u8 N 1;BITFIELD_RO A GET u8 N GET i9 N;BITOP XOR A A B;\
        BITOP OR big B huge|BITCOUNT big;MULTI|BITOP XOR big A huge|BITCOUNT big|EXEC;INCR A;INCRBYFLOAT A 1;LCS A short LEN;RENAME A B;\
        COPY A B REPLACE;MOVE A 1;EXPIRE A 99;PERSIST A;TYPE A;OBJECT ENCODING A;DEBUG DIGEST-VALUE A;LPUSH A x;\
        SUNION A B;SORT A;SORT numbers BY z:* ALPHA GET z:*;EVAL return(redis.call('GET',KEYS[1])) 1 A;PFADD A N;\
        PFCOUNT A B;SET A H;SET A H;PFMERGE A B;BLESS SET A NO-EVICT;DEL A";
    let flags = "--enable-debug-command yes";
    let (mut rig, mut model, mut replica) = (ruled(Rig::journaled(flags)), Rig::new(flags), Rig::new(flags));
    let (mut random, commands) = (Rng::with_seed(3), COMMANDS.split(';').collect::<Vec<_>>());
    let mut values: Vec<_> = [256, 300, 2000, 2000, 9000, 40_000].map(|len| json(&mut random, user, len)).into();
    // The second is too large for the heap even when compressed.
    values.extend([b"12".to_vec(), (0..90_000).map(|_| random.digit(16) as u8).collect()]);
    for rig in [&mut rig, &mut model] {
        rig.call("RPUSH numbers 0 1 2 3\nSET short items\nSETRANGE huge 600000 x");
        rig.fill("PFADD sketch", 0..4000, |number| number.to_string());
    }
    let sketch = raw(&mut model, &[b"GET", b"sketch"]);
    let sketch = sketch[b"$12304\r\n".len()..sketch.len() - 2].to_vec();
    let mut compressed = 0;
    for step in 0..2500 {
        let [a, b] = [(); 2].map(|()| format!("z:{}", random.u8(..4)));
        for line in random.choice(&commands).unwrap().split('|') {
            let fill_in = |word: &str| match word {
                "A" => a.clone().into_bytes(),
                "B" => b.clone().into_bytes(),
                "V" => random.choice(&values).unwrap().clone(),
                "H" => sketch.clone(),
                "N" | "-N" => word.replace('N', &random.u32(1..3000).to_string()).into_bytes(),
                _ => word.into(),
            };
            let words: Vec<_> = line.split(' ').map(fill_in).collect();
            let words: Vec<_> = words.iter().map(Vec::as_slice).collect();
            assert!(raw(&mut rig, &words) == raw(&mut model, &words), "{line} at step {step}");
        }
        let sizes = format!("MEMORY USAGE {a}");
        compressed += usize::from(rig.call(&sizes).len() < model.call(&sizes).len());
        if step % 500 == 499 {
            replica.replay(rig.take_journal());
            assert_eq!(
                [rig.call("DEBUG DIGEST"), replica.call("DEBUG DIGEST")],
                [(); 2].map(|()| model.call("DEBUG DIGEST"))
            );
        }
    }
    assert!(compressed > 250, "{compressed}");
    rig.call("FLUSHALL SYNC");
    assert_eq!(rig.executor.engine.statement().data, 0);
}

//! Random rules go to Plimsoll and to a real Redis, which must then describe and restrict the user alike.

use fastrand::Rng;

use crate::support::{Args, Client, Server, Value, args, words};

const SEEDS: u64 = 6;
const ROUNDS: usize = 150;

const USER_RULES: &str = "on on ON off nopass resetpass >one >two <one <two reset clearselectors sanitize-payload \
    skip-sanitize-payload #7692c3ad3540bb803c020b3aee66cd8887123234ea0c6e7143c0add73ff431ed";
const KEY_RULES: &str = "~a ~a* ~b? ~[ab]1 ~1 %R~a* %W~a* %r~b* %W~b* %RW~b1 %R~1 %W~1 %R~* %W~* %R allkeys ~* \
    resetkeys resetkeys";
const CHANNEL_RULES: &str = "&a &a* &b? &1 allchannels &* resetchannels resetchannels";
const COMMAND_RULES: &str = "+@all +@all allcommands -@all nocommands +get -get +SET -set +mget +copy +sort +config \
    -config +config|get -config|get +client|id -client -client|getname +command -command|count +select|0 +Select|1 \
    -select +echo|A +object|encoding -object +multi +exec +publish -auth +eval";
const BAD_RULES: &str = "nonsense + +@ +@nosuch -nosuch +config|nosuch -select|0 +select| +config|get|a +get|a|b % \
    %~a %X~a ( ) (on)";

/// Calls that succeed or fail alike whatever came before them.
const CALLS: &[&str] = &[
    "GET K",
    "SET K v",
    "SET K v GET",
    "MGET K K K",
    "MSET K v K v",
    "EXISTS K K",
    "DEL K",
    "COPY K K",
    "RENAME K K",
    "STRLEN K",
    "BITFIELD K GET u4 0",
    "BITFIELD K SET u4 0 1",
    "ZUNIONSTORE K 2 K K",
    "LMPOP 2 K K LEFT",
    "XREAD COUNT 1 STREAMS K K 0 0",
    "GEORADIUS K 0 0 1 m STORE K",
    "SORT K STORE K",
    "SORT K BY nosort",
    "SORT K BY w* GET #",
    "SORT_RO K GET w*",
    "OBJECT REFCOUNT nokey",
    "PUBLISH K v",
    "SPUBLISH K v",
    "SELECT 0",
    "ECHO K",
    "CLIENT GETNAME",
    "CONFIG GET maxmemory",
    "EVAL return(1) 2 K K",
    "EVAL_RO return(1) 1 K",
    "EVAL return(redis.call('SET',ARGV[1],'v')) 0 K",
    "EVAL return(redis.pcall('PUBLISH',ARGV[1],'v')) 0 K",
    "EVAL return(redis.acl_check_cmd('GET',ARGV[1])) 0 K",
    "AUTH app one",
    "AUTH app two",
];

/// Calls that are only tried, since they would change the connection.
const TRIED_CALLS: &[&str] = &["SELECT 1", "SUBSCRIBE K K", "PSUBSCRIBE K K", "SSUBSCRIBE K", "SUNSUBSCRIBE K"];

fn pick<'a>(random: &mut Rng, words: &'a str) -> &'a str {
    random.choice(words.split(' ').collect::<Vec<_>>()).unwrap()
}

fn call(random: &mut Rng, patterns: &[&str]) -> Args {
    let pattern = random.choice(patterns).unwrap();
    pattern.split(' ').map(|word| if word == "K" { pick(random, "a a1 b b1 c a*") } else { word }.into()).collect()
}

struct Pair([Client; 2]);

impl Pair {
    fn connect(servers: &[Server; 2], protocol: u64) -> Pair {
        let mut clients = servers.each_ref().map(Server::client);
        clients.iter_mut().for_each(|client| drop(client.call(&args!["HELLO", protocol])));
        Pair(clients)
    }

    /// Requires both to give the same of whatever `view` keeps of a reply.
    #[track_caller]
    fn agree_on(&mut self, command: &Args, context: &str, view: impl Fn(Value) -> Value) -> Value {
        let [expected, actual] = self.0.each_mut().map(|client| view(client.call(command)));
        assert_eq!(actual, expected, "{} after {context}", command.join(&b' ').escape_ascii());
        actual
    }

    #[track_caller]
    fn agree(&mut self, command: &Args, context: &str) -> Value {
        self.agree_on(command, context, |reply| reply)
    }
}

fn start() -> [Server; 2] {
    [Server::redis(&[]), Server::with("")]
}

fn selector_rule(random: &mut Rng, categories: &[Value]) -> String {
    match random.usize(..40) {
        0 => pick(random, BAD_RULES).into(),
        1..12 => pick(random, KEY_RULES).into(),
        12..18 => pick(random, CHANNEL_RULES).into(),
        18..28 => format!("{}@{}", pick(random, "+ + -"), random.choice(categories).unwrap().text()),
        _ => pick(random, COMMAND_RULES).into(),
    }
}

fn rules(random: &mut Rng, categories: &[Value]) -> Args {
    let mut rules = Args::new();
    for _ in 0..random.usize(..5) {
        match random.usize(..10) {
            0..2 => rules.push(pick(random, USER_RULES).into()),
            2 => {
                let inner = (0..random.usize(..5)).map(|_| selector_rule(random, categories));
                let selector = format!("({})", inner.collect::<Vec<_>>().join(" "));
                rules.extend(if random.bool() { words(&selector) } else { args![selector] });
            }
            _ => rules.push(selector_rule(random, categories).into()),
        }
    }
    rules
}

/// Plimsoll's errors leave out passwords, so only the reason is compared.
fn reason(reply: Value) -> Value {
    match reply {
        Value::Error(text) => Value::Error(text.rsplit("': ").next().unwrap().into()),
        reply => reply,
    }
}

/// Among other patterns Plimsoll spells `~*` as `%RW~*`, so that it can be read back.
fn respelt(reply: Value) -> Value {
    match reply {
        Value::Bulk(_) => Value::Bulk(reply.text().replace("%RW~*", "~*").into()),
        Value::Array(items) => Value::Array(items.into_iter().map(respelt).collect()),
        Value::Map(items) => Value::Map(items.into_iter().map(respelt).collect()),
        reply => reply,
    }
}

/// The count, reason, context, object and user of each entry.
fn gist(log: Value) -> Value {
    Value::Array(log.items().iter().map(|entry| Value::Array(entry.items()[..10].to_vec())).collect())
}

#[test]
fn random_rules_are_described_and_enforced_as_redis_does() {
    for seed in 0..SEEDS {
        let (servers, mut random, protocol) = (start(), Rng::with_seed(seed), 2 + seed % 2);
        let (mut admin, mut app) = (Pair::connect(&servers, protocol), Pair::connect(&servers, protocol));
        let categories = admin.agree(&words("ACL CAT"), "");
        admin.agree(&args!["CONFIG", "SET", "acl-pubsub-default", pick(&mut random, "allchannels resetchannels")], "");
        admin.agree(&words("ACL SETUSER app on >one"), "");
        app.agree(&words("AUTH app one"), "");
        for round in 0..ROUNDS {
            let change = [words("ACL SETUSER app"), rules(&mut random, categories.items())].concat();
            let context = format!("round {round} of seed {seed}");
            admin.agree_on(&change, &context, reason);
            let context = format!("{context}, with {:?}", admin.agree_on(&words("ACL LIST"), &context, respelt));
            admin.agree_on(&words("ACL GETUSER app"), &context, respelt);
            for _ in 0..6 {
                let (made, tried) = (call(&mut random, CALLS), call(&mut random, TRIED_CALLS));
                admin.agree(&[words("ACL DRYRUN app"), tried].concat(), &context);
                admin.agree(&[words("ACL DRYRUN app"), made.clone()].concat(), &context);
                app.agree(&made, &context);
            }
            admin.agree_on(&words("ACL LOG 20"), &context, gist);
            admin.agree(&words("ACL LOG RESET"), &context);
        }
    }
}

/// The name and arity of each command and subcommand that Redis has without modules.
fn commands_of(descriptions: &Value) -> Vec<(String, i64)> {
    let built_in =
        descriptions.items().iter().map(Value::items).filter(|it| !it[2].items().contains(&Value::status("module")));
    built_in.flat_map(|it| [vec![(it[0].text().into(), it[1].int())], commands_of(&it[9])].concat()).collect()
}

#[test]
fn every_command_needs_the_rights_that_it_needs_in_redis() {
    let servers = start();
    let mut admin = Pair::connect(&servers, 2);
    let [theirs, ours] = admin.0.each_mut().map(|client| commands_of(&client.run("COMMAND")));
    let categories = admin.agree(&words("ACL CAT"), "");
    let by_category = categories.items().iter().map(Value::text);
    let by_category = by_category.flat_map(|name| [format!("~* &* +@{name}"), format!("~* &* +@all -@{name}")]);
    for rules in by_category.chain(["+@all", "+@all %R~1", "+@all %W~1", "+@all ~1 &1"].map(String::from)) {
        admin.agree(&words(&format!("ACL SETUSER app reset {rules}")), "");
        for (name, arity) in theirs.iter().filter(|command| ours.contains(command)) {
            // Each argument is a good key, channel and count.
            let mut call = words(&name.replace('|', " "));
            call.resize(arity.unsigned_abs() as usize, b"1".to_vec());
            admin.agree(&[words("ACL DRYRUN app"), call].concat(), &rules);
        }
    }
}

#[test]
fn a_rule_may_name_any_command_of_redis() {
    let servers = start();
    let [mut redis, mut plimsoll] = servers.each_ref().map(Server::client);
    let mut unknown = commands_of(&redis.run("COMMAND"));
    unknown.retain(|(name, _)| plimsoll.run(&format!("ACL SETUSER app +{name} -{name}")) != Value::ok());
    assert!(unknown.is_empty(), "{unknown:?}");
}

#[test]
fn misused_subcommands_fail_as_in_redis() {
    let servers = start();
    let mut admin = Pair::connect(&servers, 3);
    for call in [
        "CAT nosuch",
        "CAT a b",
        "DELUSER nobody default",
        "DELUSER nobody",
        "GETUSER nobody",
        "DRYRUN nobody GET k",
        "DRYRUN default nosuch",
        "DRYRUN default CONFIG nosuch",
        "DRYRUN default CONFIG GET",
        "GENPASS 0",
        "GENPASS 4097",
        "GENPASS x",
        "GENPASS 1 2",
        "LOG x",
        "LOG -1",
        "LOG 1 2",
        "LOAD",
        "SAVE",
        "SETUSER a\tb",
        "SETUSER app (~a ~b",
        "SETUSER app ~* ~a",
        "SETUSER app (&* &a)",
        "USERS",
        "WHOAMI",
    ] {
        admin.agree(&words(&format!("ACL {call}")), "");
    }
}

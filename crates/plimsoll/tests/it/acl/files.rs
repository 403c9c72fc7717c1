//! Users that come from the ACL file or the configuration, and go back there.

use std::fs;
use std::path::Path;

use tempfile::TempDir;

use crate::support::{PLIMSOLL, Server, Value};

/// A directory of files. `$DIR` in one of them or in a flag stands for its path.
struct Site(TempDir);

impl Site {
    fn new(files: &[(&str, &str)]) -> Site {
        let site = Site(TempDir::new().unwrap());
        files.iter().for_each(|(name, text)| site.write(name, text));
        site
    }

    fn expand(&self, text: &str) -> String {
        text.replace("$DIR", self.0.path().to_str().unwrap())
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), self.expand(text)).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    fn start(&self, flags: &str) -> Result<Server, String> {
        Server::try_start(Path::new(PLIMSOLL), &self.expand(flags).split(' ').collect::<Vec<_>>())
    }
}

const WITH_FILE: &str = "--aclfile $DIR/users.acl";

#[test]
fn the_file_may_have_a_bom_crlf_comments_tabs_and_any_letter_case() {
    let text = "\u{feff}# Who may come in\r\n\r\n  USER Alice\tON  >a\"b  +@READ ~App:* ( +SET  %w~log )\r\nuser bob";
    let server = Site::new(&[("users.acl", text)]).start(WITH_FILE).unwrap();
    let mut client = server.client();
    assert_eq!(client.run("ACL USERS").items(), ["Alice", "bob", "default"].map(Value::bulk));
    client.ok("AUTH Alice a\"b");
    client.ok("SET log v");
    assert_eq!(client.run("GET App:1"), Value::NilBulk);
    assert!(client.run("GET app:1").error().starts_with("NOPERM "));
}

#[test]
fn a_mistake_stops_the_start_and_is_named_by_its_place_alone() {
    for (line, complaint) in [
        ("user app on hunter2", "users.acl:2: word 4: Syntax error"),
        ("user app <hunter2", "users.acl:2: word 3: The password you are trying"),
        ("user app #hunter2", "line of its own): word 3: The password hash must be"),
        ("user app (+get >hunter2", "users.acl:2: word 3: Unmatched parenthesis"),
        ("user app >hunter2 +nosuch", "users.acl:2: word 4: Unknown command"),
        ("user first >hunter2", "users.acl:2: Duplicate user 'first'"),
        ("hunter2", "users.acl:2: a line of an ACL file must start with 'user'"),
        ("user", "users.acl:2: 'user' needs a name"),
    ] {
        let log = Site::new(&[("users.acl", &format!("user first\n{line}\n"))]).start(WITH_FILE).err().unwrap();
        assert!(log.contains(complaint) && !log.contains("hunter2"), "{log}");
    }
    let site = Site::new(&[("redis.conf", "\nuser app on hunter2")]);
    for (flags, complaint) in [
        ("$DIR/redis.conf", "redis.conf:2: word 4: Syntax error"),
        ("$DIR/redis.conf --aclfile users.acl", "redis.conf:2: 'user' can't be used together with 'aclfile'"),
        (WITH_FILE, "users.acl: No such file"),
    ] {
        let log = site.start(flags).err().unwrap();
        assert!(log.contains(complaint) && !log.contains("hunter2"), "{log}");
    }
}

#[test]
fn what_is_saved_is_the_same_users_here_and_in_redis() {
    let site = Site::new(&[("users.acl", "")]);
    let server = site.start(WITH_FILE).unwrap();
    let mut client = server.client();
    client.ok("ACL SETUSER app on >hunter2 ~a\"b %R~(c) &news.* +@read -keys +select|0 (+set %W~log:*) ()");
    client.ok("ACL SAVE");
    assert!(!site.read("users.acl").contains("hunter2"));
    let redis = Server::redis(&["--aclfile", &site.expand("$DIR/users.acl")]);
    for other in [redis, site.start(WITH_FILE).unwrap()] {
        assert_eq!(other.client().run("ACL LIST"), client.run("ACL LIST"));
    }
}

#[test]
fn loading_changes_all_users_or_none() {
    let site = Site::new(&[("users.acl", "user kept on nopass +get ~*\nuser gone on nopass")]);
    let server = site.start(WITH_FILE).unwrap();
    let [mut admin, mut kept, mut gone] = [(); 3].map(|()| server.client());
    kept.ok("AUTH kept any");
    gone.ok("AUTH gone any");
    let before = admin.run("ACL LIST");

    site.write("users.acl", "user kept on nopass +set ~*\nuser new +nosuch");
    assert!(admin.run("ACL LOAD").error().contains("users.acl:2: word 3: Unknown command"));
    assert_eq!(admin.run("ACL LIST"), before);

    site.write("users.acl", "user kept on nopass +set ~*");
    admin.ok("ACL LOAD");
    kept.ok("SET k v");
    assert!(kept.run("GET k").error().starts_with("NOPERM "));
    assert_eq!(gone.read_until_closed(), 0);
}

#[test]
fn requirepass_holds_unless_the_default_user_is_given_a_password_of_its_own() {
    for (text, password) in
        [("", "sesame"), ("user default on nopass ~* &* +@all", "sesame"), ("user default on >own +@all", "own")]
    {
        let site = Site::new(&[("users.acl", text)]);
        let server = site.start(&format!("{WITH_FILE} --requirepass sesame")).unwrap();
        let mut client = server.client();
        client.ok(&format!("AUTH {password}"));
        client.ok("ACL LOAD");
        assert!(server.client().run("PING").error().starts_with("NOAUTH "), "{text}");
    }
}

#[test]
fn a_rewrite_edits_only_the_lines_of_users_who_have_changed() {
    let conf = "user same ON >pw\nuser changed on\nuser gone on\ninclude $DIR/more.conf\n";
    let site = Site::new(&[("redis.conf", conf), ("more.conf", "user included on")]);
    let server = site.start("$DIR/redis.conf").unwrap();
    let mut client = server.client();
    client.ok("ACL SETUSER changed ~a\"b (+get ~k)");
    client.ok("ACL SETUSER new >hunter2");
    client.run("ACL DELUSER gone");
    client.ok("CONFIG REWRITE");
    let text = site.read("redis.conf");
    assert!(text.starts_with("user same ON >pw\nuser changed on sanitize-payload"), "{text}");
    assert!(["gone", "hunter2", "user default", "user included"].iter().all(|word| !text.contains(word)), "{text}");
    assert_eq!(site.start("$DIR/redis.conf").unwrap().client().run("ACL LIST"), client.run("ACL LIST"));

    client.ok("ACL SETUSER included off");
    assert!(client.run("CONFIG REWRITE").error().contains("more.conf:1: this user has changed"));
    assert_eq!(site.read("redis.conf"), text);
}

#[test]
fn a_rewrite_keeps_the_default_users_password_however_it_was_last_set() {
    let site = Site::new(&[("redis.conf", "")]);
    let server = site.start("$DIR/redis.conf").unwrap();
    let mut client = server.client();
    for (change, password) in [
        ("CONFIG SET requirepass one", "one"),
        ("ACL SETUSER default resetpass >two", "two"),
        ("CONFIG SET requirepass three", "three"),
        ("ACL SETUSER default nopass", "any"),
    ] {
        client.ok(change);
        client.ok("CONFIG REWRITE");
        let restarted = site.start("$DIR/redis.conf").unwrap();
        let mut other = restarted.client();
        other.ok(&format!("AUTH default {password}"));
        assert_eq!(other.run("ACL LIST"), client.run("ACL LIST"), "{change}");
    }
}

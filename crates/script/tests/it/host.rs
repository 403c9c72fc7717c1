//! A server with a few commands: `words` lists its arguments, `raw` answers with the frames that it is given,
//! `protocol` gives a null, `long` a list of so many items written as they are read, and `endless` never stops.

use plimsoll_script::{Error, Event, Handle, Level, Options, Vm};
use resp::{Args, Later, OwnedArgs, Protocol, Reply};

pub const OPTIONS: Options = Options { redis_version: "8.8.0", deprecated_api: false };
pub const MEMORY_LIMIT: usize = 16 << 20;

pub struct Host {
    pub vm: Vm,
    pub protocol: Protocol,
    pub logs: Vec<(Level, Vec<u8>)>,
    /// A script is killed after so many events.
    pub patience: usize,
}

impl Host {
    pub fn new() -> Host {
        Host::with(Vm::for_scripts(OPTIONS))
    }

    pub fn with(mut vm: Vm) -> Host {
        vm.set_memory_limit(MEMORY_LIMIT);
        Host { vm, protocol: Protocol::Resp2, logs: Vec::new(), patience: 1_000_000 }
    }

    pub fn eval(&mut self, body: &str) -> String {
        self.eval_with(body, &[], 0)
    }

    pub fn eval_with(&mut self, body: &str, words: &[&[u8]], keys: usize) -> String {
        match self.vm.compile(body.as_bytes()) {
            Ok(script) => {
                let reply = self.run(script.handle, words, keys);
                self.vm.release(script.handle);
                reply
            }
            Err(error) => format!("-{}", String::from_utf8_lossy(&error.0)),
        }
    }

    /// The reply, with a space for each line break.
    pub fn run(&mut self, handle: Handle, words: &[&[u8]], keys: usize) -> String {
        let mut owned = OwnedArgs::default();
        words.iter().for_each(|word| owned.push(word));
        self.vm.begin(handle, b"NAME", owned.args(), keys);
        for events in 0.. {
            match self.vm.resume() {
                Event::Done => break,
                _ if events > self.patience => panic!("the script outlived its kill"),
                _ if events == self.patience => self.vm.kill(Error(b"ERR killed".to_vec())),
                Event::Call | Event::Permits => answer(self.vm.call()),
                Event::Log(level, line) => self.logs.push((level, line)),
                Event::Tick => {}
            }
        }
        let mut reply = Reply::default();
        reply.protocol = self.protocol;
        if let Err(error) = self.vm.finish(&mut reply) {
            assert!(reply.is_empty());
            reply.error(&error.0);
        }
        let bytes: Vec<u8> = reply.unsent().flatten().copied().collect();
        String::from_utf8_lossy(&bytes).replace("\r\n", " ").trim_end().to_owned()
    }

    #[track_caller]
    pub fn check(&mut self, cases: &[(&str, &str)]) {
        for (body, expected) in cases {
            assert_eq!(self.eval(body), *expected, "{body}");
        }
    }

    /// For scripts that fail on their first line.
    #[track_caller]
    pub fn check_errors(&mut self, cases: &[(&str, &str)]) {
        for (body, error) in cases {
            assert_eq!(self.eval(body), format!("-{error} script: NAME, on @user_script:1."), "{body}");
        }
    }

    /// For scripts whose error names their first line itself.
    #[track_caller]
    pub fn check_messages(&mut self, cases: &[(&str, &str)]) {
        for (body, message) in cases {
            self.check_errors(&[(body, &format!("ERR user_script:1: {message}"))]);
        }
    }
}

fn answer((command, reply): (Args<'_>, &mut Reply)) {
    assert!(reply.is_empty());
    match &command[0] {
        b"words" => {
            reply.array(command.len() - 1);
            command.skip(1).iter().for_each(|word| reply.bulk(word));
        }
        b"raw" => command.skip(1).iter().for_each(|line| reply.encoded(&[line, b"\r\n"].concat())),
        b"protocol" => reply.null(),
        name @ (b"long" | b"endless") => {
            let len = if name == b"long" { resp::parse_i64(&command[1]).unwrap() as usize } else { usize::MAX >> 1 };
            reply.array(len);
            reply.later(Items(len));
        }
        _ => reply.error(b"ERR unknown"),
    }
}

struct Items(usize);

impl Later for Items {
    fn write(&mut self, reply: &mut Reply) -> bool {
        while self.0 > 0 && reply.len() < reply.part() {
            reply.bulk(b"item");
            self.0 -= 1;
        }
        self.0 > 0
    }

    fn kept(&self) -> usize {
        0
    }
}

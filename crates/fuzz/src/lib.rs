//! What must hold for any input to each parser, and the inputs that a fuzzer starts from.
//!
//! `fuzz/` hands these checks to libFuzzer. They are kept apart from it so that the workspace's linters and tests reach them.

#![forbid(unsafe_code)]

pub mod acl;
pub mod aof;
pub mod commands;
pub mod config;
pub mod glob;
pub mod lua;
mod node;
pub mod rdb;
pub mod requests;
pub mod restore;

pub struct Target {
    pub name: &'static str,
    /// Panics if a property fails. True means that the input was accepted, so that every property was tried.
    pub check: fn(&[u8]) -> bool,
    /// All are accepted.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

macro_rules! targets {
    ($($name:ident),*) => {
        pub const TARGETS: &[Target] = &[$(Target { name: stringify!($name), check: $name::check, seeds: $name::seeds }),*];

        #[cfg(test)]
        mod holds_for_its_seeds_and_their_mutants {
            $(#[test]
            fn $name() {
                super::try_mutants(super::$name::check, super::$name::seeds());
            })*
        }
    };
}
targets!(acl, aof, commands, config, glob, lua, rdb, requests, restore);

/// What is before the first NUL, and what is after it.
fn halves(input: &[u8]) -> (&[u8], &[u8]) {
    let mut parts = input.splitn(2, |&byte| byte == 0);
    (parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b'\n')
}

/// A place in the input, which any change to it moves.
fn cut_of(input: &[u8]) -> usize {
    input.iter().fold(0, |sum: usize, &byte| sum.wrapping_mul(31).wrapping_add(byte.into())) % (input.len() + 1)
}

/// A command as it travels.
fn encode(words: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut request = resp::Reply::default();
    request.array(words.len());
    words.iter().for_each(|word| request.bulk(word.as_ref()));
    request.unsent().collect::<Vec<_>>().concat()
}

#[cfg(test)]
fn try_mutants(check: fn(&[u8]) -> bool, seeds: Vec<Vec<u8>>) {
    let mut random = fastrand::Rng::with_seed(1);
    for seed in &seeds {
        assert!(check(seed), "{} is refused", seed.escape_ascii());
    }
    for _ in 0..100 {
        let mut mutant = random.choice(&seeds).expect("there are seeds").clone();
        let (from, to) = (random.usize(..mutant.len()), random.usize(..mutant.len()));
        mutant[to] = mutant[from];
        check(&mutant);
    }
}

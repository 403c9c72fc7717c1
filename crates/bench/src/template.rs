//! Requests encoded once, with fixed-width holes for the numbers that change, so that sending one is a copy and a
//! few stores.
//!
//! A template is commands as they would be typed, with these additions:
//!
//! | Text | Meaning |
//! |---|---|
//! | `{key}` | A random number below the key count, in eight digits |
//! | `{next}` | The next number of a sequence that starts at zero, in eight digits |
//! | `{same}` | The last `{key}`, `{next}` or `{owner}` again |
//! | `{item}` | A random number below the item count, in eight digits |
//! | `{serial}` | Like `{next}`, for an item |
//! | `{again}` | The last `{item}` or `{serial}` again |
//! | `{owner}`, `{place}` | The next number of the sequence over the item count, and the remainder |
//! | `{small}` | A random number from 100 to 999 |
//! | `{value}` | A value of one of the given [`Sizes`]; a whole argument |
//! | `$name` | One of the given [`Literals`]; a whole argument |
//! | `MSET 10x a b` | The arguments after `10x`, ten times |
//! | `A; B` | One request of two commands, sent together |
//! | `9: A \| B` | `A` or `B` at random, `A` nine times as often |

use std::iter::repeat_with;

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;

/// How many numbers fit in a key's eight digits.
pub const KEY_SPACE: u64 = 100_000_000;

/// How many distinct lengths stand for a range of sizes: enough to fall in every size class of an allocator.
const SIZE_STEPS: u32 = 256;

/// Arguments that cannot be typed, such as scripts, by their names.
pub type Literals<'a> = [(&'a str, &'a [u8])];

/// The lengths of the values that a template writes.
#[derive(Clone, Copy)]
pub enum Sizes {
    Fixed(usize),
    /// Spread evenly over the logarithm, so that small values are common and large ones hold most of the bytes.
    Between(usize, usize),
}

impl Sizes {
    fn lengths(self) -> Vec<usize> {
        match self {
            Sizes::Fixed(length) => vec![length],
            Sizes::Between(least, most) => {
                let growth = (most as f64 / least as f64).powf(1.0 / f64::from(SIZE_STEPS - 1));
                (0..SIZE_STEPS).map(|step| (least as f64 * growth.powf(step.into())).round() as usize).collect()
            }
        }
    }

    pub fn mean(self) -> u64 {
        let lengths = self.lengths();
        (lengths.iter().sum::<usize>() / lengths.len()) as u64
    }
}

#[derive(Clone, Copy)]
enum Hole {
    Key,
    Next,
    Same,
    Item,
    Serial,
    Again,
    Owner,
    Place,
    Small,
}

impl Hole {
    fn named(name: &str) -> Result<Hole> {
        Ok(match name {
            "key" => Hole::Key,
            "next" => Hole::Next,
            "same" => Hole::Same,
            "item" => Hole::Item,
            "serial" => Hole::Serial,
            "again" => Hole::Again,
            "owner" => Hole::Owner,
            "place" => Hole::Place,
            "small" => Hole::Small,
            _ => bail!("a template has an unknown hole {{{name}}}"),
        })
    }

    fn width(self) -> usize {
        match self {
            Hole::Small => 3,
            _ => 8,
        }
    }
}

/// One alternative of a template, at one value length.
#[derive(Clone, Default)]
struct Request {
    bytes: Vec<u8>,
    holes: Vec<(usize, Hole)>,
    commands: u64,
    user_bytes: u64,
}

impl Request {
    fn encode(text: &str, value: &[u8], literals: &Literals) -> Result<Request> {
        let mut request = Request::default();
        for command in text.split(';') {
            let words = words(command);
            ensure!(!words.is_empty(), "a template has an empty command");
            request.commands += 1;
            request.bytes.extend(format!("*{}\r\n", words.len()).bytes());
            for (position, word) in words.into_iter().enumerate() {
                let length = request.push_argument(word, value, literals)?;
                if matches!(position, 1 | 2) {
                    request.user_bytes += length as u64;
                }
            }
        }
        Ok(request)
    }

    /// Appends one argument and returns its length.
    fn push_argument(&mut self, mut word: &str, value: &[u8], literals: &Literals) -> Result<usize> {
        let (mut body, mut holes) = (Vec::new(), Vec::new());
        if word == "{value}" {
            body.extend(value);
        } else if let Some(&(_, literal)) = literals.iter().find(|&&(name, _)| word.strip_prefix('$') == Some(name)) {
            body.extend(literal);
        } else {
            while let Some((literal, rest)) = word.split_once('{') {
                let (name, rest) = rest.split_once('}').context("a template has an unclosed hole")?;
                let hole = Hole::named(name)?;
                body.extend(literal.bytes());
                holes.push((body.len(), hole));
                body.resize(body.len() + hole.width(), b'0');
                word = rest;
            }
            body.extend(word.bytes());
        }
        self.bytes.extend(format!("${}\r\n", body.len()).bytes());
        let start = self.bytes.len();
        self.holes.extend(holes.into_iter().map(|(offset, hole)| (start + offset, hole)));
        self.bytes.extend(&body);
        self.bytes.extend(b"\r\n");
        Ok(body.len())
    }
}

/// Splits a command into arguments, spelling out a repetition.
fn words(command: &str) -> Vec<&str> {
    let words: Vec<&str> = command.split_whitespace().collect();
    let repetition = words.iter().enumerate().find_map(|(at, word)| Some((at, word.strip_suffix('x')?.parse().ok()?)));
    match repetition {
        Some((at, times)) => [&words[..at], &words[at + 1..].repeat(times)].concat(),
        None => words,
    }
}

/// An endless stream of requests. Its seed is fixed, so every server is sent the same ones.
pub struct Template {
    requests: Vec<Request>,
    keys: u64,
    items: u64,
    next: u64,
    user_bytes: u64,
    rng: Rng,
}

impl Template {
    pub fn new(text: &str, keys: u64, sizes: Sizes) -> Result<Template> {
        Template::with_literals(text, keys, sizes, &[])
    }

    pub fn with_literals(text: &str, keys: u64, sizes: Sizes, literals: &Literals) -> Result<Template> {
        ensure!((1..=KEY_SPACE).contains(&keys), "a template needs from 1 to {KEY_SPACE} keys");
        let mut rng = Rng::with_seed(1);
        let mut requests = Vec::new();
        for length in sizes.lengths() {
            // Random letters, so that no server gains by compressing a value or storing it as a number.
            let value: Vec<u8> = repeat_with(|| rng.alphabetic() as u8).take(length).collect();
            for alternative in text.split('|') {
                let weighted = alternative.split_once(':').and_then(|(n, rest)| Some((n.trim().parse().ok()?, rest)));
                let (weight, commands) = weighted.unwrap_or((1, alternative));
                ensure!(weight > 0, "a template has an alternative of weight 0");
                requests.extend(std::iter::repeat_n(Request::encode(commands, &value, literals)?, weight));
            }
        }
        Ok(Template { requests, keys, items: 1, next: 0, user_bytes: 0, rng })
    }

    /// A template with no random keys and no values.
    pub fn plain(text: &str) -> Result<Template> {
        Template::new(text, 1, Sizes::Fixed(0))
    }

    /// Makes `{next}` count from `first`.
    pub fn starting_at(self, first: u64) -> Template {
        Template { next: first, ..self }
    }

    /// Sets how many items a key has.
    pub fn with_items(self, items: u64) -> Template {
        Template { items, ..self }
    }

    /// The length of the first two arguments of every command written so far: for a `SET`, its key and value.
    pub fn user_bytes(&self) -> u64 {
        self.user_bytes
    }

    /// Appends one request to `out` and returns how many commands it has.
    pub fn write(&mut self, out: &mut Vec<u8>) -> u64 {
        let request = &self.requests[self.rng.usize(..self.requests.len())];
        let start = out.len();
        out.extend_from_slice(&request.bytes);
        let (mut key, mut item, mut place) = (0, 0, 0);
        for &(offset, hole) in &request.holes {
            let number = match hole {
                Hole::Key => {
                    key = self.rng.u64(..self.keys);
                    key
                }
                Hole::Next => {
                    key = self.next;
                    self.next += 1;
                    key
                }
                Hole::Same => key,
                Hole::Item => {
                    item = self.rng.u64(..self.items);
                    item
                }
                Hole::Serial => {
                    item = self.next;
                    self.next += 1;
                    item
                }
                Hole::Again => item,
                Hole::Owner => {
                    (key, place) = (self.next / self.items, self.next % self.items);
                    self.next += 1;
                    key
                }
                Hole::Place => place,
                Hole::Small => self.rng.u64(100..1000),
            };
            write_digits(&mut out[start + offset..][..hole.width()], number);
        }
        self.user_bytes += request.user_bytes;
        request.commands
    }
}

/// Fills `digits` with the low digits of `number`.
fn write_digits(digits: &mut [u8], mut number: u64) {
    for digit in digits.iter_mut().rev() {
        *digit = b'0' + (number % 10) as u8;
        number /= 10;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn request(template: &mut Template) -> String {
        let mut out = Vec::new();
        template.write(&mut out);
        String::from_utf8(out).unwrap()
    }

    fn arguments(template: &mut Template) -> Vec<String> {
        request(template).lines().filter(|line| !line.starts_with(['*', '$'])).map(String::from).collect()
    }

    #[test]
    fn a_request_of_two_commands_is_appended_as_resp() {
        let mut template = Template::plain("INCR k:{next}; DEL {same}!").unwrap().starting_at(41);
        let mut out = b"before".to_vec();
        assert_eq!(template.write(&mut out), 2);
        assert_eq!(out, b"before*2\r\n$4\r\nINCR\r\n$10\r\nk:00000041\r\n*2\r\n$3\r\nDEL\r\n$9\r\n00000041!\r\n");
        assert_eq!(arguments(&mut template), ["INCR", "k:00000042", "DEL", "00000042!"]);
    }

    #[test]
    fn a_repetition_fills_each_hole_anew() {
        let mut template = Template::plain("MSET 2x {next} v").unwrap();
        assert_eq!(arguments(&mut template), ["MSET", "00000000", "v", "00000001", "v"]);
    }

    #[test]
    fn random_keys_cover_the_key_count_and_no_more() {
        let mut template = Template::new("GET {key}", 3, Sizes::Fixed(0)).unwrap();
        let keys: BTreeSet<String> = (0..100).map(|_| arguments(&mut template).remove(1)).collect();
        assert_eq!(Vec::from_iter(keys), ["00000000", "00000001", "00000002"]);
    }

    #[test]
    fn items_fill_one_key_after_another() {
        let mut template = Template::plain("SADD {owner} {place}").unwrap().with_items(2);
        let filled = [(); 3].map(|()| arguments(&mut template)[1..].join(" "));
        assert_eq!(filled, ["00000000 00000000", "00000000 00000001", "00000001 00000000"]);
    }

    #[test]
    fn a_key_and_an_item_are_repeated_apart() {
        let mut template = Template::new("X {key} {item} {same} {again}", 1000, Sizes::Fixed(0)).unwrap().with_items(9);
        let words = arguments(&mut template);
        assert_ne!(words[1], words[2]);
        assert_eq!(words[1..3], words[3..]);
    }

    #[test]
    fn small_numbers_have_no_leading_zero() {
        let mut template = Template::plain("SETBIT k {small} 1").unwrap();
        assert!((0..1000).all(|_| (100..1000).contains(&arguments(&mut template)[2].parse::<u32>().unwrap())));
    }

    #[test]
    fn alternatives_are_drawn_by_weight() {
        let mut template = Template::plain("9: GET key:1 | SET key:1 v").unwrap();
        let sets = (0..10_000).filter(|_| arguments(&mut template)[0] == "SET").count();
        assert!((900..1100).contains(&sets), "{sets}");
    }

    #[test]
    fn user_bytes_are_the_keys_and_values_of_every_size() {
        let mut template = Template::new("SET k:{next} {value} EX 100", 1, Sizes::Between(10, 1000)).unwrap();
        let lengths: Vec<u64> = (0..5000).map(|_| arguments(&mut template)[2].len() as u64).collect();
        assert_eq!((lengths.iter().min(), lengths.iter().max()), (Some(&10), Some(&1000)));
        assert_eq!(template.user_bytes(), 5000 * 10 + lengths.iter().sum::<u64>());
    }

    #[test]
    fn a_malformed_template_is_refused() {
        for text in ["", "GET {keys}", "GET {key", "GET a;", "0: GET a"] {
            assert!(Template::plain(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_literal_is_one_argument_whatever_it_holds() {
        let mut request = Vec::new();
        Template::with_literals("EVAL $body $", 1, Sizes::Fixed(0), &[("body", b"a; {b}")])
            .unwrap()
            .write(&mut request);
        assert_eq!(request, b"*3\r\n$4\r\nEVAL\r\n$6\r\na; {b}\r\n$1\r\n$\r\n");
    }
}

//! The server as it would be if it ran one request at a time, by one clock.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::support::Value;

/// A set that nobody changes, with none of the other sets' members. It makes a union long enough to be a job.
pub const LARGE_SET: &str = "large";
pub const LARGE_SET_MEMBERS: usize = 1500;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Data {
    Number(i64),
    List(VecDeque<i64>),
    Set(BTreeSet<i64>),
}

/// The last bytes of a key and of a field, which tell those of one history apart. A field counts as a key.
type Name = [Option<u8>; 2];

/// Each key's data and deadline. The checker copies and compares this millions of times.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Model(BTreeMap<Name, (Data, Option<i64>)>);

fn name(key: &str, field: &str) -> Name {
    [key, field].map(|word| word.bytes().last())
}

fn number(word: &str) -> i64 {
    word.parse().unwrap()
}

fn bulk(number: Option<i64>) -> Value {
    number.map_or(Value::Null, |number| Value::bulk(number.to_string()))
}

fn count(count: usize) -> Value {
    Value::Int(count as i64)
}

impl Model {
    pub fn deadlines(&self) -> impl Iterator<Item = i64> {
        self.0.values().filter_map(|&(_, deadline)| deadline)
    }

    /// A key lives through the millisecond of its deadline.
    pub fn expire(&mut self, now: i64) {
        self.0.retain(|_, (_, deadline)| deadline.is_none_or(|deadline| deadline >= now));
    }

    /// The reply has [`Value::Null`] for any kind of nil. A command that blocks takes effect when it stops waiting.
    pub fn run(&mut self, command: &[&str], now: i64) -> Value {
        match *command {
            ["GET", key] => bulk(self.number(name(key, ""))),
            ["MGET", ref keys @ ..] => Value::Array(keys.iter().map(|key| bulk(self.number(name(key, "")))).collect()),
            ["EXISTS", ref keys @ ..] => count(keys.iter().filter(|&&key| self.0.contains_key(&name(key, ""))).count()),
            ["DEL", ref keys @ ..] => count(keys.iter().filter_map(|&key| self.0.remove(&name(key, ""))).count()),
            ["MSET", ref pairs @ ..] => {
                pairs.chunks(2).for_each(|pair| self.set(name(pair[0], ""), number(pair[1])));
                Value::ok()
            }
            ["SET", key, value, "GET", "PXAT", deadline] => {
                let old = self.number(name(key, ""));
                self.set(name(key, ""), number(value));
                self.limit(name(key, ""), number(deadline), now);
                bulk(old)
            }
            ["SET", key, _, "NX", "PXAT", _] if self.0.contains_key(&name(key, "")) => Value::Null,
            ["SET", key, value, "NX", "PXAT", deadline] => {
                self.set(name(key, ""), number(value));
                self.limit(name(key, ""), number(deadline), now);
                Value::ok()
            }
            ["INCR", key] => {
                let sum = self.number(name(key, "")).unwrap_or(0) + 1;
                self.0.entry(name(key, "")).or_insert((Data::Number(0), None)).0 = Data::Number(sum);
                Value::Int(sum)
            }
            ["PEXPIREAT", key, deadline] => count(self.limit(name(key, ""), number(deadline), now).into()),
            ["RENAME", from, to] => {
                let Some(moved) = self.0.remove(&name(from, "")) else { return Value::Error("ERR no such key".into()) };
                self.0.insert(name(to, ""), moved);
                Value::ok()
            }
            ["HSETEX", key, "PXAT", deadline, "FIELDS", "1", field, value] => {
                self.set(name(key, field), number(value));
                self.limit(name(key, field), number(deadline), now);
                count(1)
            }
            ["HMGET", key, ref fields @ ..] => {
                Value::Array(fields.iter().map(|field| bulk(self.number(name(key, field)))).collect())
            }
            ["RPUSH", key, element] => count(self.push(key, number(element))),
            ["LRANGE", key, "0", "-1"] => {
                self.with_list(key, |list| Value::Array(list.iter().map(|&element| bulk(Some(element))).collect()))
            }
            ["LPOP", key] => bulk(self.with_list(key, VecDeque::pop_front)),
            ["BLPOP", ref keys @ .., _] => {
                let popped = keys.iter().find_map(|key| Some((key, self.with_list(key, VecDeque::pop_front)?)));
                popped.map_or(Value::Null, |(key, element)| Value::Array(vec![Value::bulk(key), bulk(Some(element))]))
            }
            ["BLMOVE", from, to, "LEFT", "RIGHT", _] => {
                bulk(self.with_list(from, VecDeque::pop_front).inspect(|&element| _ = self.push(to, element)))
            }
            ["SADD", key, member] => count(self.with_set(key, |set| set.insert(number(member))).into()),
            ["SREM", key, member] => count(self.with_set(key, |set| set.remove(&number(member))).into()),
            ["SMOVE", from, to, member] => {
                let was_there = self.with_set(from, |set| set.remove(&number(member)));
                self.with_set(to, |set| set.extend(was_there.then(|| number(member))));
                count(was_there.into())
            }
            ["SMISMEMBER", key, ref members @ ..] => self.with_set(key, |set| {
                Value::Array(members.iter().map(|member| count(set.contains(&number(member)).into())).collect())
            }),
            ["SUNIONSTORE", to, LARGE_SET, ref keys @ ..] => {
                let union: BTreeSet<_> = keys.iter().flat_map(|key| self.with_set(key, |set| set.clone())).collect();
                self.with_set(to, |set| set.clone_from(&union));
                count(LARGE_SET_MEMBERS + union.len())
            }
            _ => panic!("the model does not know {command:?}"),
        }
    }

    fn number(&self, name: Name) -> Option<i64> {
        let Data::Number(number) = self.0.get(&name)?.0 else { panic!("{name:?} is not a string") };
        Some(number)
    }

    fn set(&mut self, name: Name, number: i64) {
        self.0.insert(name, (Data::Number(number), None));
    }

    /// Gives a key a deadline, and says whether it was there. One that has come removes it at once.
    fn limit(&mut self, name: Name, deadline: i64, now: i64) -> bool {
        let Some((data, _)) = self.0.remove(&name) else { return false };
        if deadline > now {
            self.0.insert(name, (data, Some(deadline)));
        }
        true
    }

    fn push(&mut self, key: &str, element: i64) -> usize {
        self.with_list(key, |list| {
            list.push_back(element);
            list.len()
        })
    }

    fn with_list<T>(&mut self, key: &str, work: impl FnOnce(&mut VecDeque<i64>) -> T) -> T {
        self.with(key, Data::List(VecDeque::new()), |data| match data {
            Data::List(list) => work(list),
            _ => panic!("{key} is not a list"),
        })
    }

    fn with_set<T>(&mut self, key: &str, work: impl FnOnce(&mut BTreeSet<i64>) -> T) -> T {
        self.with(key, Data::Set(BTreeSet::new()), |data| match data {
            Data::Set(set) => work(set),
            _ => panic!("{key} is not a set"),
        })
    }

    /// A collection exists only while it is not `empty`.
    fn with<T>(&mut self, key: &str, empty: Data, work: impl FnOnce(&mut Data) -> T) -> T {
        let (mut data, deadline) = self.0.remove(&name(key, "")).unwrap_or((empty.clone(), None));
        let result = work(&mut data);
        if data != empty {
            self.0.insert(name(key, ""), (data, deadline));
        }
        result
    }
}

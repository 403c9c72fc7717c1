//! A census, as tables and as JSON.

use insight::census::{BANDS, Census, Key, MAX_WHOLE_NAME, Tally};
use insight::text::{duration, human, percent, share, shown};
use serde_json::{Value, json};

const BAND_NAMES: [&str; BANDS.len()] =
    ["up to 1 minute", "up to 1 hour", "up to 1 day", "up to 7 days", "up to 30 days", "longer"];

pub struct Report {
    pub census: Census,
    /// In Unix milliseconds. Lifetimes count from then.
    pub written: i64,
    pub file_bytes: u64,
}

/// Figures are aligned to the right. The last column is a name of any length.
fn table<const N: usize>(title: &str, heads: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = [heads.map(String::from)].into_iter().chain(rows).collect();
    let widths: Vec<_> = (0..N - 1).map(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0)).collect();
    let line = |row: &[String; N]| {
        let figures: String = row.iter().zip(&widths).map(|(cell, width)| format!("  {cell:>width$}")).collect();
        format!("{figures}  {}\n", row[N - 1])
    };
    if rows.len() == 1 { String::new() } else { format!("\n{title}\n{}", rows.iter().map(line).collect::<String>()) }
}

/// Any bytes as ASCII, with the escapes that `redis-cli` reads between double quotes.
fn escaped(name: &[u8]) -> String {
    let quoted = resp::quote(name);
    quoted[1..quoted.len() - 1].into()
}

fn tally_json(label: &str, name: impl Into<Value>, tally: Tally) -> Value {
    let Tally { keys, bytes, keys_without_ttl, bytes_without_ttl } = tally;
    json!({
        label: name.into(),
        "keys": keys,
        "bytes": bytes,
        "keys-without-ttl": keys_without_ttl,
        "bytes-without-ttl": bytes_without_ttl,
    })
}

impl Report {
    fn seconds_to(&self, time: i64) -> i64 {
        time.saturating_sub(self.written) / 1000
    }

    fn lifetimes(&self) -> impl Iterator<Item = (&'static str, Tally)> {
        let Tally { keys_without_ttl, bytes_without_ttl, .. } = self.census.total;
        let endless = Tally { keys: keys_without_ttl, bytes: bytes_without_ttl, keys_without_ttl, bytes_without_ttl };
        let bands = BAND_NAMES.into_iter().zip(self.census.by_lifetime);
        [("expired", self.census.expired)].into_iter().chain(bands).chain([("none", endless)])
    }

    fn tallies(&self, title: &str, label: &str, rows: impl Iterator<Item = (String, Tally)>) -> String {
        let row = |(name, tally): (String, Tally)| {
            let shares = [share(tally.bytes, self.census.total.bytes), share(tally.keys_without_ttl, tally.keys)];
            let [of_bytes, endless] = shares.map(percent);
            [tally.keys.to_string(), human(tally.bytes), of_bytes, endless, name]
        };
        table(title, ["keys", "bytes", "share", "no TTL", label], rows.filter(|(_, tally)| tally.keys > 0).map(row))
    }

    fn keys(&self, title: &str, keys: Vec<&Key>) -> String {
        let row = |key: &Key| {
            let left = |deadline| self.seconds_to(deadline).try_into().map_or("expired".into(), duration);
            let elements = key.elements.map_or("-".into(), |count| count.to_string());
            let ttl = key.deadline.map_or("none".into(), left);
            [human(key.bytes), elements, key.kind.into(), ttl, key.db.to_string(), shown(&key.name)]
        };
        table(title, ["bytes", "elements", "type", "TTL", "db", "key"], keys.into_iter().map(row))
    }

    pub fn text(&self) -> String {
        let census = &self.census;
        let [bytes, file_bytes] = [census.total.bytes, self.file_bytes].map(human);
        let waves = census.waves(1.0).into_iter().map(|wave| {
            let pattern = shown(wave.pattern.as_deref().unwrap_or(b"*"));
            [wave.keys.to_string(), human(wave.bytes), duration(self.seconds_to(wave.began) as u64), pattern]
        });
        [
            format!("{} keys with {bytes} of names and contents, in a file of {file_bytes}.\n", census.total.keys),
            "A server needs more memory than that. TTLs count from when the file was written.\n".into(),
            self.keys("Biggest keys", census.biggest()),
            self.keys("Most elements", census.longest()),
            self.tallies("Prefixes", "pattern", census.prefixes().into_iter().map(|(name, sum)| (shown(&name), sum))),
            self.tallies("TTLs", "TTL", self.lifetimes().map(|(name, sum)| (name.into(), sum))),
            table("Waves of expiry (estimated)", ["keys", "bytes", "after", "pattern"], waves),
            self.tallies("Types", "type", census.by_kind.iter().map(|(&kind, &sum)| (kind.into(), sum))),
            self.tallies("Databases", "db", census.by_database.iter().map(|(db, &sum)| (db.to_string(), sum))),
        ]
        .concat()
    }

    pub fn json(&self) -> Value {
        let census = &self.census;
        let key = |key: &Key| {
            json!({
                "key": escaped(&key.name[..key.name.len().min(MAX_WHOLE_NAME)]),
                "key-is-cut": key.name.len() > MAX_WHOLE_NAME,
                "db": key.db,
                "type": key.kind,
                "bytes": key.bytes,
                "elements": key.elements,
                "ttl-seconds": key.deadline.map(|deadline| self.seconds_to(deadline)),
            })
        };
        let waves = census.waves(1.0).into_iter().map(|wave| {
            json!({
                "began": wave.began,
                "ended": wave.ended,
                "keys": wave.keys,
                "bytes": wave.bytes,
                "pattern": wave.pattern.as_deref().map(escaped),
                "estimated": true,
            })
        });
        let prefixes =
            census.prefixes().into_iter().map(|(pattern, sum)| tally_json("pattern", escaped(&pattern), sum));
        json!({
            "written": self.written,
            "file-bytes": self.file_bytes,
            "keys": census.total.keys,
            "bytes": census.total.bytes,
            "biggest": Value::from_iter(census.biggest().into_iter().map(key)),
            "most-elements": Value::from_iter(census.longest().into_iter().map(key)),
            "prefixes": Value::from_iter(prefixes),
            "ttls": Value::from_iter(self.lifetimes().map(|(name, sum)| json!({"ttl": name, "keys": sum.keys, "bytes": sum.bytes}))),
            "waves": Value::from_iter(waves),
            "types": Value::from_iter(census.by_kind.iter().map(|(&kind, &sum)| tally_json("type", kind, sum))),
            "databases": Value::from_iter(census.by_database.iter().map(|(&db, &sum)| tally_json("db", db, sum))),
        })
    }
}

//! `key-rule`: what is asked of the keys that match a pattern.

use crate::syntax::Syntax;
use crate::{Declaration, Place, Settings};

pub(crate) const KEY_RULE: &str = "key-rule";

/// Far above what anybody writes by hand. Matching a key takes time by the patterns' total length at worst.
const MAX_RULES: usize = 1000;
const MAX_PATTERN: usize = 512;
/// A century.
const MAX_SECONDS: i64 = 100 * 365 * 86_400;
const MAX_JITTER: i64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quota {
    Bytes(u64),
    /// Of the limit on the data.
    Percent(u8),
}

/// An option that is `None` is left to less specific rules.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KeyRule {
    pub pattern: Vec<u8>,
    pub protect: Option<bool>,
    pub quota: Option<Quota>,
    /// Seconds.
    pub default_ttl: Option<u64>,
    pub max_ttl: Option<u64>,
    /// Percent.
    pub ttl_jitter: Option<u64>,
    pub max_size: Option<u64>,
    pub max_elements: Option<u64>,
    pub compress: Option<bool>,
}

fn number(option: &str, syntax: Syntax, word: Option<&[u8]>) -> Result<u64, String> {
    let canonical = syntax.normalize(KEY_RULE, word.ok_or_else(|| format!("'{option}' needs a value"))?);
    let digits = canonical.map_err(|error| format!("'{option}': {error}"))?;
    Ok(String::from_utf8_lossy(&digits).parse().expect("the syntax is a number's"))
}

impl KeyRule {
    /// Reads a pattern and its options. An error names the cause.
    pub fn parse(words: &[impl AsRef<[u8]>]) -> Result<KeyRule, String> {
        const BYTES: Syntax = Syntax::Memory(1, i64::MAX as u64);
        const SECONDS: Syntax = Syntax::Integer(1, MAX_SECONDS);
        let [pattern, _, ..] = words else { return Err("a rule needs a pattern and at least one option".into()) };
        let mut rule = KeyRule { pattern: pattern.as_ref().into(), ..KeyRule::default() };
        if !(1..=MAX_PATTERN).contains(&rule.pattern.len()) {
            return Err(format!("a pattern has from 1 to {MAX_PATTERN} bytes"));
        }
        let mut words = words[1..].iter().map(AsRef::as_ref).peekable();
        while let Some(word) = words.next() {
            let option = &word[..word.len().min(64)].to_ascii_lowercase().escape_ascii().to_string();
            let mut switch = || {
                let answer = words.next_if(|it| it.eq_ignore_ascii_case(b"yes") || it.eq_ignore_ascii_case(b"no"));
                answer.is_none_or(|it| it.eq_ignore_ascii_case(b"yes"))
            };
            let is_repeated = match &option[..] {
                "protect" => rule.protect.replace(switch()).is_some(),
                "compress" => rule.compress.replace(switch()).is_some(),
                "quota" => {
                    let word = words.next();
                    let quota = match word.and_then(|word| word.strip_suffix(b"%")) {
                        Some(digits) => Quota::Percent(number(option, Syntax::Integer(1, 100), Some(digits))? as u8),
                        None => Quota::Bytes(number(option, BYTES, word)?),
                    };
                    rule.quota.replace(quota).is_some()
                }
                "default-ttl" => rule.default_ttl.replace(number(option, SECONDS, words.next())?).is_some(),
                "max-ttl" => rule.max_ttl.replace(number(option, SECONDS, words.next())?).is_some(),
                "ttl-jitter" => {
                    let digits = words.next().map(|word| word.strip_suffix(b"%").unwrap_or(word));
                    rule.ttl_jitter.replace(number(option, Syntax::Integer(0, MAX_JITTER), digits)?).is_some()
                }
                "max-size" => rule.max_size.replace(number(option, BYTES, words.next())?).is_some(),
                "max-elements" => {
                    rule.max_elements.replace(number(option, Syntax::Integer(1, i64::MAX), words.next())?).is_some()
                }
                _ => {
                    return Err(format!(
                        "unknown option '{option}'; the options are protect, quota, default-ttl, max-ttl, ttl-jitter, \
                         max-size, max-elements and compress"
                    ));
                }
            };
            if is_repeated {
                return Err(format!("'{option}' is given twice"));
            }
        }
        if rule.default_ttl.zip(rule.max_ttl).is_some_and(|(default, most)| default > most) {
            return Err("'default-ttl' is longer than 'max-ttl'".into());
        }
        Ok(rule)
    }

    /// Each option that is set, with its value.
    pub fn options(&self) -> Vec<(&'static str, String)> {
        let switch = |is_on: Option<bool>| is_on.map(|is_on| if is_on { "yes" } else { "no" }.to_owned());
        let number = |number: Option<u64>| number.map(|number| number.to_string());
        let quota = self.quota.map(|quota| match quota {
            Quota::Bytes(bytes) => bytes.to_string(),
            Quota::Percent(percent) => format!("{percent}%"),
        });
        let all = [
            ("protect", switch(self.protect)),
            ("quota", quota),
            ("default-ttl", number(self.default_ttl)),
            ("max-ttl", number(self.max_ttl)),
            ("ttl-jitter", number(self.ttl_jitter)),
            ("max-size", number(self.max_size)),
            ("max-elements", number(self.max_elements)),
            ("compress", switch(self.compress)),
        ];
        all.into_iter().filter_map(|(option, value)| Some((option, value?))).collect()
    }

    /// What [`Self::parse`] reads.
    pub fn words(&self) -> Vec<Vec<u8>> {
        let options = self.options().into_iter().flat_map(|(option, value)| [option.into(), value]);
        [self.pattern.clone()].into_iter().chain(options.filter(|word| word != "yes").map(String::into_bytes)).collect()
    }
}

impl Settings {
    /// A later line for the same pattern takes the earlier one's place.
    pub fn key_rules(&self) -> Result<Vec<KeyRule>, String> {
        let mut rules = Vec::<KeyRule>::new();
        for Declaration { place, words } in &self.key_rules {
            let rule = KeyRule::parse(words).map_err(|why| format!("{place}: '{KEY_RULE}': {why}"))?;
            rules.retain(|other| other.pattern != rule.pattern);
            rules.push(rule);
            if rules.len() > MAX_RULES {
                return Err(format!("there may be at most {MAX_RULES} key rules"));
            }
        }
        Ok(rules)
    }

    /// These settings with another rule for a pattern, or with none.
    pub fn with_key_rule(&self, pattern: &[u8], rule: Option<&KeyRule>) -> Settings {
        let mut changed = self.clone();
        changed.key_rules.retain(|old| old.words[0] != pattern);
        changed.key_rules.extend(rule.map(|rule| Declaration { place: Place::Running, words: rule.words() }));
        changed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<KeyRule, String> {
        KeyRule::parse(&line.split(' ').collect::<Vec<_>>())
    }

    #[test]
    fn a_rule_reads_back_from_its_words() {
        let rule =
            parse("a:* PROTECT Quota 2MB ttl-jitter 10% compress no max-size 1k max-elements 7 max-ttl 9").unwrap();
        assert_eq!(
            rule.words().join(&b' '),
            b"a:* protect quota 2097152 max-ttl 9 ttl-jitter 10 max-size 1000 max-elements 7 compress no"
        );
        assert_eq!(KeyRule::parse(&rule.words()), Ok(rule));
    }

    #[test]
    fn a_bad_rule_is_refused_with_its_cause() {
        for (line, cause) in [
            ("a", "at least one option"),
            (" protect", "from 1 to 512 bytes"),
            ("a keep", "unknown option 'keep'"),
            ("a quota", "'quota' needs a value"),
            ("a quota 101%", "between 1 and 100"),
            ("a max-ttl 0", "'max-ttl': "),
            ("a max-size big", "'max-size': "),
            ("a protect protect", "given twice"),
            ("a default-ttl 9 max-ttl 8", "longer than"),
        ] {
            assert!(parse(line).is_err_and(|why| why.contains(cause)), "{line}: {:?}", parse(line));
        }
    }
}

//! The longest common subsequence of two strings.
//!
//! The textbook table holds, for each pair of prefixes, the length of their longest common subsequence. Neighbouring
//! cells differ by at most one, so a row can be kept as a bit for each cell, and one addition works out 64 cells of
//! the next row (Crochemore et al., 2001). Its carries are the differences between the two rows. The longer string
//! lies along the rows, so that the words are full, and the table is filled in strips one word wide.

use resp::{Args, Reply};

use super::arguments::{integer, is, longest_string};
use super::strings::frozen::Frozen;
use crate::command::{Command, KeySpec, flags};
use crate::context::{Context, Job, Step};
use crate::error::{Error, Outcome};

const WORD: usize = u64::BITS as usize;
/// The size of a cell in Redis's table, by which it decides what is too large.
const REDIS_CELL_BYTES: usize = 4;
/// Words filled, or cells traced, in one step.
const STEP_WORK: usize = 16 * 1024;

pub(super) const COMMANDS: &[Command] = &[Command::new("lcs", -3, lcs)
    .flags(flags!(Flags: READONLY))
    .categories(flags!(Categories: STRING))
    .keys(&[KeySpec::at(1, flags!(KeyUse: RO ACCESS)), KeySpec::at(2, flags!(KeyUse: RO ACCESS))])
    .docs(
        "key1 key2 [LEN] [IDX] [MINMATCHLEN length] [WITHMATCHLEN]",
        "Finds the most bytes that two strings both have in the same order.",
    )];

#[derive(Default)]
struct Options {
    only_length: bool,
    indexes: bool,
    shortest_run: usize,
    run_lengths: bool,
}

impl Options {
    fn parse(words: Args<'_>) -> Outcome<Options> {
        let (mut options, mut words) = (Options::default(), words.iter());
        while let Some(word) = words.next() {
            if is(word, "LEN") {
                options.only_length = true;
            } else if is(word, "IDX") {
                options.indexes = true;
            } else if is(word, "WITHMATCHLEN") {
                options.run_lengths = true;
            } else if is(word, "MINMATCHLEN") {
                options.shortest_run = integer(words.next().ok_or(Error::Syntax)?)?.max(0) as usize;
            } else {
                return Err(Error::Syntax);
            }
        }
        if options.only_length && options.indexes {
            return Err(Error::Said("ERR If you want both the length and indexes, please just use IDX."));
        }
        Ok(options)
    }
}

fn lcs(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let mut read = |at: usize| {
        cx.keys
            .read_string(&args[at])
            .map(Frozen::of)
            .or(Err(Error::Said("ERR The specified keys must contain string values")))
    };
    let strings = [read(1)?, read(2)?];
    let options = Options::parse(args.skip(3))?;
    let [a, b] = strings.each_ref().map(|string| string.bytes().len());
    if (a + 1).saturating_mul(b + 1).saturating_mul(REDIS_CELL_BYTES) > longest_string(cx) {
        return Err(Error::Said("ERR Insufficient memory, transient memory for LCS exceeds proto-max-bulk-len"));
    }
    let (rows, words) = (a.min(b), a.min(b) * a.max(b).div_ceil(WORD));
    if words * size_of::<u64>() > cx.keys.limits.spare {
        return Err(Error::Said("ERR Insufficient memory, failed allocating transient memory for LCS"));
    }
    let (table, carries) = (Vec::with_capacity(words), vec![false; rows]);
    cx.defer(Search { strings, options, table, words, carries, untraced: [a, b], runs: Vec::new() });
    Ok(())
}

/// Bytes of the subsequence that lie together in both strings.
struct Run {
    starts: [usize; 2],
    len: usize,
}

struct Search {
    strings: [Frozen; 2],
    options: Options,
    /// Strip by strip, a bit for each cell: whether it would be less without the last byte of the second prefix.
    table: Vec<u64>,
    /// The length of the finished table.
    words: usize,
    /// For each row, what it carries into the next strip.
    carries: Vec<bool>,
    /// The prefixes whose subsequence is still to be traced.
    untraced: [usize; 2],
    /// From the end backwards.
    runs: Vec<Run>,
}

impl Search {
    /// Whether it is the first string that lies along the rows.
    fn is_transposed(&self) -> bool {
        self.strings[0].bytes().len() > self.strings[1].bytes().len()
    }

    fn fill(&mut self) {
        let transposed = self.is_transposed();
        let [down, along] = [transposed, !transposed].map(|second| self.strings[usize::from(second)].bytes());
        let strips = along.chunks(WORD).skip(self.table.len() / down.len());
        let mut columns_of = [0u64; 256];
        for strip in strips.take(STEP_WORK.div_ceil(down.len() + WORD)) {
            strip.iter().enumerate().for_each(|(column, &byte)| columns_of[usize::from(byte)] |= 1 << column);
            // The cells that equal the one before them in the row.
            let mut level = u64::MAX;
            self.table.extend(down.iter().zip(&mut self.carries).map(|(&byte, carry)| {
                let matched = level & columns_of[usize::from(byte)];
                let sum;
                (sum, *carry) = level.carrying_add(matched, *carry);
                let carried = matched | level & !sum;
                level = sum | level & !matched;
                if transposed { carried } else { !level }
            }));
            strip.iter().for_each(|&byte| columns_of[usize::from(byte)] = 0);
        }
    }

    /// Walks back through the table. Where there is a choice, it shortens the second prefix, as Redis does.
    fn trace(&mut self) {
        let ([a, b], transposed) = (self.strings.each_ref().map(Frozen::bytes), self.is_transposed());
        for _ in 0..STEP_WORK {
            let [Some(i), Some(j)] = self.untraced.map(|len| len.checked_sub(1)) else { return };
            if a[i] == b[j] {
                let later = self.runs.pop_if(|run| run.starts == self.untraced).map_or(0, |run| run.len);
                self.runs.push(Run { starts: [i, j], len: later + 1 });
                self.untraced = [i, j];
            } else {
                let (row, column) = if transposed { (j, i) } else { (i, j) };
                let needs_second = self.table[column / WORD * self.carries.len() + row] >> (column % WORD) & 1 == 1;
                self.untraced[usize::from(!needs_second)] -= 1;
            }
        }
    }

    fn reply(&self, reply: &mut Reply) {
        let len = self.runs.iter().map(|run| run.len).sum();
        if self.options.only_length {
            return reply.count(len);
        }
        if !self.options.indexes {
            let parts = self.runs.iter().rev().flat_map(|run| &self.strings[0].bytes()[run.starts[0]..][..run.len]);
            return reply.bulk(&parts.copied().collect::<Vec<_>>());
        }
        let runs = self.runs.iter().filter(|run| run.len >= self.options.shortest_run);
        reply.map(2);
        reply.bulk(b"matches");
        reply.array(runs.clone().count());
        for run in runs {
            reply.array(2 + usize::from(self.options.run_lengths));
            for start in run.starts {
                reply.array(2);
                reply.count(start);
                reply.count(start + run.len - 1);
            }
            if self.options.run_lengths {
                reply.count(run.len);
            }
        }
        reply.bulk(b"len");
        reply.count(len);
    }
}

impl Job for Search {
    fn step(&mut self, cx: &mut Context<'_>) -> Step {
        if self.table.len() < self.words {
            self.fill();
        } else if !self.untraced.contains(&0) {
            self.trace();
        } else {
            self.reply(cx.reply);
            return Step::Done;
        }
        Step::More
    }

    fn memory(&self) -> usize {
        let strings: usize = self.strings.iter().map(Frozen::memory).sum();
        strings + size_of_val(&self.table[..]) + self.carries.len() + size_of_val(&self.runs[..])
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::Rig;

    /// The textbook method, which keeps a whole subsequence for each cell.
    fn plain(a: &str, b: &str) -> String {
        let mut row = vec![String::new(); b.len() + 1];
        for x in a.chars() {
            let above = row.clone();
            for (j, y) in b.chars().enumerate() {
                let longer = if above[j + 1].len() > row[j].len() { &above[j + 1] } else { &row[j] };
                row[j + 1] = if x == y { format!("{}{x}", above[j]) } else { longer.clone() };
            }
        }
        row.swap_remove(b.len())
    }

    #[test]
    fn the_bit_table_picks_the_same_subsequence_as_the_plain_one() {
        let (mut rig, mut random) = (Rig::new(""), fastrand::Rng::with_seed(1));
        for _ in 0..100 {
            let [a, b]: [String; 2] =
                [(); 2].map(|()| (0..random.usize(..200)).map(|_| random.char('a'..'f')).collect());
            let expected = plain(&a, &b);
            let replies = rig.call(&format!("MSET a '{a}' b '{b}'\nLCS a b"));
            assert_eq!(replies, format!("+OK ${} {expected}", expected.len()).trim_end(), "{a} {b}");
        }
    }

    #[test]
    fn runs_are_listed_from_the_end_and_short_ones_left_out() {
        assert_eq!(
            Rig::new("").call("MSET a abXcYdef b abcZdef\nLCS a b IDX MINMATCHLEN 2 WITHMATCHLEN"),
            "+OK *4 $7 matches *2 *3 *2 :5 :7 *2 :4 :6 :3 *3 *2 :0 :1 *2 :0 :1 :2 $3 len :6"
        );
    }

    #[test]
    fn the_size_limit_is_that_of_redis() {
        let mut rig = Rig::new("");
        assert_eq!(rig.call("SETRANGE k 11583 x\nLCS k k LEN"), ":11584 :11584");
        assert!(rig.call("APPEND k x\nLCS k k LEN").ends_with("exceeds proto-max-bulk-len"));
    }
}

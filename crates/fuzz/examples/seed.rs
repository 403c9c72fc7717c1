//! Writes each target's seeds, and a dictionary of the words in them, under `fuzz/corpus`.

use std::collections::BTreeSet;
use std::path::Path;
use std::{fs, io};

/// Where the checks of numbers tend to be wrong.
const EDGES: &str = "-1 255 65536 2147483648 4294967295 9223372036854775807 -9223372036854775808 18446744073709551615";

fn main() -> io::Result<()> {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fuzz/corpus");
    for target in plimsoll_fuzz::TARGETS {
        let (dir, seeds) = (corpus.join(target.name), (target.seeds)());
        fs::create_dir_all(&dir)?;
        for (number, seed) in seeds.iter().enumerate() {
            fs::write(dir.join(format!("seed-{number}")), seed)?;
        }
        let words = seeds.iter().flat_map(|seed| seed.split(|byte| !byte.is_ascii_graphic() || b"\"\\".contains(byte)));
        let words: BTreeSet<_> = words.chain(EDGES.split(' ').map(str::as_bytes)).collect();
        let entries = words.iter().filter(|word| (2..40).contains(&word.len())).map(|word| resp::quote(word) + "\n");
        fs::write(dir.with_extension("dict"), entries.collect::<String>())?;
    }
    Ok(())
}

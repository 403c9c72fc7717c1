//! `PFSELFTEST`: the encodings and the estimator, checked on the instructions that this processor is given.

use super::dense;
use super::registers::{Mark, REGISTERS, Registers, histogram};
use super::sketch::{Draft, Sketch};
use crate::error::{Error, Outcome};

/// Few enough to take about a millisecond, and enough to leave the sparse encoding.
const CHECKPOINTS: [u32; 5] = [1, 10, 100, 1000, 10_000];
const SPARSE_LIMIT: usize = 3000;
/// Six standard errors.
const TOLERANCE: f64 = 6.0 * 1.04 / REGISTERS.isqrt() as f64;

pub(super) fn run(seed: u64) -> Outcome {
    let mut random = fastrand::Rng::with_seed(seed);
    check_packing(&mut random)?;
    check_counting(&mut random)
}

fn require(holds: bool, otherwise: &'static str) -> Outcome {
    if holds { Ok(()) } else { Err(Error::Said(otherwise)) }
}

fn check_packing(random: &mut fastrand::Rng) -> Outcome {
    let registers: Registers = std::array::from_fn(|_| random.u8(..64));
    let (mut body, mut unpacked, mut counts) = ([0; dense::LEN], [0; REGISTERS], [0; 64]);
    dense::pack(&registers, &mut body);
    dense::merge(&body, &mut unpacked);
    let each_reads_back = (0..REGISTERS).all(|index| dense::get(&body, index) == registers[index]);
    require(each_reads_back && unpacked == registers, "TESTFAILED packed registers read back differently")?;
    registers.iter().for_each(|&register| counts[usize::from(register)] += 1);
    require(histogram(&registers) == counts, "TESTFAILED registers are miscounted")
}

fn check_counting(random: &mut fastrand::Rng) -> Outcome {
    let (mut buffer, mut plain) = (Vec::new(), [0; REGISTERS]);
    let mut draft = Draft::new(Sketch::EMPTY, &mut buffer)?;
    for added in 1..=CHECKPOINTS[CHECKPOINTS.len() - 1] {
        let mark = Mark::of(&random.u64(..).to_le_bytes());
        draft.raise(mark, SPARSE_LIMIT)?;
        plain[mark.index] = mark.rank.max(plain[mark.index]);
        if CHECKPOINTS.contains(&added) {
            require(draft.sketch().registers()? == plain, "TESTFAILED an encoding lost a register")?;
            let error = (draft.sketch().count()? - i64::from(added)).abs() as f64;
            require(error <= (f64::from(added) * TOLERANCE).ceil(), "TESTFAILED the estimate is too far out")?;
        }
    }
    Ok(())
}

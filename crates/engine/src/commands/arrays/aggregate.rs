//! `AROP`.

use std::ops::Range;

use collections::{Array, End};
use pages::Arena;
use resp::{Args, LongDouble, Reply, parse_i64};

use super::Span;
use super::doubles::number;
use crate::commands::arguments::{is, keyword};
use crate::commands::derived::{self, Answer, Derivation, Effort, Sources};
use crate::commands::strings::frozen::Frozen;
use crate::context::{Context, Step};
use crate::error::{Error, Outcome};

/// The work of a step, and of an element, in bytes compared.
const STEP_FUEL: usize = 256 * 1024;
const ELEMENT_COST: usize = 256;
/// A number that is longer, or has an exponent, may take big integers to read.
const MAX_EVERYDAY_NUMBER: usize = 28;

type Combine = fn(i64, i64) -> i64;

/// An operation, with what it has come to so far. Values that are no numbers are passed over.
enum Figure {
    /// The sum is kept in an integer for as long as that is exact.
    WholeSum(Option<i64>),
    /// `None` is NaN.
    Sum(Option<LongDouble>),
    Extreme(End, Option<LongDouble>),
    Bits(Combine, Option<i64>),
    Matches(Frozen, usize),
}

impl Figure {
    /// Returns what that cost, beyond [`ELEMENT_COST`].
    fn add(&mut self, value: &[u8]) -> usize {
        let (whole, mut cost) = (parse_i64(value), 0);
        let mut number = || {
            whole.map(LongDouble::from_i64).or_else(|| {
                let number = number(value);
                let is_unusual = value.len() > MAX_EVERYDAY_NUMBER || value.iter().any(|byte| b"eE".contains(byte));
                let is_numeral = matches!(value, [b'+' | b'-' | b'.' | b'0'..=b'9', ..]);
                cost = if is_unusual && is_numeral { STEP_FUEL / 16 } else { 4 * ELEMENT_COST };
                number
            })
        };
        match self {
            Figure::WholeSum(sum) => match whole.and_then(|whole| whole.checked_add(sum.unwrap_or(0))) {
                Some(total) => *sum = Some(total),
                None => {
                    if let Some(number) = number() {
                        *self = Figure::Sum(sum.map_or(Some(number), |sum| LongDouble::from_i64(sum).plus(number)));
                    }
                }
            },
            Figure::Sum(sum) => *sum = number().map_or(*sum, |number| sum.and_then(|sum| sum.plus(number))),
            Figure::Extreme(end, best) => {
                let beats = |new| best.is_none_or(|old| if *end == End::Front { new < old } else { new > old });
                *best = number().filter(|&new| beats(new)).or(*best);
            }
            Figure::Bits(combine, bits) => {
                if let Some(new) = whole.or_else(|| number()?.truncated()) {
                    *bits = Some(bits.map_or(new, |old| combine(old, new)));
                }
            }
            Figure::Matches(wanted, count) => {
                *count += usize::from(value == wanted.bytes());
                return value.len().min(wanted.bytes().len());
            }
        }
        cost
    }
}

pub(super) fn arop(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (key, span, name) = (&args[1], Span::parse(args)?, &args[4]);
    let bits: [(_, Combine); 3] = [("AND", |a, b| a & b), ("OR", |a, b| a | b), ("XOR", |a, b| a ^ b)];
    let figure = if is(name, "MATCH") {
        let wanted = args.get(5).filter(|_| args.len() == 6);
        let wanted = wanted.ok_or(Error::Said("ERR MATCH requires a value argument"))?;
        Some(Figure::Matches(Frozen::of_argument(cx, wanted), 0))
    } else if let Some(end) = keyword(name, &[("MIN", End::Front), ("MAX", End::Back)]) {
        Some(Figure::Extreme(end, None))
    } else if let Some(combine) = keyword(name, &bits) {
        Some(Figure::Bits(combine, None))
    } else if is(name, "SUM") {
        Some(Figure::WholeSum(None))
    } else if is(name, "USED") {
        None
    } else {
        return Err(Error::Said("ERR unknown operation"));
    };
    if args.len() > 5 && !is(name, "MATCH") {
        return Err(Error::Arity("arop"));
    }
    let Some(figure) = figure else {
        cx.reply.count(cx.keys.view::<Array>(key)?.ranks(span.indexes).len());
        return Ok(());
    };
    derived::answer(cx, [key].into_iter(), Aggregate { span, ranks: 0..0, figure })
}

struct Aggregate {
    span: Span,
    /// Those that are still to be added.
    ranks: Range<usize>,
    figure: Figure,
}

impl Aggregate {
    fn advance(&mut self, sources: Sources<'_>) -> Outcome<Step> {
        let (mut elements, mut cost) = (sources.get(0).view::<Array>()?.items(self.ranks.clone(), self.span.from), 0);
        while cost < STEP_FUEL
            && let Some((_, value)) = elements.next()
        {
            cost += ELEMENT_COST + self.figure.add(&value);
            super::pass_one(&mut self.ranks, self.span.from);
        }
        Ok(if self.ranks.is_empty() { Step::Done } else { Step::More })
    }
}

impl Derivation for Aggregate {
    /// How long the values are shows only in reading them, so this takes the first step.
    fn begin(&mut self, sources: Sources<'_>) -> Outcome<Effort> {
        self.ranks = sources.get(0).view::<Array>()?.ranks(self.span.indexes.clone());
        Ok(if self.advance(sources)? == Step::Done { Effort::Brief } else { Effort::Long })
    }

    fn step(&mut self, sources: Sources<'_>, _: &Arena) -> Outcome<Step> {
        self.advance(sources)
    }

    fn memory(&self) -> usize {
        if let Figure::Matches(wanted, _) = &self.figure { wanted.memory() - wanted.kept() } else { 0 }
    }

    fn kept(&self) -> usize {
        if let Figure::Matches(wanted, _) = &self.figure { wanted.kept() } else { 0 }
    }
}

impl Answer for Aggregate {
    fn reply(&mut self, _: Sources<'_>, reply: &mut Reply) {
        match self.figure {
            Figure::WholeSum(Some(sum)) => reply.bulk(LongDouble::from_i64(sum).to_general().as_bytes()),
            Figure::Sum(Some(number)) | Figure::Extreme(_, Some(number)) => reply.bulk(number.to_general().as_bytes()),
            Figure::Sum(None) => reply.bulk(b"nan"),
            Figure::Bits(_, Some(bits)) => reply.integer(bits),
            Figure::Matches(_, count) => reply.count(count),
            Figure::WholeSum(None) | Figure::Extreme(_, None) | Figure::Bits(_, None) => reply.null(),
        }
    }
}

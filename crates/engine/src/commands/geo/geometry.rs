//! Points, their scores, and the scores that a search must visit.
//!
//! The map is a grid of 2^26 by 2^26 cells, and a score interleaves the bits of a cell's column and row. So a cell of
//! any coarser grid is one range of scores. The order of the arithmetic matters: it gives Redis's bits.

use std::f64::consts::{FRAC_PI_2, PI};
use std::ops::{Range, RangeInclusive};

/// In metres, as all lengths here are.
const EARTH_RADIUS: f64 = 6_372_797.560_856;
/// Half the width of the Mercator map.
const HALF_MAP: f64 = 20_037_726.37;
const DEGREE: f64 = PI / 180.0;
/// The bits of a column or a row in the finest grid.
const FINEST: u32 = 26;
/// Degrees, about a centimetre, by which the reach of a shape is widened to allow for rounding.
const MARGIN: f64 = 1e-7;
/// The most cells in which the reach of a shape is checked.
const MAX_COVER: usize = 16;

const LONGITUDE: Axis = Axis { limit: 180.0 };
const LATITUDE: Axis = Axis { limit: 85.051_128_78 };
/// Standard geohashes reach the poles.
const FULL_LATITUDE: Axis = Axis { limit: 90.0 };

/// Degrees from `-limit` to `limit`.
#[derive(Clone, Copy)]
struct Axis {
    limit: f64,
}

impl Axis {
    /// Which of 2^bits parts holds a coordinate. The limit itself falls in one more part, beyond the last.
    fn part(self, degrees: f64, bits: u32) -> u32 {
        ((self.clamp(degrees) + self.limit) / (2.0 * self.limit) * f64::from(1 << bits)) as u32
    }

    fn parts(self, degrees: &Range<f64>, bits: u32) -> RangeInclusive<u32> {
        self.part(degrees.start, bits)..=self.part(degrees.end, bits)
    }

    fn extent(self, part: u32, bits: u32) -> Range<f64> {
        let edge = |part: f64| part / f64::from(1 << bits) * (2.0 * self.limit) - self.limit;
        edge(part.into())..edge(f64::from(part) + 1.0)
    }

    fn middle(self, part: u32) -> f64 {
        let extent = self.extent(part, FINEST);
        self.clamp((extent.start + extent.end) / 2.0)
    }

    fn clamp(self, degrees: f64) -> f64 {
        degrees.clamp(-self.limit, self.limit)
    }
}

/// Masks of alternating runs of ones and zeros, 32 bits long in the first and one bit in the last.
const STRIPES: [u64; 6] =
    [u32::MAX as u64, u64::MAX / 0x1_0001, u64::MAX / 0x101, u64::MAX / 0x11, u64::MAX / 5, u64::MAX / 3];

fn interleave(column: u32, row: u32) -> u64 {
    let spread = |bits: u32| (1..6).fold(u64::from(bits), |bits, at| (bits | bits << (32 >> at)) & STRIPES[at]);
    spread(column) << 1 | spread(row)
}

fn even_bits(bits: u64) -> u32 {
    (0..5).rev().fold(bits & STRIPES[5], |bits, at| (bits | bits >> (16 >> at)) & STRIPES[at]) as u32
}

/// The scores in a cell of the grid that has 2^bits cells each way.
fn cell_scores(column: u32, row: u32, bits: u32) -> Range<u64> {
    let (cell, shift) = (interleave(column, row), 2 * (FINEST - bits));
    cell << shift..(cell + 1) << shift
}

/// In degrees, and on the map.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Point {
    pub longitude: f64,
    pub latitude: f64,
}

impl Point {
    /// `None` off the map, which stops short of the poles.
    pub fn new(longitude: f64, latitude: f64) -> Option<Point> {
        (longitude.abs() <= LONGITUDE.limit && latitude.abs() <= LATITUDE.limit)
            .then_some(Point { longitude, latitude })
    }

    /// The middle of a score's cell. Any score gives some point.
    pub fn from_score(score: u64) -> Point {
        Point { longitude: LONGITUDE.middle(even_bits(score >> 1)), latitude: LATITUDE.middle(even_bits(score)) }
    }

    /// It has 52 bits, except on the map's northern and eastern edges.
    pub fn score(self) -> u64 {
        self.hash(LATITUDE)
    }

    fn hash(self, latitude: Axis) -> u64 {
        interleave(LONGITUDE.part(self.longitude, FINEST), latitude.part(self.latitude, FINEST))
    }

    /// The standard geohash. There are bits for ten characters, and the last is always `0`.
    pub fn geohash(self) -> [u8; 11] {
        const ALPHABET: &[u8; 32] = b"0123456789bcdefghjkmnpqrstuvwxyz";
        let hash = self.hash(FULL_LATITUDE);
        std::array::from_fn(|at| if at < 10 { ALPHABET[(hash >> (47 - 5 * at) & 31) as usize] } else { b'0' })
    }

    /// Along a great circle, by the haversine formula.
    pub fn distance(self, other: Point) -> f64 {
        let across = ((other.longitude * DEGREE - self.longitude * DEGREE) / 2.0).sin();
        if across == 0.0 {
            return self.distance_north_or_south(other);
        }
        let (from, to) = (self.latitude * DEGREE, other.latitude * DEGREE);
        let up = ((to - from) / 2.0).sin();
        // Rounding can take the sum past one for opposite points.
        2.0 * EARTH_RADIUS * (up * up + from.cos() * to.cos() * across * across).sqrt().min(1.0).asin()
    }

    fn distance_north_or_south(self, other: Point) -> f64 {
        EARTH_RADIUS * (other.latitude * DEGREE - self.latitude * DEGREE).abs()
    }
}

/// No length is negative or NaN.
#[derive(Clone, Copy, Debug)]
pub(super) enum Shape {
    Circle { radius: f64 },
    Box { width: f64, height: f64 },
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Area {
    pub centre: Point,
    pub shape: Shape,
}

impl Area {
    /// A point's distance from the centre, if it is inside. A box's width is measured at the point's latitude.
    pub fn distance_if_inside(&self, point: Point) -> Option<f64> {
        let centre = self.centre;
        match self.shape {
            Shape::Circle { radius } => Some(centre.distance(point)).filter(|&distance| distance <= radius),
            Shape::Box { width, height } => (point.distance_north_or_south(centre) <= height / 2.0
                && point.distance(Point { longitude: centre.longitude, ..point }) <= width / 2.0)
                .then(|| centre.distance(point)),
        }
    }

    /// Ranges that do not overlap, and hold the score of every point inside. Those that Redis scans come first, in its
    /// order. They can fall short near the map's edges and for vast shapes, and then more follow.
    pub fn score_ranges(&self) -> Vec<Range<u64>> {
        let (mut ranges, bits) = self.neighbourhood();
        for cell in self.cover(bits) {
            add_missing(&mut ranges, cell);
        }
        ranges
    }

    /// How far the shape reaches east, north, and at most.
    fn reach(&self) -> (f64, f64, f64) {
        match self.shape {
            Shape::Circle { radius } => (radius, radius, radius),
            Shape::Box { width, height } => {
                let (east, north) = (width / 2.0, height / 2.0);
                (east, north, (east * east + north * north).sqrt())
            }
        }
    }

    /// The centre's cell and those of its eight neighbours that seem to be needed, and the bits of their grid.
    fn neighbourhood(&self) -> (Vec<Range<u64>>, u32) {
        /// Steps east and north.
        const ORDER: [(i32, i32); 9] = [(0, 0), (0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1)];
        let (Point { longitude, latitude }, (east, north, furthest)) = (self.centre, self.reach());
        let rise = north / EARTH_RADIUS / DEGREE;
        let poleward = if latitude < 0.0 { latitude - rise } else { latitude + rise };
        let run = east / EARTH_RADIUS / (poleward * DEGREE).cos() / DEGREE;
        let sides = |bits| {
            let columns = Side::new(LONGITUDE, longitude, run, bits);
            (columns, Side::new(LATITUDE, latitude, rise, bits))
        };

        let doublings = (0..=FINEST + 3).take_while(|&times| furthest * f64::from(1 << times) < HALF_MAP).count();
        let coarser = 1 + usize::from(latitude.abs() > 66.0) + usize::from(latitude.abs() > 80.0);
        let mut bits = (doublings.saturating_sub(coarser) as u32).clamp(1, FINEST);
        let (mut columns, mut rows) = sides(bits);
        if bits > 1 && (columns.falls_short() || rows.falls_short()) {
            bits -= 1;
            (columns, rows) = sides(bits);
        }

        let mut ranges = Vec::with_capacity(ORDER.len());
        for (east, north) in ORDER.into_iter().filter(|&(east, north)| columns.needs(east) && rows.needs(north)) {
            add_missing(&mut ranges, cell_scores(columns.part(east), rows.part(north), bits));
        }
        (ranges, bits)
    }

    /// Degrees of longitude that no point inside is further from the centre than, given the same for latitude.
    fn true_run(&self, rise: f64) -> f64 {
        let (latitude, angle) = (self.centre.latitude.abs(), self.reach().0 / EARTH_RADIUS);
        let radians = match self.shape {
            Shape::Circle { .. } if latitude + rise >= 90.0 => PI,
            Shape::Circle { .. } => (angle.sin() / (latitude * DEGREE).cos()).min(1.0).asin(),
            Shape::Box { .. } => {
                let narrowest = (LATITUDE.clamp(latitude + rise) * DEGREE).cos();
                2.0 * ((angle / 2.0).min(FRAC_PI_2).sin() / narrowest).min(1.0).asin()
            }
        };
        radians / DEGREE + MARGIN
    }

    /// A few cells, of at most `bits` bits, that are sure to hold the whole shape.
    fn cover(&self, mut bits: u32) -> impl Iterator<Item = Range<u64>> {
        let Point { longitude, latitude } = self.centre;
        let rise = self.reach().1 / EARTH_RADIUS / DEGREE + MARGIN;
        let run = self.true_run(rise);
        // What passes the date line comes round on the other side.
        let columns = move |bits| {
            let spans =
                [0.0, -360.0, 360.0].into_iter().map(move |turn| longitude + turn - run..longitude + turn + run);
            let on_map = spans.filter(|span| span.start <= LONGITUDE.limit && span.end >= -LONGITUDE.limit);
            on_map.flat_map(move |span| LONGITUDE.parts(&span, bits))
        };
        let cells = move |bits| {
            let rows = LATITUDE.parts(&(latitude - rise..latitude + rise), bits);
            rows.flat_map(move |row| columns(bits).map(move |column| cell_scores(column, row, bits)))
        };
        while bits > 1 && cells(bits).nth(MAX_COVER).is_some() {
            bits -= 1;
        }
        cells(bits)
    }
}

/// A neighbourhood along one axis.
struct Side {
    axis: Axis,
    bits: u32,
    middle: u32,
    wanted: Range<f64>,
}

impl Side {
    fn new(axis: Axis, centre: f64, reach: f64, bits: u32) -> Side {
        Side { axis, bits, middle: axis.part(centre, bits), wanted: centre - reach..centre + reach }
    }

    /// The part that is a step from the middle one. A step off the map comes round on the other side.
    fn part(&self, step: i32) -> u32 {
        if step == 0 { self.middle } else { self.middle.wrapping_add_signed(step) % (1 << self.bits) }
    }

    fn extent(&self, step: i32) -> Range<f64> {
        self.axis.extent(self.part(step), self.bits)
    }

    fn falls_short(&self) -> bool {
        self.extent(1).end < self.wanted.end || self.extent(-1).start > self.wanted.start
    }

    fn needs(&self, step: i32) -> bool {
        let middle = self.extent(0);
        let is_spare = step < 0 && middle.start < self.wanted.start || step > 0 && middle.end > self.wanted.end;
        self.bits == 1 || !is_spare
    }
}

/// Appends the parts of `wanted` that are in none of `ranges`.
fn add_missing(ranges: &mut Vec<Range<u64>>, mut wanted: Range<u64>) {
    while !wanted.is_empty() {
        let overlapping = ranges.iter().filter(|range| range.start < wanted.end && range.end > wanted.start);
        let next = overlapping.min_by_key(|range| range.start).cloned().unwrap_or(wanted.end..wanted.end);
        if wanted.start < next.start {
            ranges.push(wanted.start..next.start);
        }
        wanted.start = next.end;
    }
}

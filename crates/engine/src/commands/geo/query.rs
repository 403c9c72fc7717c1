//! The arguments of a search, in each of its spellings.

use collections::{Sorted, View};
use resp::{Args, parse_f64};

use super::geometry::{Point, Shape};
use super::locate;
use crate::commands::arguments::{float, integer, is, keyword};
use crate::error::{Error, Outcome};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    /// `GEORADIUS`.
    AroundPoint,
    /// `GEORADIUSBYMEMBER`.
    AroundMember,
    /// `GEOSEARCH`, whose centre and shape are options.
    Search,
}

impl Form {
    /// Where the key to be searched stands.
    pub fn source(self, writes: bool) -> usize {
        if self == Form::Search && writes { 2 } else { 1 }
    }
}

pub(super) enum Centre {
    Point(Point),
    Member(Box<[u8]>),
}

impl Centre {
    /// `None` where there are no places, so that nothing can be found.
    pub fn among(&self, places: View<'_, Sorted>) -> Outcome<Option<Point>> {
        match self {
            _ if places.is_empty() => Ok(None),
            Centre::Point(point) => Ok(Some(*point)),
            Centre::Member(member) => {
                locate(places, member).map(Some).ok_or(Error::Said("ERR could not decode requested zset member"))
            }
        }
    }

    fn member(member: &[u8], places: View<'_, Sorted>) -> Outcome<Centre> {
        let centre = Centre::Member(member.into());
        centre.among(places).map(|_| centre)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    NearestFirst,
    FurthestFirst,
}

/// What is told or stored of each place that is found, beyond its name.
#[derive(Clone, Copy, Default)]
pub(super) struct Details {
    pub distance: bool,
    pub score: bool,
    pub position: bool,
}

impl Details {
    pub fn count(self) -> usize {
        usize::from(self.distance) + usize::from(self.score) + usize::from(self.position)
    }
}

pub(super) struct Query {
    pub centre: Centre,
    pub shape: Shape,
    /// Metres to the unit in which distances are given.
    pub unit: f64,
    pub order: Option<Order>,
    pub most: usize,
    /// Whether the search ends once it has that many, though better ones may be left.
    pub takes_any: bool,
    pub details: Details,
}

impl Query {
    /// Returns the destination too, if there is one. As in Redis, which error comes first depends on the places.
    pub fn parse<'a>(
        args: Args<'a>,
        form: Form,
        writes: bool,
        places: View<'_, Sorted>,
    ) -> Outcome<(Query, Option<&'a [u8]>)> {
        let (mut centre, mut extent, mut at) = match form {
            Form::AroundPoint => {
                (Some(Centre::Point(parse_point(&args[2], &args[3])?)), Some(parse_circle(&args[4], &args[5])?), 6)
            }
            Form::AroundMember => {
                let centre = Centre::member(&args[2], places)?;
                let [radius, unit] = if places.is_empty() { [&b"0"[..], b"m"] } else { [&args[3], &args[4]] };
                (Some(centre), Some(parse_circle(radius, unit)?), 5)
            }
            Form::Search => (None, None, form.source(writes) + 1),
        };
        let is_search = form == Form::Search;
        let (mut destination, mut stores_distance) = (args.get(1).filter(|_| is_search && writes), false);
        let (mut details, mut order, mut most, mut takes_any) = (Details::default(), None, None, false);
        while let Some(word) = args.get(at) {
            let rest = args.skip(at + 1);
            at += 1;
            // Whether the word is this keyword with so many words after it, which are then passed over.
            let mut takes = |name: &str, count: usize| {
                let matches = rest.len() >= count && is(word, name);
                at += if matches { count } else { 0 };
                matches
            };
            match word {
                _ if takes("WITHDIST", 0) => details.distance = true,
                _ if takes("WITHHASH", 0) => details.score = true,
                _ if takes("WITHCOORD", 0) => details.position = true,
                _ if takes("ANY", 0) => takes_any = true,
                _ if takes("ASC", 0) => order = Some(Order::NearestFirst),
                _ if takes("DESC", 0) => order = Some(Order::FurthestFirst),
                _ if takes("COUNT", 1) => {
                    let count = usize::try_from(integer(&rest[0])?).ok().filter(|&count| count > 0);
                    most = Some(count.ok_or(Error::Said("ERR COUNT must be > 0"))?);
                }
                _ if !is_search && writes && (takes("STORE", 1) || takes("STOREDIST", 1)) => {
                    (destination, stores_distance) = (rest.get(0), is(word, "STOREDIST"));
                }
                _ if !is_search => return Err(Error::Syntax),
                _ if writes && takes("STOREDIST", 0) => stores_distance = true,
                _ if !matches!(centre, Some(Centre::Point(_))) && takes("FROMMEMBER", 1) => {
                    centre = Some(Centre::member(&rest[0], places)?);
                }
                _ if !matches!(centre, Some(Centre::Member(_))) && takes("FROMLONLAT", 2) => {
                    centre = Some(Centre::Point(parse_point(&rest[0], &rest[1])?));
                }
                _ if !matches!(extent, Some((Shape::Box { .. }, _))) && takes("BYRADIUS", 2) => {
                    extent = Some(parse_circle(&rest[0], &rest[1])?);
                }
                _ if !matches!(extent, Some((Shape::Circle { .. }, _))) && takes("BYBOX", 3) => {
                    extent = Some(parse_box(&rest[0], &rest[1], &rest[2])?);
                }
                _ => return Err(Error::Syntax),
            }
        }

        if destination.is_some() && details.count() > 0 {
            let what = if is_search { "GEOSEARCHSTORE" } else { "STORE option in GEORADIUS" };
            return Err(Error::other(format_args!(
                "{what} is not compatible with WITHDIST, WITHHASH and WITHCOORD options"
            )));
        }
        let lacks = |what: &[u8]| Error::quoting(&[b"ERR exactly one of ", what, b" can be specified for ", &args[0]]);
        let centre = centre.ok_or_else(|| lacks(b"FROMMEMBER or FROMLONLAT"))?;
        let (shape, unit) = extent.ok_or_else(|| lacks(b"BYRADIUS and BYBOX"))?;
        if takes_any && most.is_none() {
            return Err(Error::Said("ERR the ANY argument requires COUNT argument"));
        }
        details.distance |= stores_distance;
        // An order decides which places a count keeps. Apart from that, a sorted set has its own.
        let order = match most {
            Some(_) if !takes_any => order.or(Some(Order::NearestFirst)),
            _ => order.filter(|_| destination.is_none()),
        };
        Ok((Query { centre, shape, unit, order, most: most.unwrap_or(usize::MAX), takes_any, details }, destination))
    }
}

pub(super) fn parse_point(longitude: &[u8], latitude: &[u8]) -> Outcome<Point> {
    let (longitude, latitude) = (float(longitude)?, float(latitude)?);
    Point::new(longitude, latitude)
        .ok_or_else(|| Error::other(format_args!("invalid longitude,latitude pair {longitude:.6},{latitude:.6}")))
}

/// In metres.
pub(super) fn parse_unit(word: &[u8]) -> Outcome<f64> {
    keyword(word, &[("M", 1.0), ("KM", 1000.0), ("FT", 0.3048), ("MI", 1609.34)])
        .ok_or(Error::Said("ERR unsupported unit provided. please use M, KM, FT, MI"))
}

/// The shape, and its unit.
fn parse_circle(radius: &[u8], unit: &[u8]) -> Outcome<(Shape, f64)> {
    let radius = parse_f64(radius).ok_or(Error::Said("ERR need numeric radius"))?;
    if radius < 0.0 {
        return Err(Error::Said("ERR radius cannot be negative"));
    }
    parse_unit(unit).map(|unit| (Shape::Circle { radius: radius * unit }, unit))
}

fn parse_box(width: &[u8], height: &[u8], unit: &[u8]) -> Outcome<(Shape, f64)> {
    let width = parse_f64(width).ok_or(Error::Said("ERR need numeric width"))?;
    let height = parse_f64(height).ok_or(Error::Said("ERR need numeric height"))?;
    if width < 0.0 || height < 0.0 {
        return Err(Error::Said("ERR height or width cannot be negative"));
    }
    parse_unit(unit).map(|unit| (Shape::Box { width: width * unit, height: height * unit }, unit))
}

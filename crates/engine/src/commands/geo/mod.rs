//! Places on the Earth, kept as the scores of a sorted set.

mod geometry;
mod query;
mod results;
mod search;
#[cfg(test)]
mod search_tests;
#[cfg(test)]
mod tests;

use collections::{Sorted, View};
use resp::{Args, Reply};

use self::geometry::Point;
use self::query::{Form, Query, parse_point, parse_unit};
use self::results::{Listing, Saving};
use super::derived;
use super::sorted_sets::Conditions;
use crate::command::{Aim, Command, Flags, Handler, KeySpec, KeyUse, Search, flags};
use crate::context::Context;
use crate::error::{Error, Outcome};
use crate::events::Event;

const fn command(name: &'static str, arity: i32, flags: Flags, handler: Handler) -> Command {
    Command::new(name, arity, handler).flags(flags).categories(flags!(Categories: GEO))
}

const READ: KeyUse = flags!(KeyUse: RO ACCESS);
const STORE: KeyUse = flags!(KeyUse: OW UPDATE);
const READS: &[KeySpec] = &[KeySpec::at(1, READ)];

const fn may_store(options: usize) -> [KeySpec; 3] {
    [
        READS[0],
        KeySpec::new(options, Search::After("STORE"), STORE),
        KeySpec::new(options, Search::After("STOREDIST"), STORE),
    ]
}

pub(super) const COMMANDS: &[Command] = &[
    command("geoadd", -5, flags!(Flags: WRITE DENYOOM STEADY), geoadd)
        .keys(&[KeySpec::at(1, flags!(KeyUse: RW UPDATE))])
        .aim(Aim::LastName)
        .docs(
            "key [NX|XX] [CH] longitude latitude member [longitude latitude member ...]",
            "Adds places, or moves them.",
        ),
    command("geopos", -2, flags!(Flags: READONLY STEADY), geopos)
        .keys(READS)
        .aim(Aim::Names(2, 1))
        .docs("key [member [member ...]]", "Reads the longitudes and latitudes of places."),
    command("geohash", -2, flags!(Flags: READONLY STEADY), geohash)
        .keys(READS)
        .aim(Aim::Names(2, 1))
        .docs("key [member [member ...]]", "Reads the standard geohashes of places."),
    command("geodist", -4, flags!(Flags: READONLY STEADY), geodist)
        .keys(READS)
        .aim(Aim::Names(2, 1))
        .docs("key member1 member2 [M|KM|FT|MI]", "Measures the distance between two places."),
    command("geosearch", -7, Flags::READONLY, |cx, args| search(cx, args, Form::Search, false)).keys(READS).docs(
        "key <FROMMEMBER member|FROMLONLAT longitude latitude> \
         <BYRADIUS radius <M|KM|FT|MI>|BYBOX width height <M|KM|FT|MI>> \
         [ASC|DESC] [COUNT count [ANY]] [WITHCOORD] [WITHDIST] [WITHHASH]",
        "Finds the places in a circle or a box.",
    ),
    command("geosearchstore", -8, flags!(Flags: WRITE DENYOOM), |cx, args| search(cx, args, Form::Search, true))
        .keys(&[KeySpec::at(1, STORE), KeySpec::at(2, READ)])
        .docs(
            "destination source <FROMMEMBER member|FROMLONLAT longitude latitude> \
             <BYRADIUS radius <M|KM|FT|MI>|BYBOX width height <M|KM|FT|MI>> \
             [ASC|DESC] [COUNT count [ANY]] [STOREDIST]",
            "Gives a key the places in a circle or a box.",
        ),
    command("georadius", -6, flags!(Flags: WRITE DENYOOM), |cx, args| search(cx, args, Form::AroundPoint, true))
        .keys(&may_store(6))
        .docs(
            "key longitude latitude radius <M|KM|FT|MI> [WITHCOORD] [WITHDIST] [WITHHASH] [COUNT count [ANY]] \
             [ASC|DESC] [STORE key|STOREDIST key]",
            "Finds or stores the places near a point.",
        ),
    command("georadius_ro", -6, Flags::READONLY, |cx, args| search(cx, args, Form::AroundPoint, false))
        .keys(READS)
        .docs(
            "key longitude latitude radius <M|KM|FT|MI> [WITHCOORD] [WITHDIST] [WITHHASH] [COUNT count [ANY]] \
             [ASC|DESC]",
            "Finds the places near a point.",
        ),
    command("georadiusbymember", -5, flags!(Flags: WRITE DENYOOM), |cx, args| {
        search(cx, args, Form::AroundMember, true)
    })
    .keys(&may_store(5))
    .docs(
        "key member radius <M|KM|FT|MI> [WITHCOORD] [WITHDIST] [WITHHASH] [COUNT count [ANY]] [ASC|DESC] \
             [STORE key|STOREDIST key]",
        "Finds or stores the places near another.",
    ),
    command("georadiusbymember_ro", -5, Flags::READONLY, |cx, args| search(cx, args, Form::AroundMember, false))
        .keys(READS)
        .docs(
            "key member radius <M|KM|FT|MI> [WITHCOORD] [WITHDIST] [WITHHASH] [COUNT count [ANY]] [ASC|DESC]",
            "Finds the places near another.",
        ),
];

fn locate(places: View<'_, Sorted>, member: &[u8]) -> Option<Point> {
    places.score(member).map(|score| Point::from_score(score as u64))
}

fn reply_point(reply: &mut Reply, point: Point) {
    reply.array(2);
    reply.double(point.longitude);
    reply.double(point.latitude);
}

/// A string with four decimal places, in either protocol.
fn reply_distance(reply: &mut Reply, distance: f64) {
    let (mut text, mut digits) = ([b'.'; 21], (distance * 1e4).round_ties_even() as u64);
    let (point, mut start) = (text.len() - 5, text.len());
    while digits > 0 || start >= point {
        start -= 1;
        if start != point {
            (text[start], digits) = (b'0' + (digits % 10) as u8, digits / 10);
        }
    }
    reply.bulk(&text[start..]);
}

fn geoadd(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let mut conditions = Conditions::default();
    let words = args.skip(2 + args.skip(2).iter().take_while(|word| conditions.accept(word)).count());
    if words.is_empty() || !words.len().is_multiple_of(3) || conditions.only_new && conditions.only_old {
        return Err(Error::Syntax);
    }
    let place = |at: usize| Ok((parse_point(&words[at], &words[at + 1])?.score() as f64, &words[at + 2]));
    let first = place(0)?;
    // The others are read twice, which spares a list of them.
    let others = (3..words.len()).step_by(3).map(place);
    others.clone().try_for_each(|place: Outcome<_>| place.map(drop))?;
    let places = [first].into_iter().chain(others.flatten());
    let count = cx.keys.change_as::<Sorted, _>(Event::Zadd, &args[1], |set| {
        Ok(places.filter(|&(score, member)| conditions.add(set, member, score)).count())
    })?;
    cx.reply.count(count);
    Ok(())
}

fn reply_each(cx: &mut Context<'_>, args: Args<'_>, found: fn(&mut Reply, Point), missing: fn(&mut Reply)) -> Outcome {
    let places = cx.keys.view(&args[1])?;
    cx.reply.array(args.len() - 2);
    for member in args.skip(2).iter() {
        match locate(places, member) {
            Some(point) => found(cx.reply, point),
            None => missing(cx.reply),
        }
    }
    Ok(())
}

fn geopos(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    reply_each(cx, args, reply_point, Reply::null_array)
}

fn geohash(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    reply_each(cx, args, |reply, point| reply.bulk(&point.geohash()), Reply::null)
}

fn geodist(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let unit = match args.len() {
        4 => 1.0,
        5 => parse_unit(&args[4])?,
        _ => return Err(Error::Syntax),
    };
    let places = cx.keys.view(&args[1])?;
    match locate(places, &args[2]).zip(locate(places, &args[3])) {
        Some((from, to)) => reply_distance(cx.reply, from.distance(to) / unit),
        None => cx.reply.null(),
    }
    Ok(())
}

fn search(cx: &mut Context<'_>, args: Args<'_>, form: Form, writes: bool) -> Outcome {
    let source = &args[form.source(writes)];
    let event = if form == Form::Search { Event::Geosearchstore } else { Event::Georadiusstore };
    let parsed = cx.keys.inspect(source).and_then(|places| Query::parse(args, form, writes, places));
    match parsed.inspect_err(|_| _ = cx.keys.read(source))? {
        (query, Some(destination)) => derived::store(cx, destination, [source].into_iter(), Saving::new(query, event)),
        (query, None) => derived::answer(cx, [source].into_iter(), Listing::new(query)),
    }
}

//! The geo commands of Redis 7.4.
//!
//! The order of places at the same distance is not defined, nor is the place of a score that is no geohash. So these
//! commands have keys of their own, in which no two members are likely to share a spot.
//!
//! Redis misses some places near the map's edges and in vast shapes, so no search goes there.

use super::collections::{self, attempt_on, crowd, element, read_whole, sample};
use super::{Draw, Session};
use crate::support::{Args, args};

/// In millionths of a degree: a city, the equator at Greenwich, both sides of the date line, and the far north.
const CENTRES: &[(i64, i64)] = &[
    (13_400_000, 38_100_000),
    (0, 0),
    (179_400_000, -20_000_000),
    (-179_400_000, -20_000_000),
    (60_000_000, 70_000_000),
];
const SPREAD: i64 = 500_000;

pub fn step(session: &mut Session, draw: &mut Draw) {
    let key = draw.pick(&["geo0", "geo0", "geo0", "geo2", "geo2", "geo2", "geo2", "geo:absent", "geo:string"]);
    if key == "geo:string" {
        session.send(args!["SET", key, "text"]);
    } else if key == "geo:absent" || draw.one_in(60) {
        session.send(args!["DEL", key]);
    }
    let command = match draw.below(32) {
        0..8 => {
            let most = draw.pick(&[0, 0, 2]);
            let add = draw.extend(args!["GEOADD", key], 0..=most, |draw| args![draw.pick(&["NX", "XX", "CH"])]);
            draw.extend(add, 1..=4, |draw| {
                [
                    position(draw),
                    args![if draw.one_in(2) { element(draw) } else { format!("m{}", draw.below(4)).into() }],
                ]
                .concat()
            })
        }
        8 => {
            let longitude = draw.pick(&["180", "-180", "0", "180.0001", "x", "nan"]);
            let latitude = draw.pick(&["85.05112878", "-85.05112878", "0", "85.06", "inf", ""]);
            session.send(args!["GEOADD", "geo:edge", longitude, latitude, "edge"]);
            session.send(args![draw.pick(&["GEOPOS", "GEOHASH", "ZSCORE"]), "geo:edge", "edge"]);
            return;
        }
        9 => {
            let places = crowd(draw, key.as_bytes()).into_iter().take(600);
            args!["GEOADD", key].into_iter().chain(places.flat_map(|it| [position(draw), vec![it]].concat())).collect()
        }
        10..13 => {
            let start = args![draw.pick(&["GEOPOS", "GEOHASH"]), key];
            draw.extend(start, 0..=3, |draw| args![member(draw)])
        }
        13..15 => {
            let distance = args!["GEODIST", key, member(draw), member(draw)];
            draw.extend(distance, 0..=1, |draw| args![unit(draw)])
        }
        15..29 => return search(session, draw, key),
        29 if !session.in_transaction() => {
            let all = [args!["GEOSEARCH", key, "FROMLONLAT"], position(draw), args!["BYRADIUS", 80, "km"]].concat();
            sample(session, [all.clone(), args!["COUNT", draw.pick(&[1, 3, 50]), "ANY"]].concat(), all, 1, false);
            return;
        }
        30 => args!["ZREM", key, member(draw)],
        _ => return read_whole(session, key.as_bytes()),
    };
    attempt_on(session, draw, key, command);
}

fn member(draw: &mut Draw) -> Vec<u8> {
    if draw.one_in(3) { element(draw) } else { format!("m{}", draw.below(4)).into() }
}

fn position(draw: &mut Draw) -> Args {
    let (longitude, latitude) = draw.pick(CENTRES);
    [longitude, latitude].map(|at| format!("{}", (at + draw.between(-SPREAD..=SPREAD)) as f64 / 1e6).into()).into()
}

fn unit(draw: &mut Draw) -> &'static str {
    if draw.one_in(30) { "yards" } else { draw.pick(&["km", "km", "km", "KM", "mi", "m", "ft"]) }
}

fn length(draw: &mut Draw) -> &'static str {
    let lengths: &[&str] = if draw.one_in(20) { &["-1", "x", ""] } else { &["0", "20", "55.5", "200", "200", "700"] };
    draw.pick(lengths)
}

fn search(session: &mut Session, draw: &mut Draw, key: &str) {
    let target = if draw.one_in(2) { "geo:found".into() } else { collections::key(draw, "zset") };
    let from_member = draw.one_in(3);
    let centre = match from_member {
        true => args![member(draw)],
        false if draw.one_in(25) => args![draw.pick(&["181", "x", "0"]), 86],
        false => position(draw),
    };
    let (mut command, stores) = if draw.one_in(2) {
        let name = if from_member { "GEORADIUSBYMEMBER" } else { "GEORADIUS" };
        let start = args![format!("{name}{}", draw.pick(&["", "", "_RO"])), key];
        let store = if draw.one_in(4) { args![draw.pick(&["STORE", "STOREDIST"]), target] } else { Vec::new() };
        let stores = !store.is_empty();
        ([start, centre, args![length(draw), unit(draw)], store].concat(), stores)
    } else {
        let stores = draw.one_in(4);
        let start = if stores { args!["GEOSEARCHSTORE", target, key] } else { args!["GEOSEARCH", key] };
        let from = [args![if from_member { "FROMMEMBER" } else { "FROMLONLAT" }], centre].concat();
        let (origins, shapes) = if draw.one_in(15) { (draw.below(3), draw.below(3)) } else { (1, 1) };
        let command = draw.extend(start, origins..=origins, |_| from.clone());
        let mut command = draw.extend(command, shapes..=shapes, |draw| match draw.below(2) {
            0 => args!["BYRADIUS", length(draw), unit(draw)],
            _ => args!["BYBOX", length(draw), length(draw), unit(draw)],
        });
        command.extend(draw.one_in(if stores { 2 } else { 30 }).then(|| "STOREDIST".into()));
        (command, stores)
    };
    let may_describe = !stores || draw.one_in(8);
    command = draw.extend(command, 0..=4, |draw| match draw.below(12) {
        0..6 if may_describe => args![draw.pick(&["WITHCOORD", "WITHDIST", "WITHHASH"])],
        6 | 7 => args!["COUNT", draw.pick(&["1", "2", "3", "10", "100", "0", "-1", "x"])],
        _ => args![draw.pick(&["ASC", "DESC"])],
    });
    // `ANY` leaves the choice to the server, unless the count has room for all.
    if draw.one_in(10) && !command.iter().any(|word| word == b"COUNT") {
        command.extend(if draw.one_in(5) { args!["ANY"] } else { args!["COUNT", 100_000, "ANY"] });
    }
    attempt_on(session, draw, key, command);
    if stores {
        read_whole(session, &target);
    }
}

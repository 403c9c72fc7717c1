//! The expected values are Redis's replies.

use super::geometry::{Area, Point, Shape};

fn stored(longitude: f64, latitude: f64) -> Point {
    Point::from_score(Point::new(longitude, latitude).unwrap().score())
}

/// The positions in `scores` of those inside, in the order in which a scan meets them.
fn search(area: Area, scores: &[u64]) -> Vec<usize> {
    let inside = |at: &usize| area.distance_if_inside(Point::from_score(scores[*at])).is_some();
    let mut sorted: Vec<_> = (0..scores.len()).filter(inside).collect();
    sorted.sort_by_key(|&at| scores[at]);
    let ranges = area.score_ranges();
    ranges.iter().flat_map(|range| sorted.iter().copied().filter(|&at| range.contains(&scores[at]))).collect()
}

#[test]
fn scores_positions_and_geohashes_are_those_of_redis() {
    for (given, score, position, geohash) in [
        ((13.361389, 38.115556), 3479099956230698, (13.361389338970184, 38.1155563954963), b"sqc8b49rny0"),
        ((-122.27652, 37.805186), 1367952638197536, (-122.27652043104172, 37.80518485897756), b"9q9p1d0znt0"),
        ((0.0, 0.0), 3377699720527872, (2.682209014892578e-6, 1.2673605809254695e-6), b"s0000000000"),
        ((180.0, 85.05112878), 13510798882111488, (180.0, 85.05112878), b"bp05b5048p0"),
        ((-180.0, -85.05112878), 0, (-179.99999731779099, -85.05112751263943), b"00bh0hbj200"),
    ] {
        assert_eq!(Point::new(given.0, given.1).unwrap().score(), score);
        let point = Point::from_score(score);
        assert_eq!(((point.longitude, point.latitude), &point.geohash()), (position, geohash));
    }
}

#[test]
fn no_point_lies_off_the_map() {
    assert_eq!([Point::new(180.001, 0.0), Point::new(0.0, -85.06), Point::new(f64::NAN, 0.0)], [None; 3]);
    assert_eq!(Some(Point::from_score(u64::MAX)), Point::new(180.0, 85.05112878));
}

#[test]
fn distances_are_those_of_redis() {
    for (longitude, latitude, metres) in
        [(13.361389, 38.115556, "0.0000"), (15.087269, 37.502669, "166274.1516"), (179.999, -10.0, "16620728.5839")]
    {
        assert_eq!(format!("{:.4}", stored(13.361389, 38.115556).distance(stored(longitude, latitude))), metres);
    }
}

#[test]
fn a_search_meets_points_in_the_order_of_redis() {
    let place = |at: i32| Point::new(9.0 + f64::from(at / 5) / 2.0, 44.0 + f64::from(at % 5) / 2.0).unwrap();
    let scores: Vec<_> = (0..25).map(|at| place(at).score()).collect();
    let found = |shape| search(Area { centre: place(12), shape }, &scores);
    assert_eq!(found(Shape::Circle { radius: 60e3 }), [12, 17, 13, 11, 7]);
    assert_eq!(
        found(Shape::Box { width: 170e3, height: 120e3 }),
        [1, 6, 2, 7, 11, 16, 21, 12, 17, 22, 3, 8, 13, 18, 23]
    );
}

#[test]
fn a_search_meets_every_point_inside_once() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut met = 0;
    for _ in 0..4000 {
        let mut coordinate = |limit: f64| {
            let inset = [0.0, random.f64().powi(8), random.f64()][random.usize(..3)];
            limit * (1.0 - inset) * if random.bool() { 1.0 } else { -1.0 }
        };
        let centre = Point::new(coordinate(180.0), coordinate(85.05112878)).unwrap();
        let size = 10f64.powf(8.7 * random.f64().sqrt() - 1.0);
        let boxed = Shape::Box { width: size * 4.0 * random.f64(), height: size * 2.0 * random.f64() };
        let area = Area { centre, shape: if random.bool() { Shape::Circle { radius: size } } else { boxed } };
        let nearby = |_| {
            let mut offset = |stretch: f64| (random.f64() * 2.0 - 1.0) * (size / 1e5 * stretch).min(180.0);
            let longitude = centre.longitude + offset(2.0 / centre.latitude.to_radians().cos());
            let longitude = if offset(1.0) > size / 1.1e5 { 180.0 } else { (longitude + 540.0) % 360.0 - 180.0 };
            Point::new(longitude, (centre.latitude + offset(1.0)).clamp(-85.05112878, 85.05112878)).unwrap().score()
        };
        let scores: Vec<_> = (0..100).map(nearby).collect();
        let mut found = search(area, &scores);
        found.sort();
        let inside = (0..scores.len()).filter(|&at| area.distance_if_inside(Point::from_score(scores[at])).is_some());
        assert_eq!(found, inside.collect::<Vec<_>>(), "{area:?}");
        met += found.len();
    }
    assert!(met > 50_000);
}

#[test]
fn shapes_of_no_size_and_of_endless_size_are_searched() {
    let centre = stored(10.0, 45.0);
    let scores = [centre.score(), stored(-170.0, -45.0).score()];
    for (size, expected) in [(0.0, 1), (f64::INFINITY, 2)] {
        for shape in [Shape::Circle { radius: size }, Shape::Box { width: size, height: size }] {
            assert_eq!(search(Area { centre, shape }, &scores).len(), expected);
        }
    }
}

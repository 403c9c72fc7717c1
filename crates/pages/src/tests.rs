//! Pages and their accounts.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::arena::class_for;
use crate::{Arena, MAX_UNSHARED, Page, Pool, Text};

fn arena() -> Arena {
    Arena::new(&Arc::new(Pool::default()), 0)
}

/// Bytes that are data, and bytes that only frozen versions keep.
fn accounts(arena: &Arena) -> (usize, usize) {
    while arena.pool().collect() {}
    arena.pool().settle();
    (arena.pool().paged() as usize, arena.pool().frozen())
}

fn family(arena: &Arena, texts: &[&[u8]]) -> Page {
    let mut parent = Page::new(arena, 100, 1);
    for (index, text) in texts.iter().enumerate() {
        parent.make_mut(arena).insert_child(index, Page::string(arena, Text::Bytes(text)));
    }
    parent
}

#[test]
fn each_size_has_one_class_that_holds_it_closely() {
    let mut last = (0, 0);
    for bytes in 1..2 * MAX_UNSHARED {
        let (size, class) = class_for(bytes);
        assert!(size >= bytes && size - bytes < (bytes / 16).max(64) + 64);
        assert_eq!(class_for(size), (size, class));
        assert_eq!(class, last.1 + usize::from(size != last.0));
        last = (size, class);
    }
}

#[test]
fn a_page_is_data_while_any_key_holds_it_and_then_the_clients() {
    let (arena, large) = (arena(), vec![7; 100_000]);
    let mut key = family(&arena, &[b"a", &large]);
    let [small, blob] = [0, 1].map(|index| key.children()[index].memory());
    let whole = key.size() + small + blob;
    let (twin, frozen) = (key.clone(), key.freeze());
    assert_eq!(accounts(&arena), (whole, 0));
    drop(key.make_mut(&arena).remove_child(1));
    assert_eq!(accounts(&arena), (whole + key.size(), 0));
    drop(twin);
    assert_eq!(accounts(&arena), (key.size() + small, key.size() + blob));
    drop(key);
    assert_eq!(accounts(&arena), (0, whole));
    let revived = frozen.children()[1].clone();
    drop(frozen);
    assert_eq!((accounts(&arena), &*revived.text()), ((blob, 0), &large[..]));
    drop(revived);
    assert_eq!(accounts(&arena), (0, 0));
}

#[test]
fn threads_that_let_go_together_free_everything_once() {
    let arena = arena();
    let keys: Vec<_> = (0..2000).map(|_| family(&arena, &[b"a", b"b", b"c"])).collect();
    let (twins, frozen) = (keys.clone(), keys.iter().map(Page::freeze).collect::<Vec<_>>());
    std::thread::scope(|scope| {
        scope.spawn(|| keys.into_iter().for_each(|key| (drop(key), arena.pool().collect()).0));
        scope.spawn(|| twins.into_iter().for_each(|mut twin| twin.make_mut(&arena).bytes().fill(1)));
        scope.spawn(|| frozen.into_iter().for_each(|version| assert_eq!(*version.children()[2].text(), *b"c")));
    });
    assert_eq!(accounts(&arena), (0, 0));
}

#[test]
fn a_copy_keeps_its_children_while_another_thread_frees_the_original() {
    let (arena, is_done) = (arena(), std::sync::atomic::AtomicBool::new(false));
    let mut key = Page::new(&arena, 600, 2);
    (0..64).for_each(|index| key.make_mut(&arena).insert_child(index, family(&arena, &[b"a"])));
    let before = accounts(&arena);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                arena.pool().collect();
            }
        });
        for _ in 0..50_000 {
            let _frozen = key.freeze();
            key.make_mut(&arena);
        }
        is_done.store(true, Relaxed);
    });
    assert_eq!(accounts(&arena), before);
}

#[test]
fn compaction_gives_back_what_scattered_frees_leave() {
    let (arena, mut random) = (arena(), fastrand::Rng::with_seed(1));
    let text = |number: usize| vec![number as u8; 100 + number % 7 * 300];
    let mut pages: Vec<_> =
        (0..20_000).map(|number| (number, Page::string(&arena, Text::Bytes(&text(number))))).collect();
    let pool = arena.pool();
    // A pass that has had nothing to do with what is freed next is left open.
    pages.retain(|_| random.bool());
    while pool.compaction_pass() == 0 {
        pool.compact_pages(0, 32);
    }
    pages.iter_mut().for_each(|(_, page)| page.relocate(&arena));
    pages.retain(|_| random.u8(..5) == 0);
    while pool.purge() || pool.compact_pages(pool.compaction_pass(), 32) {
        pages.iter_mut().for_each(|(_, page)| page.relocate(&arena));
    }
    assert!(pool.resident() < accounts(&arena).0 * 5 / 4, "{} are resident", pool.resident());
    assert!(pages.iter().all(|(number, page)| *page.text() == text(*number)));
}

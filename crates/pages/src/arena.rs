//! Where pages come from: slabs, each cut into pages of one size.
//!
//! A page can be freed by any thread, since a reply may outlive its key. So an arena has a lock, and each worker
//! allocates from an arena of its own.

#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};

use parking_lot::Mutex;
use rustix::param::page_size;

use crate::fetch::CACHE_LINE;
use crate::memcheck;
use crate::pool::{Pool, Span};

const ARENAS: usize = 64;
/// The arena whose pages are never data.
const SCRATCH: usize = ARENAS - 1;
const SLAB: usize = 256 * 1024;
/// Up to this size there is a class for each cache line. Past it there are sixteen to a doubling.
const FINE: usize = 2048;
/// How far an arena's own count may run ahead of the total that workers share.
const MAX_UNPUBLISHED: u64 = 16 * 1024;

/// The size of the pages that hold `bytes`, and the number of their class.
#[inline]
pub(crate) fn class_for(bytes: usize) -> (usize, usize) {
    let size = bytes.next_multiple_of(CACHE_LINE);
    if size <= FINE {
        return (size, size / CACHE_LINE);
    }
    let shift = (size - 1).ilog2() - 4;
    let steps = size.div_ceil(1 << shift);
    (steps << shift, steps + 16 * (shift - CACHE_LINE.ilog2()) as usize)
}

/// What stands in a slab's first cache line, so that a page needs nothing but its own address to be freed.
pub(crate) struct Label {
    /// The slab's span keeps it alive.
    pool: NonNull<Pool>,
    arena: usize,
    number: usize,
    /// Nothing is allocated from it, and its pages are moved out where they are met.
    pub condemned: AtomicBool,
}

impl Label {
    pub fn is_scratch(&self) -> bool {
        self.arena == SCRATCH
    }
    #[inline]
    pub fn pool(&self) -> &Pool {
        // SAFETY: A label is reached only through a page of its slab, whose span holds the pool.
        unsafe { self.pool.as_ref() }
    }
}

struct Slab {
    span: Span,
    size: usize,
    /// The offset of a freed page, which starts with that of the next. Zero ends the list.
    freed: usize,
    /// Where the pages that were never used begin.
    top: usize,
    used: usize,
    /// Its place in its class's list, if it is there.
    listed: Option<usize>,
}

impl Slab {
    fn label(&self) -> &Label {
        // SAFETY: The label was written when the slab was made, and is only ever shared.
        unsafe { self.span.start().cast().as_ref() }
    }

    fn has_room(&self) -> bool {
        self.freed != 0 || self.top + self.size <= SLAB
    }

    /// Pages that have been used and are free again.
    fn vacancies(&self) -> usize {
        (self.top - CACHE_LINE) / self.size - self.used
    }
}

#[derive(Default)]
struct Slabs {
    slabs: slab::Slab<Slab>,
    /// For each class, the slabs that have room. The last is used first.
    open: Vec<Vec<usize>>,
    /// The change to the data that the pool has not been told of.
    unpublished: i64,
}

impl Slabs {
    fn list(&mut self, number: usize) {
        let slab = &mut self.slabs[number];
        if slab.listed.is_none() && slab.has_room() && !slab.label().condemned.load(Relaxed) {
            let open = &mut self.open[class_for(slab.size).1];
            slab.listed = Some(open.len());
            open.push(number);
        }
    }

    fn unlist(&mut self, number: usize) {
        let Some(place) = self.slabs[number].listed.take() else { return };
        let open = &mut self.open[class_for(self.slabs[number].size).1];
        open.swap_remove(place);
        if let Some(&moved) = open.get(place) {
            self.slabs[moved].listed = Some(place);
        }
    }

    #[inline]
    fn count(&mut self, bytes: i64, is_data: bool, pool: &Pool) {
        if !is_data {
            pool.unheld.fetch_add(bytes as isize, Relaxed);
            return;
        }
        self.unpublished += bytes;
        if self.unpublished.unsigned_abs() > MAX_UNPUBLISHED {
            pool.add_paged(std::mem::take(&mut self.unpublished));
        }
    }

    fn vacant_bytes(&self) -> usize {
        self.slabs.iter().map(|(_, slab)| slab.vacancies() * slab.size).sum()
    }

    /// Condemns the emptiest slabs of each class, as far as the others have room for their pages.
    fn condemn(&mut self) {
        for class in 0..self.open.len() {
            let mut numbers = self.open[class].clone();
            numbers.sort_by_key(|&number| self.slabs[number].used);
            let mut vacancies: usize = numbers.iter().map(|&number| self.slabs[number].vacancies()).sum();
            for number in numbers {
                let slab = &self.slabs[number];
                // One that is mostly vacant is worth emptying even into a new slab.
                let is_sparse = slab.vacancies() > slab.used && slab.vacancies() * slab.size > 2 * page_size();
                let Some(left) = vacancies.checked_sub(slab.vacancies() + slab.used).or(is_sparse.then_some(0)) else {
                    break;
                };
                vacancies = left;
                slab.label().condemned.store(true, Relaxed);
                self.unlist(number);
            }
        }
    }

    fn pardon(&mut self) {
        let condemned = self.slabs.iter().filter(|(_, slab)| slab.label().condemned.swap(false, Relaxed));
        condemned.map(|(number, _)| number).collect::<Vec<_>>().into_iter().for_each(|number| self.list(number));
    }

    /// Gives up one slab that is empty, or what one has beyond its pages. False means that none had anything.
    fn trim(&mut self) -> bool {
        let has_excess = |slab: &Slab| slab.used == 0 || slab.span.resident() >= slab.top + page_size();
        let Some(number) = self.open.iter().flatten().copied().find(|&number| has_excess(&self.slabs[number])) else {
            return false;
        };
        let slab = &mut self.slabs[number];
        slab.span.trim_to(slab.top);
        if slab.used == 0 {
            self.unlist(number);
            self.slabs.remove(number);
        }
        true
    }
}

#[derive(Default)]
#[repr(align(128))]
struct Apart<T>(T);

#[derive(Default)]
struct Compaction {
    /// While a pass runs, the bytes of data when it began.
    began_at: Option<i64>,
    /// Vacant bytes that the last pass could not gain.
    leftover: usize,
}

pub(crate) struct Arenas {
    arenas: [Apart<Mutex<Slabs>>; ARENAS],
    data: Apart<AtomicI64>,
    compaction: Mutex<Compaction>,
    pass: AtomicU64,
}

impl Default for Arenas {
    fn default() -> Arenas {
        let arenas = std::array::from_fn(|_| Apart::default());
        Arenas { arenas, data: Apart::default(), compaction: Mutex::default(), pass: AtomicU64::new(0) }
    }
}

impl Pool {
    /// Bytes of pages that keys hold, or that are garbage of theirs. It is exact after [`Self::settle`].
    #[inline(always)]
    pub fn paged(&self) -> i64 {
        self.arenas.data.0.load(Relaxed)
    }

    #[inline]
    pub(crate) fn add_paged(&self, bytes: i64) {
        self.arenas.data.0.fetch_add(bytes, Relaxed);
    }

    pub fn settle(&self) {
        self.each_arena().for_each(|mut slabs| self.add_paged(std::mem::take(&mut slabs.unpublished)));
    }

    fn each_arena(&self) -> impl Iterator<Item = impl std::ops::DerefMut<Target = Slabs>> {
        self.arenas.arenas.iter().map(|arena| arena.0.lock())
    }

    /// The number of the latest pass of compaction, in which every collection is to be shown to
    /// [`crate::Page::relocate`] once.
    pub fn compaction_pass(&self) -> u64 {
        self.arenas.pass.load(Relaxed)
    }

    /// To be called when pass number `finished` has met every collection. Gives back what slabs can spare, or starts
    /// another pass if `least`/1024 of the pages are vacant. False means that there was nothing to do.
    pub fn compact_pages(&self, finished: u64, least: usize) -> bool {
        let mut compaction = self.arenas.compaction.lock();
        if finished != self.compaction_pass() || self.each_arena().any(|mut slabs| slabs.trim()) {
            return true;
        }
        let vacant: usize = self.each_arena().map(|slabs| slabs.vacant_bytes()).sum();
        if let Some(data) = compaction.began_at.take() {
            self.each_arena().for_each(|mut slabs| slabs.pardon());
            // What has been freed since it began was no part of its task.
            compaction.leftover = vacant.saturating_sub((data - self.paged()).max(0) as usize);
            return true;
        }
        compaction.leftover = compaction.leftover.min(vacant);
        let is_worth_it = vacant - compaction.leftover > self.paged().max(0) as usize / 1024 * least + page_size();
        if is_worth_it {
            compaction.began_at = Some(self.paged());
            self.each_arena().for_each(|mut slabs| slabs.condemn());
            self.arenas.pass.fetch_add(1, Relaxed);
        }
        is_worth_it
    }

    /// Lets compaction try again for one part in `divisor` of what it could not gain, which may have been shared then.
    pub fn retry_compaction(&self, divisor: usize) {
        let leftover = &mut self.arenas.compaction.lock().leftover;
        *leftover -= *leftover / divisor;
    }
}

/// One worker's source of pages.
#[derive(Clone)]
pub struct Arena {
    pool: Arc<Pool>,
    number: usize,
}

impl Arena {
    /// Workers that give the same number share an arena.
    pub fn new(pool: &Arc<Pool>, number: usize) -> Arena {
        Arena { pool: pool.clone(), number: number % SCRATCH }
    }

    /// For what a command builds in order to reply. Its pages count against clients, so no key may get one.
    pub fn scratch(pool: &Arc<Pool>) -> Arena {
        Arena { pool: pool.clone(), number: SCRATCH }
    }

    /// The arena that a slab belongs to.
    pub(crate) fn of(&self, label: &Label) -> Arena {
        Arena { pool: self.pool.clone(), number: label.arena }
    }

    pub fn pool(&self) -> &Arc<Pool> {
        &self.pool
    }

    /// Memory of at least `bytes`: its address, its size, and how far it is from its slab's label.
    pub(crate) fn allocate(&self, bytes: usize) -> (NonNull<u8>, usize, usize) {
        let (size, class) = class_for(bytes);
        let slabs = &mut *self.pool.arenas.arenas[self.number].0.lock();
        let number = slabs.open.get(class).and_then(|open| open.last().copied());
        let number = number.unwrap_or_else(|| self.add_slab(slabs, size, class));
        let slab = &mut slabs.slabs[number];
        let offset = if slab.freed != 0 { slab.freed } else { slab.top };
        // SAFETY: A listed slab has room, so either offset is that of a page inside its span.
        let page = unsafe { slab.span.start().add(offset) };
        memcheck::allow(page.as_ptr(), size);
        if slab.freed != 0 {
            // SAFETY: A freed page is the slab's, and `free` wrote the next one's offset there.
            slab.freed = unsafe { page.cast::<usize>().read() };
            crate::prefetch(slab.span.start().as_ptr().wrapping_add(slab.freed));
        } else {
            slab.top += size;
            slab.span.extend_to(slab.top);
        }
        slab.used += 1;
        if !slab.has_room() {
            slabs.unlist(number);
        }
        slabs.count(size as i64, self.number != SCRATCH, &self.pool);
        (page, size, offset)
    }

    #[cold]
    fn add_slab(&self, slabs: &mut Slabs, size: usize, class: usize) -> usize {
        let (mut span, number) = (self.pool.reserve(SLAB), slabs.slabs.vacant_key());
        span.extend_to(CACHE_LINE);
        let label = Label { pool: NonNull::from(&*self.pool), arena: self.number, number, condemned: false.into() };
        // SAFETY: The span is new, aligned and longer than a label.
        unsafe { span.start().cast().write(label) };
        slabs.slabs.insert(Slab { span, size, freed: 0, top: CACHE_LINE, used: 0, listed: None });
        slabs.open.resize_with(slabs.open.len().max(class + 1), Vec::new);
        slabs.list(number);
        number
    }
}

/// Frees a page, and takes it off the data or else off what clients keep.
///
/// # Safety
///
/// `page` and `offset` must have come from [`Arena::allocate`], and nothing may use the page again.
pub(crate) unsafe fn free(page: NonNull<u8>, offset: usize, was_data: bool) {
    // SAFETY: The label stands that far before the page, and lasts until the slab's span is dropped below.
    let label = unsafe { page.sub(offset).cast::<Label>().as_ref() };
    let (pool, number) = (label.pool(), label.number);
    let mut slabs = pool.arenas.arenas[label.arena].0.lock();
    let slab = &mut slabs.slabs[number];
    // SAFETY: The page is the slab's again, and starts on a cache line.
    unsafe { page.cast::<usize>().write(slab.freed) };
    memcheck::forbid(page.as_ptr(), slab.size);
    (slab.freed, slab.used) = (offset, slab.used - 1);
    let (size, is_empty) = (slab.size, slab.used == 0);
    slabs.count(-(size as i64), was_data && !label.is_scratch(), pool);
    slabs.list(number);
    // A class keeps its last slab, or a queue that hovers at the end of a page would make and drop one by turns.
    if is_empty && slabs.open[class_for(size).1] != [number] {
        slabs.unlist(number);
        let slab = slabs.slabs.remove(number);
        // The span may be the last thing that holds the pool, and so the lock.
        drop(slabs);
        drop(slab);
    }
}

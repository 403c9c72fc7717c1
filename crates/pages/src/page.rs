//! A reference-counted page: some bytes, and references to other pages.
//!
//! ```text
//! | header:16 | bytes ...                    | children:8 each |
//! ```
//!
//! A page counts its references, and among them those that lead back to a key. While there is one of those the page is
//! data; after that it counts against the clients whose frozen versions keep it. Letting go of a page that has children
//! only queues it, so dropping a tree of any size takes constant time.

#![allow(unsafe_code)]

use std::mem::{self, ManuallyDrop};
use std::ops::Deref;
use std::ptr::NonNull;
use std::slice;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use parking_lot::Mutex;

use crate::arena::{self, Arena, Label};
use crate::blob::{Blob, MAX_UNSHARED, Text};
use crate::fetch::{Address, CACHE_LINE, prefetch};
use crate::pool::Pool;

const REFERENCE: u64 = 1;
const KEYED: u64 = 1 << 32;
/// The counts of a page that has one owner.
const SOLE: u64 = KEYED + REFERENCE;
/// The `len` of a string whose page holds an `Arc<Blob>`, and has no bytes.
const IN_BLOB: u16 = u16::MAX;
/// References let go in one step of collecting.
const STEP: usize = 256;

#[repr(C)]
struct Header {
    counts: AtomicU64,
    /// Cache lines from the slab's label to this page.
    offset: u16,
    size: u16,
    /// Of a string.
    len: u16,
    children: u8,
    height: u8,
}

const HEADER: usize = size_of::<Header>();

/// A reference that belongs to a key, or to a value that is on its way to one.
#[repr(transparent)]
pub struct Page(NonNull<Header>);

// SAFETY: A page is changed only through its one reference, and its counts are atomic, as with an `Arc`.
unsafe impl Send for Page {}
// SAFETY: As above.
unsafe impl Sync for Page {}

impl Page {
    /// What a page takes besides its bytes and children.
    pub const OVERHEAD: usize = HEADER;
    /// What each child takes of its parent's bytes.
    pub const CHILD: usize = size_of::<Page>();

    /// A page with at least `len` bytes, of arbitrary contents.
    #[inline]
    pub fn new(arena: &Arena, len: usize, height: u8) -> Page {
        assert!(len <= MAX_UNSHARED + MAX_UNSHARED / 2);
        let (start, size, offset) = arena.allocate(HEADER + len);
        let (offset, size) = ((offset / CACHE_LINE) as u16, size as u16);
        // SAFETY: The memory is new, aligned, and longer than a header.
        unsafe { start.cast().write(Header { counts: SOLE.into(), offset, size, len: 0, children: 0, height }) };
        Page(start.cast())
    }

    /// A page that is one string, for [`Self::text`].
    pub fn string(arena: &Arena, text: Text<'_>) -> Page {
        let blob = match text {
            Text::Blob(blob) => blob.clone(),
            Text::Bytes(bytes) if bytes.len() > MAX_UNSHARED => Blob::of(arena.pool(), bytes),
            Text::Bytes(bytes) => {
                let mut page = Page::new(arena, bytes.len(), 0);
                let mut new = PageMut(&mut page);
                new.bytes()[..bytes.len()].copy_from_slice(bytes);
                new.header().len = bytes.len() as u16;
                return page;
            }
        };

        let mut page = Page::new(arena, size_of::<Arc<Blob>>(), 0);
        PageMut(&mut page).header().len = IN_BLOB;
        // SAFETY: The page is new, and its body is aligned and long enough.
        unsafe { page.body().cast().write(blob) };
        page.count_blob(1);
        page
    }

    #[inline(always)]
    fn header(&self) -> &Header {
        // SAFETY: This reference keeps the page allocated.
        unsafe { self.0.as_ref() }
    }

    #[inline(always)]
    fn body(&self) -> NonNull<u8> {
        // SAFETY: Every page is longer than its header.
        unsafe { self.0.add(1).cast() }
    }

    #[inline(always)]
    fn byte_count(&self) -> usize {
        self.size() - HEADER - usize::from(self.header().children) * Page::CHILD
    }

    #[inline(always)]
    fn first_child(&self) -> NonNull<Page> {
        // SAFETY: The children follow the bytes, and end with the page.
        unsafe { self.body().add(self.byte_count()).cast() }
    }

    fn label(&self) -> &Label {
        // SAFETY: The label stands that far before the page, and lasts while the slab has any.
        unsafe { self.0.cast::<u8>().sub(usize::from(self.header().offset) * CACHE_LINE).cast().as_ref() }
    }

    #[inline]
    fn blob(&self) -> Option<&Arc<Blob>> {
        // SAFETY: `string` put one there, and such a page is never lent for changing.
        (self.header().len == IN_BLOB).then(|| unsafe { self.body().cast().as_ref() })
    }

    #[inline(always)]
    pub fn size(&self) -> usize {
        self.header().size.into()
    }

    /// Its size, with that of the blob that it may stand for.
    #[inline]
    pub fn memory(&self) -> usize {
        self.size() + self.blob().map_or(0, |blob| blob.memory())
    }

    /// What it was made with.
    #[inline(always)]
    pub fn height(&self) -> u8 {
        self.header().height
    }

    #[inline(always)]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: They lie in the page, are initialised like all mapped memory, and change only through `PageMut`.
        unsafe { slice::from_raw_parts(self.body().as_ptr(), self.byte_count()) }
    }

    #[inline(always)]
    pub fn children(&self) -> &[Page] {
        // SAFETY: `PageMut` keeps that many references at the end of the page.
        unsafe { slice::from_raw_parts(self.first_child().as_ptr(), self.header().children.into()) }
    }

    #[inline]
    pub fn text(&self) -> Text<'_> {
        self.blob().map_or_else(|| Text::Bytes(&self.bytes()[..self.header().len.into()]), Text::Blob)
    }

    /// Where it starts. This reads nothing of it.
    #[inline(always)]
    pub fn address(&self) -> Address {
        Address::of(self.0.as_ptr())
    }

    #[inline(always)]
    fn is_sole(&self) -> bool {
        self.header().counts.load(Acquire) == SOLE
    }

    /// The page for changing, unless it is shared or stands for a blob.
    #[inline(always)]
    pub fn get_mut(&mut self) -> Option<PageMut<'_>> {
        (self.is_sole() && self.header().len != IN_BLOB).then_some(PageMut(self))
    }

    /// The page for changing. If it is shared, this reference moves to a copy first.
    #[inline(always)]
    pub fn make_mut(&mut self, arena: &Arena) -> PageMut<'_> {
        if !self.is_sole() || self.header().len == IN_BLOB {
            self.unshare(arena);
        }
        PageMut(self)
    }

    #[cold]
    fn unshare(&mut self, arena: &Arena) {
        assert!(self.blob().is_none());
        // The copy's references are counted before this page is let go, since another thread may then free it.
        self.children().iter().for_each(|child| prefetch(child.0.as_ptr()));
        self.children().iter().for_each(|child| mem::forget(child.clone()));
        *self = self.copy(arena);
    }

    /// A page with the same bits. The caller sees to the counts of its children and blob.
    fn copy(&self, arena: &Arena) -> Page {
        let (&Header { len, children, height, .. }, body) = (self.header(), self.size() - HEADER);
        let mut copy = Page::new(arena, body, height);
        // SAFETY: The two pages are distinct and of one size.
        unsafe { copy.body().copy_from_nonoverlapping(self.body(), body) };
        let mut new = PageMut(&mut copy);
        (new.header().len, new.header().children) = (len, children);
        copy
    }

    /// Moves the page if compaction wants its slab and nothing else refers to it.
    pub fn relocate(&mut self, arena: &Arena) {
        if self.label().condemned.load(Relaxed) && self.is_sole() {
            let copy = self.copy(&arena.of(self.label()));
            // SAFETY: This was the only reference, and the copy has taken over the children and the blob.
            unsafe { ManuallyDrop::new(mem::replace(self, copy)).deallocate(true) };
        }
    }

    /// A reference that keeps the page and all below it as they are, without making them data.
    pub fn freeze(&self) -> FrozenPage {
        self.add(REFERENCE);
        FrozenPage(ManuallyDrop::new(Page(self.0)))
    }

    #[inline]
    fn add(&self, count: u64) -> u64 {
        let counts = self.header().counts.fetch_add(count, Relaxed);
        assert!((counts as u32) < u32::MAX / 2, "there is no room for so many references");
        counts
    }

    /// Moves the page from the clients' account to the data, or with a negative `sign` back.
    #[cold]
    fn recount(&self, sign: i64) {
        self.count_blob(sign);
        if !self.label().is_scratch() {
            self.label().pool().add_paged(sign * self.size() as i64);
            self.label().pool().unheld.fetch_sub(sign as isize * self.size() as isize, Relaxed);
        }
    }

    fn count_blob(&self, sign: i64) {
        if let Some(blob) = self.blob().filter(|_| !self.label().is_scratch()) {
            self.label().pool().add_paged(sign * if sign > 0 { blob.hold() } else { blob.release() } as i64);
        }
    }

    /// The most that this page, with `below` bytes under it, can be adding to the clients' account.
    pub fn kept(&self, below: usize) -> usize {
        let is_data = self.header().counts.load(Relaxed) >= KEYED && !self.label().is_scratch();
        if is_data { 0 } else { (self.size() + below).min(self.label().pool().frozen()) }
    }

    /// # Safety
    ///
    /// No reference to the page may be used again.
    unsafe fn deallocate(&self, was_data: bool) {
        // SAFETY: The page came from an arena with this offset.
        unsafe { arena::free(self.0.cast(), usize::from(self.header().offset) * CACHE_LINE, was_data) };
    }

    /// Frees the page and its blob, or queues it if it has children.
    ///
    /// # Safety
    ///
    /// As for [`Self::deallocate`].
    unsafe fn destroy(&self, was_data: bool) {
        if !self.children().is_empty() {
            return self.queue(if was_data { Task::FreeData } else { Task::FreeFrozen });
        }
        if let Some(blob) = self.blob() {
            if was_data {
                self.count_blob(-1);
            }
            // SAFETY: The page's reference to the blob is taken once, here.
            drop(unsafe { std::ptr::read(blob) });
        }
        // SAFETY: The caller vouches for it.
        unsafe { self.deallocate(was_data) };
    }

    /// Hands this reference over to [`Pool::collect`].
    fn queue(&self, task: Task) {
        let garbage = &self.label().pool().garbage;
        garbage.count.fetch_add(1, Relaxed);
        garbage.tasks.lock().push((ManuallyDrop::new(Page(self.0)), task));
    }
}

impl Clone for Page {
    #[inline]
    fn clone(&self) -> Page {
        if self.add(SOLE) < KEYED {
            debug_assert!(self.children().is_empty(), "only strings are taken from frozen versions");
            self.recount(1);
        }
        Page(self.0)
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        if self.is_sole() {
            // SAFETY: This was the only reference.
            return unsafe { self.destroy(true) };
        }
        if self.header().counts.fetch_sub(KEYED, AcqRel) / KEYED == 1 {
            self.recount(-1);
            if !self.children().is_empty() {
                return self.queue(Task::Demote);
            }
        }
        drop(FrozenPage(ManuallyDrop::new(Page(self.0))));
    }
}

/// A reference that belongs to a reply or a job.
pub struct FrozenPage(ManuallyDrop<Page>);

impl Deref for FrozenPage {
    type Target = Page;

    #[inline(always)]
    fn deref(&self) -> &Page {
        &self.0
    }
}

impl Clone for FrozenPage {
    fn clone(&self) -> FrozenPage {
        self.freeze()
    }
}

impl Drop for FrozenPage {
    fn drop(&mut self) {
        if self.header().counts.fetch_sub(REFERENCE, AcqRel) as u32 == 1 {
            // SAFETY: This was the last reference.
            unsafe { self.destroy(false) };
        }
    }
}

/// A page that nothing else refers to.
pub struct PageMut<'a>(&'a mut Page);

impl Deref for PageMut<'_> {
    type Target = Page;

    #[inline(always)]
    fn deref(&self) -> &Page {
        self.0
    }
}

impl<'a> PageMut<'a> {
    #[inline(always)]
    fn header(&mut self) -> &mut Header {
        // SAFETY: The only reference is borrowed exclusively.
        unsafe { self.0.0.as_mut() }
    }

    #[inline(always)]
    pub fn reborrow(&mut self) -> PageMut<'_> {
        PageMut(self.0)
    }

    #[inline(always)]
    pub fn bytes(&mut self) -> &mut [u8] {
        self.parts().0
    }

    #[inline(always)]
    pub fn parts(&mut self) -> (&mut [u8], &mut [Page]) {
        self.reborrow().into_parts()
    }

    /// The bytes and the children.
    #[inline(always)]
    pub fn into_parts(self) -> (&'a mut [u8], &'a mut [Page]) {
        let (bytes, children) = (self.0.body().as_ptr(), self.0.first_child().as_ptr());
        let (len, count) = (self.0.byte_count(), self.0.children().len());
        // SAFETY: The only reference is borrowed exclusively, and the two ranges do not overlap.
        unsafe { (slice::from_raw_parts_mut(bytes, len), slice::from_raw_parts_mut(children, count)) }
    }

    /// Adds a child, in place of the last [`Page::CHILD`] bytes.
    pub fn insert_child(&mut self, index: usize, child: Page) {
        let (first, count) = (self.0.first_child(), self.0.header().children);
        assert!(index <= count.into() && count < u8::MAX && self.0.byte_count() >= Page::CHILD);
        // SAFETY: There is room for one more before the first, and the bytes there are not borrowed.
        unsafe {
            first.sub(1).copy_from(first, index);
            first.sub(1).add(index).write(child);
        }
        self.header().children += 1;
    }

    /// Takes a child out, which lengthens the bytes.
    pub fn remove_child(&mut self, index: usize) -> Page {
        let first = self.0.first_child();
        assert!(index < self.0.children().len());
        self.header().children -= 1;
        // SAFETY: The child is read once, and those before it close the gap.
        unsafe {
            let child = first.add(index).read();
            first.add(1).copy_from(first, index);
            child
        }
    }

    /// Moves this page's last `count` children to the front of another's.
    pub fn give_children(&mut self, count: usize, to: &mut PageMut<'_>) {
        let (own, theirs) = (self.0.children().len(), to.0.children().len());
        assert!(count <= own && theirs + count <= u8::MAX.into() && to.0.byte_count() >= count * Page::CHILD);
        let first = self.0.first_child();
        // SAFETY: The other page has room before its first child. Each reference is moved, and counted by one page.
        unsafe {
            to.0.first_child().sub(count).copy_from_nonoverlapping(first.add(own - count), count);
            first.add(count).copy_from(first, own - count);
        }
        self.header().children -= count as u8;
        to.header().children += count as u8;
    }
}

enum Task {
    /// Nothing refers to the page, and its children's references are those of keys.
    FreeData,
    /// The same, but its children have been demoted.
    FreeFrozen,
    /// Its last key has gone. The task holds a frozen reference until the children know that too.
    Demote,
}

#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Garbage {
    /// Tasks that are queued or being done.
    count: AtomicUsize,
    tasks: Mutex<Vec<(ManuallyDrop<Page>, Task)>>,
}

impl Pool {
    /// How many pages that have children are waiting for [`Self::collect`].
    #[inline(always)]
    pub fn garbage(&self) -> usize {
        self.garbage.count.load(Relaxed)
    }

    /// Frees some of the pages below those that were let go. False means that none was waiting.
    pub fn collect(&self) -> bool {
        let mut work = 0;
        while work < STEP {
            let Some((page, task)) = self.garbage.tasks.lock().pop() else { break };
            work += page.children().len();
            page.children().iter().for_each(|child| prefetch(child.0.as_ptr()));
            for child in page.children() {
                match task {
                    Task::FreeData => drop(Page(child.0)),
                    Task::FreeFrozen => drop(FrozenPage(ManuallyDrop::new(Page(child.0)))),
                    Task::Demote => {
                        // The parent keeps a reference, and what is dropped is the key's claim.
                        child.add(REFERENCE);
                        drop(Page(child.0));
                    }
                }
            }
            match task {
                // SAFETY: The task held the last reference, and the children's have just been let go.
                Task::FreeData | Task::FreeFrozen => unsafe { page.deallocate(matches!(task, Task::FreeData)) },
                Task::Demote => drop(FrozenPage(page)),
            }
            if self.garbage.count.fetch_sub(1, Relaxed) == 1 {
                self.garbage.tasks.lock().shrink_to(STEP);
            }
        }
        work > 0
    }
}

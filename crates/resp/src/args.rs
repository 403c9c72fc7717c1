//! A command's arguments, left where they arrived.

use std::ops::Index;
use std::sync::Arc;

use crate::SharedBytes;

/// An argument of at least this many bytes is received into memory of its own, where it can stay as a value.
pub const LARGE_ARG: usize = 32 * 1024 + 1;

/// One command's large arguments, in order.
#[derive(Clone, Default)]
pub struct LargeArgs {
    list: Vec<Arc<dyn SharedBytes>>,
    bytes: usize,
}

impl LargeArgs {
    pub fn push(&mut self, argument: Arc<dyn SharedBytes>) {
        self.bytes += argument.bytes().len();
        self.list.push(argument);
    }

    #[inline]
    pub fn clear(&mut self) {
        self.list.clear();
        self.bytes = 0;
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.list.len()
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

/// Where one argument lies in a buffer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    /// Stands for a command's large argument with this number. It lies in no buffer.
    pub fn large(number: usize) -> Span {
        Span { start: u32::MAX, end: number as u32 }
    }
}

/// The words of one command, its name first. Indexing past the end panics, so check the arity first.
#[derive(Clone, Copy)]
pub struct Args<'a> {
    bytes: &'a [u8],
    spans: &'a [Span],
    large: &'a LargeArgs,
}

impl<'a> Args<'a> {
    #[inline]
    pub fn len(self) -> usize {
        self.spans.len()
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.spans.is_empty()
    }

    #[inline]
    pub fn get(self, index: usize) -> Option<&'a [u8]> {
        self.spans.get(index).map(|&span| self.word(span))
    }

    /// The arguments from `index` on, which may be none.
    #[inline]
    pub fn skip(self, index: usize) -> Args<'a> {
        Args { spans: self.spans.get(index..).unwrap_or_default(), ..self }
    }

    #[inline]
    pub fn iter(self) -> impl ExactSizeIterator<Item = &'a [u8]> + Clone {
        self.spans.iter().map(move |&span| self.word(span))
    }

    #[inline]
    fn word(self, span: Span) -> &'a [u8] {
        self.bytes.get(span.start as usize..span.end as usize).unwrap_or_else(|| large_word(self.large, span))
    }
}

#[cold]
fn large_word(large: &LargeArgs, span: Span) -> &[u8] {
    large.list[span.end as usize].bytes()
}

impl Index<usize> for Args<'_> {
    type Output = [u8];

    #[inline]
    fn index(&self, index: usize) -> &[u8] {
        self.word(self.spans[index])
    }
}

/// Arguments that outlive the input buffer, as a queued command's must.
#[derive(Clone, Default)]
pub struct OwnedArgs {
    bytes: Vec<u8>,
    spans: Vec<Span>,
    large: LargeArgs,
}

impl OwnedArgs {
    pub fn args(&self) -> Args<'_> {
        Args { bytes: &self.bytes, spans: &self.spans, large: &self.large }
    }

    #[inline]
    pub fn push(&mut self, word: &[u8]) {
        append(&mut self.bytes, &mut self.spans, word);
    }

    /// Forgets the words, and keeps their room.
    #[inline]
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.spans.clear();
        self.large.clear();
    }

    /// The part of [`Self::memory`] that is large arguments, which are shared rather than copied.
    pub fn large_bytes(&self) -> usize {
        self.large.bytes()
    }

    /// Bytes held.
    pub fn memory(&self) -> usize {
        self.bytes.capacity() + self.spans.capacity() * size_of::<Span>() + self.large_bytes()
    }
}

impl From<Args<'_>> for OwnedArgs {
    fn from(args: Args<'_>) -> Self {
        let size = args.spans.iter().map(|span| span.end.saturating_sub(span.start) as usize).sum();
        let (mut bytes, mut spans) = (Vec::with_capacity(size), Vec::with_capacity(args.len()));
        let mut large = LargeArgs::default();
        for &span in args.spans {
            if span.start <= span.end {
                append(&mut bytes, &mut spans, args.word(span));
            } else {
                spans.push(Span::large(large.count()));
                large.push(args.large.list[span.end as usize].clone());
            }
        }
        OwnedArgs { bytes, spans, large }
    }
}

impl<W: AsRef<[u8]>> FromIterator<W> for OwnedArgs {
    fn from_iter<I: IntoIterator<Item = W>>(words: I) -> Self {
        let mut owned = OwnedArgs::default();
        words.into_iter().for_each(|word| owned.push(word.as_ref()));
        owned
    }
}

pub(crate) fn append(bytes: &mut Vec<u8>, spans: &mut Vec<Span>, word: &[u8]) {
    let start = bytes.len() as u32;
    bytes.extend_from_slice(word);
    spans.push(Span { start, end: bytes.len() as u32 });
}

/// A parsed command: a claim on an [`Arena`] and on the input that it was parsed from.
#[derive(Clone, Copy, Debug)]
pub struct Request(
    /// From the top: whether it is inline, and the numbers of its first span and of the one past its last. As one word
    /// it stays in a register.
    u64,
);

/// Room for the argument positions of a batch of commands, reused from one batch to the next.
#[derive(Default)]
pub struct Arena {
    pub(crate) spans: Vec<Span>,
    /// The unquoted words of inline commands, which differ from the bytes that were sent.
    pub(crate) words: Vec<u8>,
}

impl Arena {
    /// What a batch leaves allocated, so that one huge command does not cost memory for ever.
    const KEPT: usize = 4096;

    /// The command whose words are those from `first` on.
    #[inline(always)]
    pub(crate) fn request_from(&self, first: usize, inline: bool) -> Request {
        Request(u64::from(inline) << 63 | (first as u64) << 32 | self.spans.len() as u64)
    }

    /// Forgets every request.
    pub fn clear(&mut self) {
        self.spans.clear();
        self.spans.shrink_to(Self::KEPT);
        self.words.clear();
        self.words.shrink_to(Self::KEPT);
    }

    /// The arguments of `request`, which was parsed from `input` into this arena.
    #[inline]
    pub fn args<'a>(&'a self, request: Request, input: &'a [u8], large: &'a LargeArgs) -> Args<'a> {
        let spans = &self.spans[(request.0 << 1 >> 33) as usize..request.0 as u32 as usize];
        Args { bytes: if request.0 >> 63 != 0 { &self.words } else { input }, spans, large }
    }
}

//! Counts replies in a stream of bytes without keeping them. It knows RESP2, and RESP3's maps.

use anyhow::{Context, Result, bail, ensure};

/// No status, error or length line is this long, so a longer one means that the stream is not RESP.
const MAX_LINE: usize = 64 * 1024;

/// Finds where replies end, however the reads split them.
#[derive(Default)]
pub struct ReplyCounter {
    /// The start of a line whose end has not arrived.
    partial: Vec<u8>,
    /// Bytes of a bulk string, with its line ending, still to pass over.
    skip: usize,
    /// Values that the current reply lacks, besides the one being read. Nested arrays only add to it, so no stack
    /// is needed.
    owed: u64,
}

impl ReplyCounter {
    /// Returns how many replies `input` completes. An error reply fails, even inside an array.
    pub fn feed(&mut self, mut input: &[u8]) -> Result<u64> {
        let mut replies = 0;
        while !input.is_empty() {
            let value_ended = if self.skip > 0 {
                let passed = self.skip.min(input.len());
                self.skip -= passed;
                input = &input[passed..];
                self.skip == 0
            } else {
                // Lines are a few bytes long, too short for a vectorised search to pay.
                let Some(end) = input.iter().position(|&byte| byte == b'\n') else {
                    ensure!(self.partial.len() + input.len() <= MAX_LINE, "a reply line has no end");
                    self.partial.extend_from_slice(input);
                    break;
                };
                let line = &input[..end];
                input = &input[end + 1..];
                if self.partial.is_empty() {
                    self.line(line)?
                } else {
                    let mut whole = std::mem::take(&mut self.partial);
                    whole.extend_from_slice(line);
                    self.line(&whole)?
                }
            };
            if value_ended {
                match self.owed.checked_sub(1) {
                    Some(owed) => self.owed = owed,
                    None => replies += 1,
                }
            }
        }
        Ok(replies)
    }

    /// Takes one line without its `\n`, and tells whether a value ends with it.
    fn line(&mut self, line: &[u8]) -> Result<bool> {
        match line {
            [b'+' | b':', .., b'\r'] | b"$-1\r" | b"*-1\r" => Ok(true),
            [b'$', digits @ .., b'\r'] => {
                self.skip = length(digits)? as usize + 2;
                Ok(false)
            }
            [b'*', digits @ .., b'\r'] => {
                self.owed += u64::from(length(digits)?);
                Ok(true)
            }
            [b'%', digits @ .., b'\r'] => {
                self.owed += 2 * u64::from(length(digits)?);
                Ok(true)
            }
            [b'-', message @ .., b'\r'] => bail!("error reply: {}", String::from_utf8_lossy(message)),
            _ => bail!("an unexpected reply: {}", line[..line.len().min(40)].escape_ascii()),
        }
    }
}

fn length(digits: &[u8]) -> Result<u32> {
    digits
        .iter()
        .try_fold(0u32, |sum, &digit| sum.checked_mul(10)?.checked_add(char::from(digit).to_digit(10)?))
        .filter(|_| !digits.is_empty())
        .context("a reply has a malformed length")
}

#[cfg(test)]
mod tests {
    use super::*;

    const REPLIES: [&[u8]; 10] = [
        b"%2\r\n+a\r\n:1\r\n+b\r\n*0\r\n",
        b"+OK\r\n",
        b":-12\r\n",
        b"$-1\r\n",
        b"$0\r\n\r\n",
        b"$12\r\n\r\n-ERR no\r\n*\r\n",
        b"*0\r\n",
        b"*-1\r\n",
        b"*2\r\n$1\r\n0\r\n*2\r\n$1\r\na\r\n$-1\r\n",
        b"*2\r\n*1\r\n*0\r\n:1\r\n",
    ];

    #[test]
    fn the_count_does_not_depend_on_how_reads_are_split() {
        let stream = REPLIES.concat();
        for size in 1..=stream.len() {
            let mut counter = ReplyCounter::default();
            let count: u64 = stream.chunks(size).map(|chunk| counter.feed(chunk).unwrap()).sum();
            assert_eq!(count, REPLIES.len() as u64, "reads of {size} bytes");
        }
    }

    #[test]
    fn a_reply_counts_only_at_its_last_byte() {
        let mut counter = ReplyCounter::default();
        for reply in REPLIES {
            let (head, last) = reply.split_at(reply.len() - 1);
            assert_eq!(counter.feed(head).unwrap(), 0);
            assert_eq!(counter.feed(last).unwrap(), 1);
        }
    }

    #[test]
    fn an_error_inside_an_array_fails_with_its_whole_text() {
        let mut counter = ReplyCounter::default();
        assert_eq!(counter.feed(b"*2\r\n+OK\r\n-OOM no").unwrap(), 0);
        assert_eq!(counter.feed(b" room\r\n").unwrap_err().to_string(), "error reply: OOM no room");
    }

    #[test]
    fn bytes_that_are_not_resp_fail() {
        let endless = vec![b'+'; MAX_LINE + 1];
        for input in [b"HTTP/1.1 400\r\n".as_slice(), b"$\r\n", b"$x\r\n", b"*99999999999\r\n", b"+OK\n", &endless] {
            assert!(ReplyCounter::default().feed(input).is_err(), "{}", input.escape_ascii());
        }
    }
}

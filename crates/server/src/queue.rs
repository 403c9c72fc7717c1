//! Which connections are due a turn, and which of them make up the next round.

use std::collections::VecDeque;
use std::mem;

use engine::Pulled;

use crate::driver::Intake;

/// A connection whose last turn moved so many bytes waits in a line of its own.
const HEAVY: u32 = 32 * 1024;
/// A round takes heavy connections until they come to this much, which stays in the second-level cache, and to a
/// share more for each of the others.
pub const HEAVY_BYTES: usize = 512 * 1024;
const SHARE: usize = 16 * 1024;

/// What the worker knows of a connection's socket, and which lists its token is in.
#[derive(Clone, Copy, Default)]
pub struct Link {
    pub ready: bool,
    pub parked: bool,
    pub stalled: bool,
    /// The socket takes no more for now.
    pub blocked: bool,
    pub intake: Intake,
    /// The peer is gone. What it sent still runs, and the replies are dropped.
    pub broken: bool,
    /// It is on its way to another worker, and is not read meanwhile.
    pub leaving: bool,
    /// The driver has said that there is input, and has left it for the worker to pull.
    pub readable: bool,
    /// For how many more turns with little input it is pulled from.
    pub pulls: u8,
    pub pulled: Pulled,
    /// How much input its socket waits for before it is readable. Zero is any.
    pub low_water: u32,
    /// Bytes that were pulled and sent in its last turn.
    pub weight: u32,
}

#[derive(Default)]
pub struct Queue {
    pub links: Vec<Link>,
    light: VecDeque<usize>,
    heavy: VecDeque<usize>,
}

impl Queue {
    #[inline]
    pub fn push(&mut self, token: usize) {
        let link = &mut self.links[token];
        if !mem::replace(&mut link.ready, true) {
            if link.weight < HEAVY { &mut self.light } else { &mut self.heavy }.push_back(token);
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.light.is_empty() && self.heavy.is_empty()
    }

    pub fn remove(&mut self, token: usize) {
        [&mut self.light, &mut self.heavy].into_iter().for_each(|line| line.retain(|&other| other != token));
    }

    /// Fills a round with at most so many connections, and a heavy one beyond those rather than none.
    #[inline]
    pub fn deal(&mut self, most: usize, round: &mut Vec<usize>) {
        round.extend(self.light.drain(..self.light.len().min(most)));
        let mut bytes = HEAVY_BYTES + round.len() * SHARE;
        let most = most.max(round.len() + round.len() / 4 + 1);
        while let Some(token) = self.heavy.pop_front_if(|_| bytes > 0 && round.len() < most) {
            bytes = bytes.saturating_sub(self.links[token].weight as usize);
            round.push(token);
        }
        round.iter().for_each(|&token| self.links[token].weight = 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rounds(weights: &[u32], most: usize) -> Vec<Vec<usize>> {
        let mut queue = Queue::default();
        queue.links.extend(weights.iter().map(|&weight| Link { weight, ..Link::default() }));
        (0..weights.len()).chain([0]).for_each(|token| queue.push(token));
        let mut rounds = Vec::new();
        while !queue.is_empty() {
            queue.deal(most, rounds.push_mut(Vec::new()));
        }
        rounds
    }

    #[test]
    fn light_connections_pass_heavy_ones() {
        assert_eq!(rounds(&[300_000, 300_000, 300_000, 0, 100], 128), [vec![3, 4, 0, 1], vec![2]]);
    }

    #[test]
    fn light_connections_cannot_starve_heavy_ones() {
        assert_eq!(rounds(&[0, 0, 0, 0, 1 << 20], 2), [vec![0, 1, 4], vec![2, 3]]);
    }
}

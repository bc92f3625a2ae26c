//! The choices behind a query, recorded so that an edited copy can be replayed.
//!
//! Choice 0 is always the simplest, and a replay that runs out of choices goes on with 0.

use std::ops::Range;

use fastrand::Rng;

#[derive(Clone, Debug, Default)]
pub struct Tape {
    /// Present until the first recording is done.
    rng: Option<Rng>,
    script: Vec<usize>,
    made: Vec<usize>,
    parts: Vec<(&'static str, Range<usize>)>,
}

impl Tape {
    pub fn random(seed: u64) -> Self {
        let rng = Some(Rng::with_seed(seed));
        Self { rng, ..Self::default() }
    }

    fn replay(script: Vec<usize>) -> Self {
        Self { script, ..Self::default() }
    }

    /// A tape that makes the same choices again.
    pub fn rewound(&self) -> Self {
        if self.made.is_empty() { self.clone() } else { Self::replay(self.made.clone()) }
    }

    /// An index into `weights`. The first weight must not be zero.
    pub fn weighted(&mut self, weights: &[usize]) -> usize {
        let choice = match &mut self.rng {
            Some(rng) => {
                let mut left = rng.usize(..weights.iter().sum::<usize>());
                weights.iter().position(|&weight| {
                    let hit = left < weight;
                    left = left.saturating_sub(weight);
                    hit
                })
            }
            None => self.script.get(self.made.len()).copied(),
        };
        let choice = choice.filter(|&index| weights.get(index).is_some_and(|&w| w > 0));
        self.made.push(choice.unwrap_or(0));
        choice.unwrap_or(0)
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.weighted(&vec![1; bound])
    }

    pub fn one_in(&mut self, odds: usize) -> bool {
        self.weighted(&[odds - 1, 1]) == 1
    }

    pub fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }

    /// Up to `count` of `items`, none twice.
    pub fn some<T: Clone>(&mut self, items: &[T], count: usize) -> Vec<T> {
        let mut rest = items.to_vec();
        (0..count.min(items.len())).map(|_| rest.remove(self.below(rest.len()))).collect()
    }

    pub fn position(&self) -> usize {
        self.made.len()
    }

    pub fn close_part(&mut self, label: &'static str, start: usize) {
        self.parts.push((label, start..self.made.len()));
    }

    /// Edited copies, boldest first: a part swapped for a like part inside it, or made plain.
    pub fn simplifications(&self) -> Vec<Self> {
        let mut scripts = Vec::new();
        for (label, outer) in &self.parts {
            let inner = self.parts.iter().filter(|(other, inner)| {
                other == label && inner != outer && outer.start <= inner.start && inner.end <= outer.end
            });
            let plain = (1..=outer.len().min(4)).map(|length| vec![0; length]);
            for middle in inner.map(|(_, inner)| self.made[inner.clone()].to_vec()).chain(plain) {
                scripts.push([&self.made[..outer.start], &middle, &self.made[outer.end..]].concat());
            }
        }
        scripts.sort_by_key(Vec::len);
        scripts.into_iter().map(Self::replay).collect()
    }
}

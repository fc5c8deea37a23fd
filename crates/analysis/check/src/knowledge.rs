//! Vector clocks for millions of threads: a persistent map from a thread, warp, block or stream to the time up to which
//! its accesses are known to have happened. Copies share their nodes, so passing a lock on costs the logarithm of its history.

use std::rc::Rc;

#[derive(Clone, Default)]
pub struct Knowledge(Option<Rc<Node>>);

/// A big-endian Patricia tree.
enum Node {
    Leaf {
        key: u64,
        time: u64,
    },
    /// All its keys agree with `prefix` above `bit`.
    Branch {
        prefix: u64,
        bit: u64,
        halves: [Rc<Node>; 2],
    },
}

impl Node {
    fn prefix_and_bit(&self) -> (u64, u64) {
        match *self {
            Node::Leaf { key, .. } => (key, 0),
            Node::Branch { prefix, bit, .. } => (prefix, bit),
        }
    }
}

/// Returns one of the two, rather than a copy, wherever it can.
fn union(a: &Rc<Node>, b: &Rc<Node>) -> Rc<Node> {
    if Rc::ptr_eq(a, b) {
        return a.clone();
    }
    let (prefix, bit) = a.prefix_and_bit();
    let (other_prefix, other_bit) = b.prefix_and_bit();
    if bit < other_bit {
        return union(b, a);
    }
    let differing = (prefix ^ other_prefix).checked_ilog2().map_or(0, |position| 1 << position);
    if differing > bit {
        let halves = if prefix & differing == 0 { [a.clone(), b.clone()] } else { [b.clone(), a.clone()] };
        return Rc::new(Node::Branch { prefix, bit: differing, halves });
    }
    let halves = match (&**a, &**b) {
        (Node::Leaf { time, .. }, Node::Leaf { time: other, .. }) => return if time >= other { a } else { b }.clone(),
        (Node::Branch { halves, .. }, Node::Branch { halves: others, .. }) if bit == other_bit => {
            [0, 1].map(|side| union(&halves[side], &others[side]))
        }
        (Node::Branch { halves, .. }, _) => [0, 1].map(|side| {
            if side == usize::from(other_prefix & bit != 0) { union(&halves[side], b) } else { halves[side].clone() }
        }),
        (Node::Leaf { .. }, _) => unreachable!("a leaf has the lowest bit"),
    };
    let is_same = |node: &&Rc<Node>| matches!(&***node, Node::Branch { halves: own, .. } if Rc::ptr_eq(&own[0], &halves[0]) && Rc::ptr_eq(&own[1], &halves[1]));
    [a, b].into_iter().find(is_same).cloned().unwrap_or_else(|| Rc::new(Node::Branch { prefix, bit, halves }))
}

impl Knowledge {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn is_same(&self, other: &Knowledge) -> bool {
        self.0.as_ref().map(Rc::as_ptr) == other.0.as_ref().map(Rc::as_ptr)
    }

    /// 0 if nothing is known.
    pub fn get(&self, wanted: u64) -> u64 {
        let mut node = self.0.as_deref();
        loop {
            match node {
                Some(Node::Branch { bit, halves, .. }) => node = Some(&halves[usize::from(wanted & bit != 0)]),
                Some(&Node::Leaf { key, time }) if key == wanted => return time,
                _ => return 0,
            }
        }
    }

    pub fn learn(&mut self, other: &Knowledge) {
        if let Some(other) = &other.0 {
            self.0 = Some(self.0.as_ref().map_or_else(|| other.clone(), |own| union(other, own)));
        }
    }

    pub fn add(&mut self, key: u64, time: u64) {
        if time > self.get(key) {
            self.learn(&Knowledge(Some(Rc::new(Node::Leaf { key, time }))));
        }
    }

    /// All that any of them knows. It is quick where neighbours are the same.
    pub fn of_all<'a>(parts: impl IntoIterator<Item = &'a Knowledge>) -> Knowledge {
        let mut all = Knowledge::default();
        let mut last: Option<&Knowledge> = None;
        for part in parts {
            if !last.replace(part).is_some_and(|last| last.is_same(part)) {
                all.learn(part);
            }
        }
        all
    }

    /// Calls `each` with at least the keys and times that `other` does not know. Shared nodes are skipped.
    pub fn each_beyond(&self, other: &Knowledge, each: &mut impl FnMut(u64, u64)) {
        if let Some(own) = &self.0 {
            each_unshared(own, other.0.as_ref(), each);
        }
    }
}

fn each_unshared(node: &Rc<Node>, mut other: Option<&Rc<Node>>, each: &mut impl FnMut(u64, u64)) {
    let (prefix, bit) = node.prefix_and_bit();
    while let Some(Node::Branch { bit: higher, halves, .. }) = other.map(|other| &**other)
        && *higher > bit
    {
        other = Some(&halves[usize::from(prefix & higher != 0)]);
    }
    match &**node {
        _ if other.is_some_and(|other| Rc::ptr_eq(node, other)) => {}
        &Node::Leaf { key, time } => each(key, time),
        Node::Branch { halves, .. } => halves.iter().for_each(|half| each_unshared(half, other, each)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn it_agrees_with_plain_vector_clocks(steps in prop::collection::vec((0..4usize, 0..8usize, 0..40usize, 1..9u64), 1..300)) {
            let key = |index: usize| (index as u64).wrapping_mul(0x9E37_79B9) >> (index % 32);
            let mut trees = vec![Knowledge::default(); 4];
            let mut plain = vec![std::collections::HashMap::new(); 4];
            for (to, from, index, time) in steps {
                let (tree, entries) = match trees.get(from) {
                    Some(tree) => (tree.clone(), plain[from].clone()),
                    None => (Knowledge(Some(Rc::new(Node::Leaf { key: key(index), time }))), [(key(index), time)].into()),
                };
                trees[to].learn(&tree);
                for (key, time) in entries {
                    let own = plain[to].entry(key).or_insert(0);
                    *own = time.max(*own);
                }
                for index in 0..40 {
                    prop_assert_eq!(trees[to].get(key(index)), plain[to].get(&key(index)).copied().unwrap_or(0));
                }
            }
        }
    }
}

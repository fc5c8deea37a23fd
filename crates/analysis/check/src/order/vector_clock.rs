//! A vector clock that scales to millions of threads.
//!
//! It is a persistent map from a thread, warp, block or stream to the time before which all its accesses are known to
//! have happened. Copies share their nodes, so handing a lock from one thread to the next costs only the logarithm of
//! the clock's size.

use std::rc::Rc;

#[derive(Clone, Default)]
pub struct VectorClock(Option<Rc<Node>>);

/// A node of a big-endian Patricia tree.
enum Node {
    Leaf {
        key: u64,
        time: u64,
    },
    /// All keys below this node agree with `prefix` in the bits above `bit`.
    Branch {
        prefix: u64,
        bit: u64,
        children: [Rc<Node>; 2],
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

/// Merges two trees, keeping the later time for each key. It reuses the nodes of either tree wherever it can.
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
        let children = if prefix & differing == 0 { [a.clone(), b.clone()] } else { [b.clone(), a.clone()] };
        return Rc::new(Node::Branch { prefix, bit: differing, children });
    }
    let children = match (&**a, &**b) {
        (Node::Leaf { time, .. }, Node::Leaf { time: other, .. }) => return if time >= other { a } else { b }.clone(),
        (Node::Branch { children, .. }, Node::Branch { children: others, .. }) if bit == other_bit => {
            [0, 1].map(|side| union(&children[side], &others[side]))
        }
        (Node::Branch { children, .. }, _) => [0, 1].map(|side| {
            if side == usize::from(other_prefix & bit != 0) {
                union(&children[side], b)
            } else {
                children[side].clone()
            }
        }),
        (Node::Leaf { .. }, _) => unreachable!("a leaf has the lowest bit"),
    };
    let is_unchanged = |node: &&Rc<Node>| matches!(&***node, Node::Branch { children: own, .. } if Rc::ptr_eq(&own[0], &children[0]) && Rc::ptr_eq(&own[1], &children[1]));
    [a, b].into_iter().find(is_unchanged).cloned().unwrap_or_else(|| Rc::new(Node::Branch { prefix, bit, children }))
}

impl VectorClock {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Whether the two share their root. Clocks that do not may still be equal.
    pub fn ptr_eq(&self, other: &VectorClock) -> bool {
        self.0.as_ref().map(Rc::as_ptr) == other.0.as_ref().map(Rc::as_ptr)
    }

    /// Returns 0 for a key that the clock lacks.
    pub fn get(&self, wanted: u64) -> u64 {
        let mut node = self.0.as_deref();
        loop {
            match node {
                Some(Node::Branch { bit, children, .. }) => node = Some(&children[usize::from(wanted & bit != 0)]),
                Some(&Node::Leaf { key, time }) if key == wanted => return time,
                _ => return 0,
            }
        }
    }

    /// Takes the later of the two times for each key.
    pub fn join(&mut self, other: &VectorClock) {
        if let Some(other) = &other.0 {
            self.0 = Some(self.0.as_ref().map_or_else(|| other.clone(), |own| union(other, own)));
        }
    }

    /// Raises the time of one key.
    pub fn advance(&mut self, key: u64, time: u64) {
        if time > self.get(key) {
            self.join(&VectorClock(Some(Rc::new(Node::Leaf { key, time }))));
        }
    }

    /// Joins several clocks. This is quick when consecutive ones share their root.
    pub fn join_all<'a>(parts: impl IntoIterator<Item = &'a VectorClock>) -> VectorClock {
        let mut all = VectorClock::default();
        let mut last: Option<&VectorClock> = None;
        for part in parts {
            if !last.replace(part).is_some_and(|last| last.ptr_eq(part)) {
                all.join(part);
            }
        }
        all
    }

    /// Calls `visit` with every key whose time is later than in `other`, and possibly with others too.
    pub fn for_each_newer(&self, other: &VectorClock, visit: &mut impl FnMut(u64, u64)) {
        if let Some(own) = &self.0 {
            for_each_unshared(own, other.0.as_ref(), visit);
        }
    }
}

fn for_each_unshared(node: &Rc<Node>, mut other: Option<&Rc<Node>>, visit: &mut impl FnMut(u64, u64)) {
    let (prefix, bit) = node.prefix_and_bit();
    while let Some(Node::Branch { bit: higher, children, .. }) = other.map(|other| &**other)
        && *higher > bit
    {
        other = Some(&children[usize::from(prefix & higher != 0)]);
    }
    match &**node {
        _ if other.is_some_and(|other| Rc::ptr_eq(node, other)) => {}
        &Node::Leaf { key, time } => visit(key, time),
        Node::Branch { children, .. } => children.iter().for_each(|child| for_each_unshared(child, other, visit)),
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
        fn it_agrees_with_a_hash_map_of_times(steps in prop::collection::vec((0..4usize, 0..8usize, 0..40usize, 1..9u64), 1..300)) {
            let key = |index: usize| (index as u64).wrapping_mul(0x9E37_79B9) >> (index % 32);
            let mut trees = vec![VectorClock::default(); 4];
            let mut plain = vec![std::collections::HashMap::new(); 4];
            for (to, from, index, time) in steps {
                let (tree, entries) = match trees.get(from) {
                    Some(tree) => (tree.clone(), plain[from].clone()),
                    None => (VectorClock(Some(Rc::new(Node::Leaf { key: key(index), time }))), [(key(index), time)].into()),
                };
                trees[to].join(&tree);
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

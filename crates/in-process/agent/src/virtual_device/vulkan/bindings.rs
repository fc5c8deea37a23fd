//! Finds the bindings that a shader's code refers to. Only these may be copied: Vulkan lets the others go stale.

use std::collections::{BTreeMap, BTreeSet};

const HEADER_WORDS: usize = 5;
/// These are SPIR-V's numbers for three instructions and two decorations.
const LINE: u32 = 8;
const FUNCTION: u32 = 54;
const DECORATE: u32 = 71;
const BINDING: u32 = 33;
const DESCRIPTOR_SET: u32 = 34;

/// Returns each as its set and its number. A literal that equals a variable's id counts as a use of it too.
pub fn used_bindings(code: &[u8]) -> BTreeSet<(u32, u32)> {
    let words: Vec<_> = code.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
    let mut rest = words.get(HEADER_WORDS..).unwrap_or_default();
    let mut places: BTreeMap<u32, (u32, u32)> = BTreeMap::new();
    let (mut used, mut is_in_code) = (BTreeSet::new(), false);
    while let Some([first, operands @ ..]) = rest.first().and_then(|first| rest.split_off(..(first >> 16) as usize)) {
        match (first & 0xFFFF, operands) {
            (DECORATE, &[id, DESCRIPTOR_SET, set]) => places.entry(id).or_default().0 = set,
            (DECORATE, &[id, BINDING, binding]) => places.entry(id).or_default().1 = binding,
            (FUNCTION, _) => is_in_code = true,
            (LINE, _) => {}
            _ => used.extend(operands.iter().filter(|_| is_in_code).filter_map(|id| places.get(id))),
        }
    }
    used
}

#[test]
fn a_binding_that_is_only_declared_is_not_used() {
    const LOAD: u32 = 61;
    let instructions: [&[u32]; 7] = [
        &[0; HEADER_WORDS],
        &[4 << 16 | DECORATE, 20, DESCRIPTOR_SET, 1],
        &[4 << 16 | DECORATE, 20, BINDING, 3],
        &[4 << 16 | DECORATE, 21, BINDING, 4],
        &[5 << 16 | FUNCTION, 1, 2, 0, 3],
        &[4 << 16 | LINE, 4, 21, 0],
        &[4 << 16 | LOAD, 5, 6, 20],
    ];
    let code: Vec<_> = instructions.concat().into_iter().flat_map(u32::to_le_bytes).collect();
    assert_eq!(used_bindings(&code), [(1, 3)].into());
}

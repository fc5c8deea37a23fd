//! Finds what a shader's code refers to. Only those bindings may be copied: Vulkan lets the others go stale.

use super::super::array;
use ash::vk;
use std::collections::{BTreeMap, BTreeSet};
use warpstep_agent_protocol::vulkan::{NO_SHADER, SPIRV_MAGIC};

const HEADER_WORDS: usize = 5;
/// These are SPIR-V's numbers for instructions, decorations and a capability.
const LINE: u32 = 8;
const CAPABILITY: u32 = 17;
const FUNCTION: u32 = 54;
const DECORATE: u32 = 71;
const BINDING: u32 = 33;
const DESCRIPTOR_SET: u32 = 34;
const BUFFER_ADDRESSES: u32 = 5347;

pub struct Code {
    pub bytes: Vec<u8>,
    /// Each is a set and a binding. A literal that equals a variable's id counts as a use of it too.
    pub used_bindings: BTreeSet<(u32, u32)>,
    pub uses_addresses: bool,
}

impl Code {
    pub unsafe fn new(info: &vk::ShaderModuleCreateInfo<'_>) -> Code {
        Code::of_words(array(info.p_code, (info.code_size / 4) as u32))
    }

    fn of_words(words: &[u32]) -> Code {
        let mut code =
            Code { bytes: bytemuck::cast_slice(words).into(), used_bindings: BTreeSet::new(), uses_addresses: false };
        let mut rest = words.get(HEADER_WORDS..).unwrap_or_default();
        let mut places: BTreeMap<u32, (u32, u32)> = BTreeMap::new();
        let mut is_in_code = false;
        while let Some([first, operands @ ..]) = rest.first().and_then(|first| rest.split_off(..(first >> 16) as usize))
        {
            match (first & 0xFFFF, operands) {
                (CAPABILITY, [BUFFER_ADDRESSES]) => code.uses_addresses = true,
                (DECORATE, &[id, DESCRIPTOR_SET, set]) => places.entry(id).or_default().0 = set,
                (DECORATE, &[id, BINDING, binding]) => places.entry(id).or_default().1 = binding,
                (FUNCTION, _) => is_in_code = true,
                (LINE, _) => {}
                _ => code.used_bindings.extend(operands.iter().filter(|_| is_in_code).filter_map(|id| places.get(id))),
            }
        }
        code
    }

    /// A pipeline without a fragment shader still tests its fragments, and on the virtual GPU their threads do that.
    pub fn empty_fragment_shader() -> Code {
        let mut name = [0; 2];
        bytemuck::bytes_of_mut(&mut name)[..NO_SHADER.len()].copy_from_slice(NO_SHADER.as_bytes());
        // These are OpEntryPoint, OpTypeVoid, OpTypeFunction, OpFunction, OpLabel, OpReturn and OpFunctionEnd.
        let instructions: [&[u32]; 7] =
            [&[15, 4, 1, name[0], name[1]], &[19, 2], &[33, 3, 2], &[FUNCTION, 2, 1, 0, 3], &[248, 4], &[253], &[56]];
        let encode = |words: &[u32]| [&[(words.len() as u32) << 16 | words[0]], &words[1..]].concat();
        Code::of_words(&[vec![SPIRV_MAGIC, 0x1_0000, 0, 5, 0], instructions.map(encode).concat()].concat())
    }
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
    assert_eq!(Code::of_words(&instructions.concat()).used_bindings, [(1, 3)].into());
}

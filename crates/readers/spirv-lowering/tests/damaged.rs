//! A damaged module gets an error or faults when it runs. It never makes the reader or the lowering panic.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use std::sync::Arc;
use warpstep_agent_protocol::vulkan::{self, PipelineSettings};
use warpstep_ir::{DeviceLayout, LoweringRequest, ModuleInstance, Op, Pc, Program};
use warpstep_spirv::Opcode::{self, *};
use warpstep_spirv::{Error, Shader};

const MAIN: u32 = u32::from_le_bytes(*b"main");

/// A loop that scales an element of a shared array of vectors, and calls a function.
fn module() -> Vec<u32> {
    let instructions: &[(Opcode, &[u32])] = &[
        (ExtInstImport, &[30, 0x4C53_4C47, 0x6474_732E, 0x3035_342E, 0]),
        (EntryPoint, &[5, 1, MAIN, 0]),
        (ExecutionMode, &[1, 17, 4, 1, 1]),
        (TypeVoid, &[2]),
        (TypeBool, &[3]),
        (TypeInt, &[4, 32, 0]),
        (TypeFloat, &[5, 32]),
        (TypeVector, &[6, 5, 3]),
        (Constant, &[4, 7, 2]),
        (TypeArray, &[8, 6, 7]),
        (TypeStruct, &[9, 8, 4]),
        (TypePointer, &[10, 4, 9]),
        (TypePointer, &[11, 4, 6]),
        (ConstantNull, &[4, 12]),
        (Variable, &[10, 13, 4]),
        (Function, &[5, 26, 0, 2]),
        (FunctionParameter, &[6, 27]),
        (Label, &[28]),
        (ExtInst, &[5, 29, 30, 66, 27]),
        (ReturnValue, &[29]),
        (FunctionEnd, &[]),
        (Function, &[2, 1, 0, 2]),
        (Label, &[14]),
        (Branch, &[15]),
        (Label, &[15]),
        (Phi, &[4, 16, 12, 14, 21, 15]),
        (AccessChain, &[11, 17, 13, 12, 16]),
        (Load, &[6, 18, 17]),
        (FunctionCall, &[5, 19, 26, 18]),
        (VectorTimesScalar, &[6, 20, 18, 19]),
        (Store, &[17, 20]),
        (IAdd, &[4, 21, 16, 7]),
        (GroupNonUniformIAdd, &[4, 24, 7, 0, 21]),
        (ULessThan, &[3, 22, 24, 7]),
        (BranchConditional, &[22, 15, 23]),
        (Label, &[23]),
        (Return, &[]),
        (FunctionEnd, &[]),
    ];
    let encode = |&(opcode, operands): &(Opcode, &[u32])| {
        [&[(operands.len() as u32 + 1) << 16 | opcode as u32], operands].concat()
    };
    [0x0723_0203, 0x1_0300, 0, 31, 0].into_iter().chain(instructions.iter().flat_map(encode)).collect()
}

fn lower(words: &[u32]) -> Result<Program, Error> {
    let code: Vec<_> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
    let settings = PipelineSettings { entry_point: "main".into(), subgroup_size: 8, ..Default::default() };
    let shader = Arc::new(Shader::read(&code, &vulkan::encode(&settings))?);
    let module = Arc::new(warpstep_spirv_lowering::describe(shader.clone()));
    let instance = &ModuleInstance { addresses: vec![0; module.variables.len()], module, base: Pc(0x1000) };
    let device =
        &DeviceLayout { sms: 1, warps_per_sm: 64, constants: 0..0, shared_start: 1024, local_per_thread: 1 << 19 };
    let request =
        LoweringRequest { instance, kernel: shader.entry, device, waypoints: &Default::default(), is_checked: true };
    Ok(warpstep_spirv_lowering::lower(&shader, request))
}

#[test]
fn the_whole_module_is_lowered_and_a_cut_one_is_refused() {
    let words = module();
    assert_eq!(lower(&words).unwrap().code.iter().find(|instr| matches!(instr.op, Op::Unsupported(_))), None);
    for length in 0..words.len() {
        assert!(matches!(lower(&words[..length]), Err(Error::Malformed(_))), "{length}");
    }
}

proptest! {
    #![proptest_config(Config { cases: 20_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn every_jump_of_a_damaged_module_stays_in_its_code(
        changes in prop::collection::vec((5..module().len(), prop_oneof![0..32u32, 0..400u32, any::<u32>()], any::<bool>()), 1..4),
    ) {
        let mut words = module();
        for (at, word, keeps_length) in changes {
            words[at] = if keeps_length { words[at] & !0xFFFF | word & 0xFFFF } else { word };
        }
        if let Ok(Program { code, .. }) = lower(&words) {
            prop_assert!(code.iter().zip(0..).all(|(instr, at)| instr.successors(at).all(|next| (next as usize) < code.len())));
        }
    }
}

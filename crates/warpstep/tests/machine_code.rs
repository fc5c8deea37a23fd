//! Compares the control flow that the cubin reader finds in machine code with nvdisasm's, for each family of GPUs.

mod support;

use std::process::Command;
use support::{TOOLKIT, WARPSTEP, program, text};
use warpstep_cubin::{Cubin, InstructionKind};

fn expected(opcode: &str, operands: &[&str]) -> InstructionKind {
    let number = |text: &str| u64::from_str_radix(text.trim_start_matches("0x").trim_end_matches(','), 16).ok();
    match opcode.split('.').next().unwrap() {
        "BRA" => InstructionKind::Branch(number(operands.last().unwrap()).unwrap()),
        "BRX" | "BRXU" => InstructionKind::IndirectBranch,
        "CALL" => InstructionKind::Call,
        "RET" => InstructionKind::Return,
        "EXIT" => InstructionKind::Exit,
        "BAR" if !opcode.contains("ARV") => InstructionKind::Barrier(number(operands[0]).map(|id| id as u8)),
        "BPT" => InstructionKind::Trap,
        _ => InstructionKind::Plain,
    }
}

#[test]
fn control_flow_agrees_with_nvdisasm() {
    let report = text(&Command::new(&*WARPSTEP).args(["doctor", "--install-toolkit"]).output().unwrap());
    let nvdisasm = report.lines().find_map(|line| line.strip_prefix("nvdisasm: ")).unwrap();
    let archs = [75, 86, 90, 100, 120].into_iter().filter(|&arch| arch < 100 || TOOLKIT.release.starts_with("13"));
    for (arch, flag) in archs.flat_map(|arch| [(arch, "-G"), (arch, "-O3")]) {
        let image =
            std::fs::read(program("tests/programs/control.cu", &format!("-cubin -arch=sm_{arch} {flag}"))).unwrap();
        let cubin = Cubin::from_compiled_image(image, 1 << 32).unwrap();
        let mut kinds = std::collections::HashSet::new();
        for function in 0..cubin.functions.len() {
            for (line, index) in cubin.disassemble(function, nvdisasm.as_ref()).unwrap().iter().zip(0..) {
                let words: Vec<_> = line.split(' ').skip_while(|word| word.starts_with('@')).collect();
                let control = cubin.instruction_kind(function, index);
                let context = format!("sm_{arch} {flag}: {line}");
                assert_eq!(control, expected(words[0], &words[1..]), "{context}");
                kinds.insert(std::mem::discriminant(&control));
                let flow = &cubin.flow(function)[index as usize];
                match control {
                    InstructionKind::Branch(_) => {
                        assert_eq!(flow.is_jump, !line.starts_with('@') && words.len() == 2, "{context}")
                    }
                    InstructionKind::Exit => assert_eq!(flow.successors.is_empty(), line == "EXIT", "{context}"),
                    InstructionKind::IndirectBranch => assert!(flow.successors.len() > 1, "{context}"),
                    _ => {}
                }
            }
        }
        assert_eq!(kinds.len(), 8, "sm_{arch} {flag} lacks some kind of instruction");
    }
}

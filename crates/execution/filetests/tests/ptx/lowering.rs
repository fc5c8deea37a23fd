//! Checks the `// ir:` directives, and that each kernel's IR parses back from its text.

use crate::file::{Kind, TestFile};
use anyhow::{Context, Result, ensure};
use regex_lite::{Captures, Regex};
use warpstep_ir::{LoweringRequest, ModuleInstance, Pc, Program, Reg, Routine};

pub fn check(file: &TestFile) -> Result<Vec<String>> {
    let module = warpstep_ptx_lowering::describe(file.module.clone());
    let instance = ModuleInstance { addresses: vec![0; module.variables.len()], module: module.into(), base: Pc(0) };
    let mut programs = Vec::new();
    for kernel in (0..file.module.functions.len()).filter(|&index| file.module.functions[index].is_kernel) {
        let request = LoweringRequest {
            instance: &instance,
            kernel,
            device: &warpstep_interpreter::DEVICE_LAYOUT,
            waypoints: &Default::default(),
            is_checked: false,
        };
        let program = warpstep_ptx_lowering::lower(&file.module, request);
        ensure!(program.to_string().parse::<Program>()? == program, "the IR does not parse back:\n{program}");
        programs.push(program);
    }

    let mut problems = Vec::new();
    for directive in file.directives(Kind::Ir) {
        let (function, index) = file.instruction_on(directive.line)?;
        let (program, routine) = programs
            .iter()
            .find_map(|program| Some((program, program.routines.iter().find(|routine| routine.function == function)?)))
            .with_context(|| format!("line {}: no kernel calls this function", directive.line))?;
        let code = &program.code[routine.starts[index] as usize..];
        let count = 1 + code[1..].iter().take_while(|instr| !instr.starts_instruction).count();
        let operations: Vec<_> = code[..count].iter().map(|instr| instr.op.to_string()).collect();
        let found = with_ptx_names(&operations.join("; "), routine);
        if found != directive.text {
            problems.push(format!("line {}: the IR is `{found}`", directive.line));
        }
    }
    Ok(problems)
}

/// Gives registers their PTX names, and numbers the others from `t0`, so that a line does not depend on earlier ones.
fn with_ptx_names(text: &str, routine: &Routine) -> String {
    let mut temporaries = Vec::new();
    let name_of = |found: &Captures<'_>| {
        let index = found[2].parse().unwrap();
        let register = match &found[1] {
            "p" => Reg::Predicate(index),
            "r" => Reg::Narrow(index),
            _ => Reg::Wide(index),
        };
        if let Some((name, _)) = routine.registers.iter().find(|(_, named)| **named == register) {
            return name.clone();
        }
        if !temporaries.contains(&register) {
            temporaries.push(register);
        }
        format!("t{}", temporaries.iter().position(|&known| known == register).unwrap())
    };
    Regex::new(r"%([prd])(\d+)").unwrap().replace_all(text, name_of).into_owned()
}

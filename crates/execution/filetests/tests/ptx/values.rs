//! Checks the `// value:` and `// fault:` directives. Each instruction with a value is followed by stores of its
//! destinations into a table, which is compared once the kernels have run.

use crate::file::{Kind, TestFile, differences, number};
use crate::host::Host;
use anyhow::{Context, Result, ensure};
use std::cell::Cell;
use std::collections::BTreeSet;
use std::rc::Rc;
use warpstep_interpreter::{Observer, ObserverInterest, Registers, WarpSite};
use warpstep_ir::Pc;
use warpstep_ptx::{DeclarationKind, Module, Operand};

const MAX_THREADS: usize = 256;
/// An entry of the table holds a value, and then a flag that says that it was stored.
const ENTRY_BYTES: usize = 16;

/// A register after an instruction, and its expected value in the first threads of the grid.
struct Probe<'a> {
    line: u32,
    register: &'a str,
    size: u32,
    expected: &'a str,
}

/// Remembers the last instruction that was about to run, which is the one that a fault stops at.
struct LastInstruction(Rc<Cell<Pc>>);

impl Observer for LastInstruction {
    fn interest(&self, _: &WarpSite<'_>) -> ObserverInterest {
        ObserverInterest { operations: true, ..ObserverInterest::default() }
    }

    fn operation(&mut self, site: &WarpSite<'_>, _: &Registers<'_>) {
        self.0.set(site.instr().pc);
    }
}

fn probes(file: &TestFile) -> Result<Vec<Probe<'_>>> {
    let mut probes = Vec::new();
    for directive in file.directives(Kind::Value) {
        let line = directive.line;
        let (function, index) = file.instruction_on(line)?;
        let function = &file.module.functions[function];
        let destinations = match file.module.instruction(function, index)?.operands.first() {
            Some(Operand::Pair(pair)) => pair.to_vec(),
            first => first.map(Operand::elements).unwrap_or_default().to_vec(),
        };
        ensure!(destinations.len() == directive.text.split(',').count(), "line {line}: give each destination a value");
        for (destination, expected) in destinations.iter().zip(directive.text.split(',')) {
            let declared =
                function.declarations.iter().find_map(|declaration| match (destination, &declaration.kind) {
                    (&Operand::Name(name, 0), DeclarationKind::Register { scalar, .. }) if name == declaration.name => {
                        Some((name, scalar.size))
                    }
                    _ => None,
                });
            let (register, size) =
                declared.with_context(|| format!("line {line}: a destination is not declared by name"))?;
            probes.push(Probe { line, register, size, expected });
        }
    }
    Ok(probes)
}

fn instrumented(file: &TestFile, probes: &[Probe<'_>]) -> String {
    let mut code = file.code.clone();
    for (probe, row) in probes.iter().zip((0..).step_by(MAX_THREADS * ENTRY_BYTES)) {
        let store = match probe.size {
            1 => format!("@{} st.global.b8 [$entry + {row}], 1;", probe.register),
            size => format!("st.global.b{} [$entry + {row}], {};", 8 * size, probe.register),
        };
        code[probe.line as usize - 1] += &format!(
            "{{ .reg .b32 $thread; .reg .b64 $entry; mad.lo.u32 $thread, %ctaid.x, %ntid.x, %tid.x; \
             mad.wide.u32 $entry, $thread, {ENTRY_BYTES}, $table; {store} st.global.b8 [$entry + {row} + 8], 1; }}"
        );
    }
    code.push(format!(".global .align 8 .b8 $table[{}];", (probes.len() + 1) * MAX_THREADS * ENTRY_BYTES));
    code.join("\n")
}

fn line_of(module: &Module, pc: Pc) -> Option<u32> {
    let number = pc.since(Host::CODE_BASE)?;
    let starts = module.instructions_by_line().into_iter();
    starts
        .filter(|&(_, (function, index))| module.functions[function].first_instruction + index <= number)
        .map(|(line, _)| line)
        .max()
}

pub fn check(file: &TestFile) -> Result<Vec<String>> {
    let probes = probes(file)?;
    let text = instrumented(file, &probes);
    let module = Module::link([text.clone()])?;
    let last = Rc::new(Cell::new(Pc(0)));
    // Without an observer, the interpreter takes the fast paths that plain runs use.
    let observer = file.has(Kind::Fault).then(|| Box::new(LastInstruction(last.clone())) as _);
    let mut host = Host::new(text, false, observer)?;
    let mut faults = BTreeSet::new();
    for directive in file.directives(Kind::Host) {
        if let Some(cause) = host.run(file, directive)? {
            let cause = format!("{cause:?}");
            ensure!(file.has(Kind::Fault), "line {}: the launch faults with {cause}", directive.line);
            let name = cause.split(['(', ' ']).next().unwrap_or_default();
            faults.insert((line_of(&module, last.get()).unwrap_or(0), name.to_string()));
        }
    }
    let expected = file.directives(Kind::Fault).map(|fault| (fault.line, fault.text.clone())).collect();
    let mut problems = differences(&expected, &faults);

    let table = host.variable("$table")?;
    for (probe, row) in probes.iter().zip(table.chunks(MAX_THREADS * ENTRY_BYTES)) {
        for (thread, (expected, entry)) in probe.expected.split_whitespace().zip(row.chunks(ENTRY_BYTES)).enumerate() {
            let found = (entry[8] == 1).then(|| u64::from_le_bytes(entry[..8].try_into().unwrap()));
            if expected != "_" && found != Some(number(expected, probe.size)?) {
                let found = found.map_or("never set".into(), |bits| format!("{bits:#x}"));
                problems.push(format!(
                    "line {}: {} is {found} in thread {thread}, not {expected}",
                    probe.line, probe.register
                ));
            }
        }
    }
    Ok(problems)
}

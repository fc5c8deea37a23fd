//! Compiles random breakpoint conditions to PTX, as for a real GPU, and compares their results with the debugger's own
//! evaluator.

mod support;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use support::{SCRATCH, TOOLKIT, text, warpstep};
use warpstep_symbols::{Expression, Scope, ValueReader};

const THREADS: usize = 32;

fn conditions() -> impl Strategy<Value = String> {
    let leaves = ["threadIdx.x", "((int)threadIdx.x - 9)", "3", "200", "4000000000", "7u", "0.1f", "2.5", "0", "1e30f"];
    select(leaves.to_vec()).prop_map(String::from).prop_recursive(4, 12, 2, |inner| {
        let binary = "+ - * / % & | ^ << >> == != < > <= >= && ||".split(' ').collect::<Vec<_>>();
        let unary = ["-", "!", "~", "(char)", "(unsigned short)", "(long)", "(bool)", "(float)", "isnan", "isinf", "isfinite", "fabs"];
        prop_oneof![
            3 => (inner.clone(), select(binary), inner.clone()).prop_map(|(a, operator, b)| format!("({a} {operator} {b})")),
            1 => (select(unary.to_vec()), inner).prop_map(|(operator, a)| format!("{operator}({a})")),
        ]
    })
}

#[test]
fn the_device_passes_the_threads_that_the_evaluator_does() {
    let scope = Scope::empty();
    let mut runner = TestRunner::deterministic();
    let mut cases = Vec::new();
    let mut body = String::new();
    while cases.len() < 600 {
        let [a, b] = [(); 2].map(|()| conditions().new_tree(&mut runner).unwrap().current());
        let condition = format!("{a} {} {b}", ["<", "==", ">="][cases.len() % 3]);
        let Some((ptx, passes)) = Expression::parse(&condition, &scope).ok().and_then(|parsed| parsed.to_ptx(&scope))
        else {
            continue;
        };
        let ptx = format!("{{ {ptx} selp.b32 RESULT, 1, 0, {passes}; }}").replace('%', "%%").replace("RESULT", "%0");
        body += &format!("asm volatile({ptx:?} : \"=r\"(*out));\nout += {THREADS};\n");
        cases.push(condition);
    }
    let source = SCRATCH.join("conditions.cu");
    let count = cases.len() * THREADS;
    let main = format!(
        "int *out; cudaMallocManaged(&out, {count} * 4); test<<<1, {THREADS}>>>(out); cudaDeviceSynchronize();\n\
         for (int i = 0; i < {count}; ++i) putchar('0' + out[i]);"
    );
    std::fs::write(&source, format!("#include <cstdio>\n__global__ void test(int *out) {{\nout += threadIdx.x;\n{body}}}\nint main() {{ {main} }}\n")).unwrap();
    let output = text(&warpstep("run").arg(TOOLKIT.build(&[source], "-G")).output().unwrap());
    assert_eq!(output.len(), count, "{output}");

    for (condition, results) in cases.iter().zip(output.as_bytes().chunks(THREADS)) {
        for (thread, &result) in results.iter().enumerate() {
            let for_thread =
                Expression::parse(&condition.replace("threadIdx.x", &format!("{thread}u")), &scope).unwrap();
            // After a division by zero, the device may give either answer.
            if let Ok(expected) = for_thread.is_true(ValueReader::Nothing) {
                assert_eq!(result == b'1', expected, "{condition}, for thread {thread}");
            }
        }
    }
}

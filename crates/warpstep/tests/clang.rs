//! Debugs a program that clang has built, whose debug information differs from nvcc's.

mod support;

use std::process::Command;
use support::{TOOLKIT, debug, root, text};

#[test]
fn calls_members_and_parameters_have_their_values() {
    let Some(clang) = std::env::var_os("WARPSTEP_TEST_CLANG") else {
        return support::skip("WARPSTEP_TEST_CLANG names no clang++");
    };
    let folder = tempfile::tempdir().unwrap();
    // clang includes this header of cuRAND's, which the toolkit may lack.
    std::fs::write(folder.path().join("curand_mtgp32_kernel.h"), "").unwrap();
    let kernel = "__global__ void sum(int *out, Pair given) { *out = given.a; }";
    let main = "int main() { int *out; cudaMalloc(&out, 4); sum<<<1, 1>>>(out, {5, 0.25f}); return calls_main(); }";
    let source = format!(
        "#define main calls_main\n#include {:?}\n#undef main\n{kernel}\n{main}\n",
        root().join("tests/programs/calls.cu")
    );
    std::fs::write(folder.path().join("both.cu"), source).unwrap();
    let toolkit = TOOLKIT.nvcc.ancestors().nth(2).unwrap().display();
    let build = format!(
        "\"$0\" -x cuda --cuda-path='{toolkit}' --cuda-gpu-arch=sm_80 --cuda-include-ptx=all -I. -O0 -g -w -c both.cu \
         && g++ both.o -L'{toolkit}/lib' -L'{toolkit}/lib64' -lcudart_static -o both"
    );
    let built = Command::new("sh").args(["-c", &build]).arg(clang).current_dir(&folder).output().unwrap();
    assert!(built.status.success(), "{}", text(&built));

    let commands = [
        "tbreak both.cu:4",
        "run",
        "print given",
        "break calls.cu:42 if i == 2",
        "continue",
        "print box",
        "print p + q",
        "print q.sum() + p[0] + bool(p) + Pair::negated(1) + box.scaled() + twice(i) + twice(0.25f)",
    ];
    let shown = text(&debug(&folder.path().join("both"), &commands).output().unwrap());
    for value in ["$1 = {a = 5, b = 0.25}", "$2 = {value = 2}", "$3 = {a = 6, b = 1.5}", "$4 = 23.5"] {
        assert!(shown.contains(value), "{value} is not in:\n{shown}");
    }
}

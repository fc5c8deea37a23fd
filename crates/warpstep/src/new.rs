//! `warpstep new`: writes a small CUDA project that is set up for clangd and VS Code.

use crate::render::say;
use anyhow::{Context, Result, ensure};
use serde_json::json;
use std::fs;
use std::path::Path;

const SOURCE: &str = r#"#include <cstdio>

__global__ void square(int *values, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) values[i] = i * i;
}

int main() {
    int count = 1000, *values;
    cudaMallocManaged(&values, count * sizeof(int));
    square<<<(count + 255) / 256, 256>>>(values, count);
    cudaError_t error = cudaGetLastError();
    if (!error) error = cudaDeviceSynchronize();
    if (error) return fprintf(stderr, "%s\n", cudaGetErrorString(error)), 1;
    printf("%d\n", values[count - 1]);
    cudaFree(values);
}
"#;

const MAKEFILE: &str = "CUDACXX ?= nvcc
FLAGS ?= -g -G

build/app: main.cu Makefile
\tmkdir -p build
\t\"$(CUDACXX)\" $(FLAGS) -MMD -MP -MF $@.d -MT $@ main.cu -o $@

# The headers that the last build read.
-include build/app.d
";

const CMAKE_LISTS: &str = "cmake_minimum_required(VERSION 3.24)
set(CMAKE_CUDA_ARCHITECTURES 75 CACHE STRING \"\")
project(app LANGUAGES CXX CUDA)
add_executable(app main.cu)
target_compile_options(app PRIVATE $<IF:$<CONFIG:Debug>,-G,-lineinfo>)
";

pub fn write_project(directory: &Path, uses_cmake: bool) -> Result<u8> {
    ensure!(!directory.exists(), "{} exists already; name a new directory", directory.display());
    ensure!(
        warpstep_system::RUNS_PROGRAMS,
        "this project is built where it runs; make it on the target, or debug a .cu file with --via"
    );
    let (tool, build_file) =
        if uses_cmake { ("cmake", ("CMakeLists.txt", CMAKE_LISTS)) } else { ("make", ("Makefile", MAKEFILE)) };
    let nvcc = crate::toolkit::require_nvcc(false)?.canonicalize()?;
    let home = nvcc.ancestors().nth(2).unwrap_or(&nvcc).display();
    let clangd_flags = format!("--cuda-path={home}\n-I{home}/include/cccl\n");
    let launch_json = json!({ "version": "0.2.0", "configurations": [{
        "type": "warpstep", "request": "launch", "name": "Debug", "program": "${workspaceFolder}/build/app", "preLaunchTask": format!("warpstep: {tool}"),
    }] });
    let launch_json = format!("{launch_json:#}\n");
    // Git ignores the flags for clangd, since they name this machine's toolkit.
    let files = [
        ("main.cu", SOURCE),
        build_file,
        (".gitignore", "/build\n/compile_flags.txt\n"),
        ("compile_flags.txt", &clangd_flags),
        (".vscode/launch.json", &launch_json),
    ];
    let write = || {
        let parent = directory.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let staging = warpstep_system::files::temporary(0o777).tempdir_in(parent)?;
        fs::create_dir(staging.path().join(".vscode"))?;
        files.iter().try_for_each(|(name, text)| fs::write(staging.path().join(name), text))?;
        fs::rename(staging.path(), directory)
    };
    write().with_context(|| format!("cannot write {}", directory.display()))?;
    say(format_args!("Wrote {}. Open it in an editor, or try `warpstep debug main.cu` in it.", directory.display()));
    Ok(0)
}

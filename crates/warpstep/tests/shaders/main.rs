//! Debugs, checks, records and profiles Vulkan programs, on lavapipe.

mod compute;
mod draws;
#[path = "../support/mod.rs"]
mod support;

use std::path::{Path, PathBuf};
use std::process::Command;
use support::{SCRATCH, root, skip, text};

const DRIVER: &str = "/usr/share/vulkan/icd.d/lvp_icd.x86_64.json";

fn source(name: &str) -> PathBuf {
    root().join("tests/shaders").join(name)
}

fn succeed(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", text(&output));
}

fn build(name: &str) -> PathBuf {
    let program = SCRATCH.join(format!("vulkan-{name}"));
    succeed(Command::new("g++").arg("-g").arg(source(&format!("{name}.cpp"))).args(["-lvulkan", "-o"]).arg(&program));
    program
}

fn has_tools() -> bool {
    let needed = [DRIVER, "/usr/include/vulkan/vulkan.h", "/usr/bin/glslangValidator"];
    let has_all = needed.iter().all(|path| Path::new(path).exists());
    if !has_all {
        skip("this needs Debian's mesa-vulkan-drivers, libvulkan-dev, vulkan-validationlayers and glslang-tools");
    }
    has_all
}

fn compile_file(path: &Path, flags: &str) -> String {
    let (_, output) = tempfile::Builder::new().suffix(".spv").tempfile_in(&*SCRATCH).unwrap().keep().unwrap();
    let mut glslang = Command::new("glslangValidator");
    succeed(
        glslang
            .args(["-V", "--target-env", "vulkan1.2"])
            .args(flags.split_whitespace())
            .arg(path)
            .arg("-o")
            .arg(&output),
    );
    output.to_str().unwrap().into()
}

fn compile(name: &str, flags: &str) -> String {
    compile_file(&source(name), flags)
}

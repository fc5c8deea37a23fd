//! Tests `.cu` files that are built on the target.

use crate::monitor_with_nvcc;
use crate::support::{assert_in_order, program, root};
use crate::user::{Interactive, TestUser, run_expecting};

#[test]
fn headers_travel_and_a_change_to_one_is_built_at_the_next_run() {
    let monitor = monitor_with_nvcc();
    let (user, library) = (TestUser::with_ticket(&monitor.ticket), tempfile::tempdir().unwrap());
    std::fs::write(library.path().join("outer.h"), "#pragma once\n#include \"outer.h\"\n#define OUTER 30\n").unwrap();
    user.write("common/inner.h", "// Old Macs end lines so.\r#include \"four.h\"\r");
    user.write("common/four.h", "#define INNER 4\n");
    let source = "#include <cstdio>\n#include <outer.h>\n # include \"../common/inner.h\"\n\
        __global__ void show() { printf(\"%d in %s\\n\", OUTER + INNER, __FILE__); }\n\
        int main() { show<<<1, 1>>>(); cudaDeviceSynchronize(); }\n";
    user.write("src/k.cu", source);
    let mut command = user.command("debug", &["--build-on-target", "src/k.cu"]);
    let mut prompt = Interactive::spawn(command.env("NVCC_APPEND_FLAGS", format!("-I{}", library.path().display())));
    assert_eq!(prompt.ask("run", "34 in "), user.path("src/k.cu").to_str().unwrap());
    user.write("common/inner.h", "#define INNER 5\n");
    prompt.ask("run", "35 in ");
    assert!(prompt.finish().success() && !user.path(".warpstep").exists());
    monitor.wait_for_no_sessions();
}

#[test]
fn a_finding_has_the_hosts_path_and_a_foreign_program_is_named() {
    let monitor = monitor_with_nvcc();
    let user = TestUser::with_ticket(&monitor.ticket);
    user.write("racy.cu", std::fs::read(root().join("tests/programs/bugs/matvec_tile.cu")).unwrap());
    let output = run_expecting(&mut user.command("check", &["--build-on-target", "racy.cu"]), 1, "[race]");
    assert_in_order(&output, &["--> racy.cu:1", "// FAULT", "--build-on-target", "racy.cu"]);

    let mut foreign = std::fs::read(program("examples/needle.cu", "-G")).unwrap();
    foreign[18] = 183;
    user.write("arm", foreign);
    std::fs::set_permissions(user.path("arm"), std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    run_expecting(&mut user.command("run", &["arm"]), 2, "is built for aarch64, and this is Linux on x86_64");
}

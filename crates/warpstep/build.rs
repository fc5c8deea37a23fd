//! Builds the agent and the driver, which the binary carries inside it. Stable cargo cannot depend on a shared library as a file, so
//! this runs cargo once more, in a target directory of its own.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let target = env::var("TARGET")?;
    if target.contains("windows") {
        // Deeply nested types and expressions need the stack that Linux gives, which is eight times Windows's.
        let option = if target.ends_with("msvc") { "/STACK:" } else { "-Wl,--stack," };
        println!("cargo::rustc-link-arg-bins={option}{}", 8 << 20);
    }
    // This is `warpstep_system::RUNS_PROGRAMS`. Other machines start no programs, and carry empty files.
    if !(target.contains("linux") && (target.starts_with("x86_64") || target.starts_with("aarch64"))) {
        for name in ["agent", "libcuda", "libnvml"] {
            std::fs::write(out.join(format!("libwarpstep_{name}.so")), [])?;
        }
        println!("cargo::rustc-env=WARPSTEP_LIBRARIES={}", out.display());
        println!("cargo::rerun-if-changed=build.rs");
        return Ok(());
    }
    // Beside the build scripts' own directories, of which clippy and each set of features get another.
    let out = out.ancestors().nth(2).ok_or("OUT_DIR has no parents")?.join("warpstep-libraries");
    let status = Command::new(env::var("CARGO")?)
        .args([
            "build",
            "--release",
            "--package",
            "warpstep-agent",
            "--package",
            "warpstep-libcuda",
            "--package",
            "warpstep-libnvml",
            "--target",
            &target,
            "--target-dir",
        ])
        .arg(&out)
        .args(["--config", "profile.release.panic='abort'"])
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()?;
    if !status.success() {
        return Err("the agent did not build".into());
    }
    println!("cargo::rustc-env=WARPSTEP_LIBRARIES={}", out.join(target).join("release").display());
    for path in ["../in-process", "../readers/fatbin", "../support/log", "../support/system", "../../Cargo.lock"] {
        println!("cargo::rerun-if-changed={path}");
    }
    Ok(())
}

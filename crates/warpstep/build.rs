//! Builds the agent and the driver, which the binary carries inside it. Stable cargo cannot depend on a shared library as a file, so
//! this runs cargo once more, in a target directory of its own.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let target = env::var("TARGET")?;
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
    for path in ["../in-process", "../readers/fatbin", "../support/log", "../../Cargo.lock"] {
        println!("cargo::rerun-if-changed={path}");
    }
    Ok(())
}

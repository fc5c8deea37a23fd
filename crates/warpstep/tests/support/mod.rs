//! Builds CUDA programs for tests, and runs warpstep on them.
#![allow(dead_code, reason = "each test binary uses a part")]

use sha2::{Digest, Sha256};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;

/// Set by `tests/hardware/run.sh` to the directory that holds the prebuilt binaries and the sources. Only then do tests
/// use a real GPU.
pub static BUNDLE: LazyLock<Option<PathBuf>> =
    LazyLock::new(|| std::env::var_os("WARPSTEP_TEST_BUNDLE").map(PathBuf::from));
pub static WARPSTEP: LazyLock<PathBuf> = LazyLock::new(|| in_bundle("bin/warpstep", env!("CARGO_BIN_EXE_warpstep")));
/// A directory for builds and other files that are kept between runs.
pub static SCRATCH: LazyLock<PathBuf> = LazyLock::new(|| in_bundle("scratch", env!("CARGO_TARGET_TMPDIR")));

/// The nvcc flag that builds for the first GPU. Unlike `-arch=native`, it keeps the PTX.
pub static OWN_ARCH: LazyLock<String> = LazyLock::new(|| {
    let query = Command::new("nvidia-smi").args(["--query-gpu=compute_cap", "--format=csv,noheader"]).output().unwrap();
    format!("-arch=sm_{}", text(&query).lines().next().unwrap().replace('.', ""))
});

fn in_bundle(path: &str, otherwise: &str) -> PathBuf {
    BUNDLE.as_ref().map_or(otherwise.into(), |bundle| bundle.join(path))
}

pub struct Toolkit {
    pub nvcc: PathBuf,
    /// The toolkit's release, such as "13.0".
    pub release: String,
}

/// The nvcc that warpstep finds or installs.
pub static TOOLKIT: LazyLock<Toolkit> = LazyLock::new(|| {
    let report = Command::new(&*WARPSTEP).args(["doctor", "--install-toolkit"]).output().unwrap();
    assert!(report.status.success(), "{}", text(&report));
    Toolkit::at(text(&report).lines().find_map(|line| line.strip_prefix("nvcc: ")).unwrap().into())
});

/// Reports that the calling test cannot run here, after which the test should return. In CI, this fails the test.
pub fn skip(reason: impl std::fmt::Display) {
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    assert!(!is_ci(), "{test} cannot run: {reason}");
    // The harness hides what `eprintln!` prints in a test that passes.
    let _ = std::io::Write::write_all(&mut std::io::stderr(), format!("\nSKIPPED {test}: {reason}\n").as_bytes());
}

/// Waits until the condition holds. The limit only keeps a failing test from hanging.
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let start = std::time::Instant::now();
    while !condition() {
        assert!(start.elapsed().as_secs() < 60, "the condition never came to hold");
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
}

pub fn is_ci() -> bool {
    std::env::var_os("CI").is_some_and(|value| !value.is_empty())
}

/// The repository's root.
pub fn root() -> PathBuf {
    in_bundle(".", concat!(env!("CARGO_MANIFEST_DIR"), "/../..")).canonicalize().unwrap()
}

/// The number of each line with a `// FAULT` marker, and the words after it.
pub fn markers(source: &str) -> Vec<(u64, String)> {
    let lines = std::fs::read_to_string(root().join(source)).unwrap();
    (1..)
        .zip(lines.lines())
        .filter_map(|(number, line)| Some((number, line.split_once(" // FAULT")?.1.into())))
        .collect()
}

/// The number of the line that ends in `// @name`.
pub fn line(source: &str, name: &str) -> usize {
    let text = std::fs::read_to_string(root().join(source)).unwrap();
    text.lines().position(|line| line.ends_with(&format!("// @{name}"))).unwrap() + 1
}

#[track_caller]
pub fn assert_in_order(output: &str, parts: &[&str]) {
    let mut rest = output;
    for part in parts {
        rest = rest.split_once(part).unwrap_or_else(|| panic!("`{part}` is missing or misplaced in:\n{output}")).1;
    }
}

/// A process's standard output, followed by its standard error.
pub fn text(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned()
}

/// Builds one source file, named from the repository's root.
pub fn program(source: &str, flags: &str) -> PathBuf {
    TOOLKIT.build(&[root().join(source)], flags)
}

/// A warpstep command that uses the virtual GPU.
pub fn warpstep(action: &str) -> Command {
    let mut command = Command::new(&*WARPSTEP);
    command.args([action, "--target", "virtual"]);
    command
}

/// A command that debugs the program on the virtual GPU, runs these commands, and exits.
pub fn debug(program: &Path, commands: &[&str]) -> Command {
    debug_on("virtual", program, commands)
}

pub fn debug_on(target: &str, program: &Path, commands: &[&str]) -> Command {
    let mut command = Command::new(&*WARPSTEP);
    command
        .args(["debug", "--target", target, "--batch"])
        .args(commands.iter().flat_map(|command| ["-ex", command]))
        .arg(program);
    command
}

impl Toolkit {
    pub fn at(nvcc: PathBuf) -> Toolkit {
        let version = text(&Command::new(&nvcc).arg("--version").output().unwrap());
        let release = version.split_once("release ").and_then(|(_, rest)| rest.split(',').next()).unwrap().into();
        Toolkit { nvcc, release }
    }

    pub fn libraries(&self) -> PathBuf {
        self.nvcc.ancestors().nth(2).unwrap().join("lib")
    }

    /// Builds a program, unless an earlier run has built the same sources with the same flags.
    pub fn build(&self, sources: &[PathBuf], flags: &str) -> PathBuf {
        let contents: Vec<_> = sources.iter().map(|source| fs::read(source).unwrap()).collect();
        let key = Sha256::digest(format!("{:?}", (&self.nvcc, sources, flags, contents)));
        let directory = SCRATCH.join(&format!("{key:x}")[..16]);
        fs::create_dir_all(&directory).unwrap();
        let lock = fs::File::create(directory.join("lock")).unwrap();
        lock.lock().unwrap();
        let program = directory.join(sources[0].file_stem().unwrap());
        let partial = directory.join("partial");
        if !program.exists() {
            let mut nvcc = Command::new(&self.nvcc);
            nvcc.args(flags.split_whitespace()).args(sources).arg("-L").arg(self.libraries());
            let output = nvcc
                .arg("-Xlinker")
                .arg(format!("-rpath={}", self.libraries().display()))
                .arg("-o")
                .arg(&partial)
                .output()
                .unwrap();
            assert!(output.status.success(), "{}", text(&output));
            fs::rename(partial, &program).unwrap();
        }
        program
    }
}

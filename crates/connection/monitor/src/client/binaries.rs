//! Finds a warpstep for each kind of target, and writes the script that installs one there.

use crate::protocol::GREETING;
use std::env::consts::ARCH;
use std::path::PathBuf;
use warpstep_system::RUNS_PROGRAMS;

/// The processors of targets, as `uname -m` names them.
const PROCESSORS: [&str; 2] = ["x86_64", "aarch64"];

pub struct TargetBinary {
    pub processor: &'static str,
    pub bytes: Vec<u8>,
}

/// This warpstep itself if such a target could run it, or else the one that its package has put beside it.
fn path_for(processor: &str) -> std::io::Result<PathBuf> {
    if RUNS_PROGRAMS && processor == ARCH {
        return warpstep_system::processes::own_executable();
    }
    Ok(std::env::current_exe()?.canonicalize()?.with_file_name(format!("warpstep-linux-{processor}")))
}

/// The processors for which there is a warpstep to copy.
pub fn target_processors() -> Vec<&'static str> {
    PROCESSORS.into_iter().filter(|processor| path_for(processor).is_ok_and(|path| path.is_file())).collect()
}

pub fn available() -> Vec<TargetBinary> {
    let read = |processor| Some(TargetBinary { processor, bytes: path_for(processor).and_then(std::fs::read).ok()? });
    PROCESSORS.into_iter().filter_map(read).collect()
}

/// A script for `sh` that receives warpstep if it is not cached, and runs it. It is one line, so that `sh` has read all
/// of it before the executable is sent.
pub fn install_script(binaries: &[TargetBinary]) -> String {
    let case = |TargetBinary { processor, bytes }: &TargetBinary| {
        format!("'Linux {processor}') h={} n={};; ", &blake3::hash(bytes).to_hex()[..32], bytes.len())
    };
    let cases: String = binaries.iter().map(case).collect();
    let targets = PROCESSORS.map(|processor| format!("'Linux {processor}'")).join("|");
    let version = env!("CARGO_PKG_VERSION");
    format!(
        r#"m=$(uname -sm); case $m in {cases}\
{targets}) echo "warpstep: the host has none for $m; run 'pip install warpstep=={version}' on the target" >&2; echo '{GREETING}none>'; exit 1;; \
*) echo "warpstep: the target is $m, but must be Linux on x86-64 or aarch64" >&2; echo '{GREETING}none>'; exit 1;; esac; \
d=${{XDG_CACHE_HOME:-$HOME/.cache}}/warpstep/bin/$h; t=$d/partial.$$.$(uname -n); if [ ! -x "$d/warpstep" ]; then \
mkdir -p "$d" || exit; trap 'rm -f "$t"' EXIT; trap exit HUP INT TERM PIPE; echo "{GREETING}absent ${{m#Linux }}>"; \
head -c $n >"$t" && [ "$(wc -c <"$t")" -eq $n ] && chmod +x "$t" && mv "$t" "$d/warpstep" || exit 1; fi; \
exec "$d/warpstep" monitor --stdio
"#
    )
}

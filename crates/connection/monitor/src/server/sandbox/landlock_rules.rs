//! The Landlock rules of a sandbox. A rule can only allow, and covers all below its path. So to hide a folder, each of
//! its siblings is allowed, and each sibling of its ancestors.

use super::PathAccess;
use anyhow::Result;
use landlock::{
    ABI, Access as _, AccessFs, BitFlags, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetError, Scope, path_beneath_rules,
};
use std::io::IsTerminal;
use std::path::{Path, PathBuf};

/// The first version that keeps signals and abstract sockets within a sandbox.
const REQUIRED_ABI: ABI = ABI::V6;
/// The devices that any program uses, and those of GPUs and their networks. Each name is a prefix.
const DEVICES: [&str; 10] =
    ["null", "zero", "full", "random", "urandom", "nvidia", "dxg", "dri", "gdrdrv", "infiniband"];

fn read_access() -> BitFlags<AccessFs> {
    AccessFs::from_read(REQUIRED_ABI)
}

/// Every right except making device files, which would give access to the raw disk.
fn write_access() -> BitFlags<AccessFs> {
    (AccessFs::from_all(REQUIRED_ABI) | AccessFs::ResolveUnix) & !(AccessFs::MakeBlock | AccessFs::MakeChar)
}

/// Rules that allow nothing yet.
fn empty_ruleset() -> Result<RulesetCreated, RulesetError> {
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(REQUIRED_ABI))?
        .scope(Scope::from_all(REQUIRED_ABI))?
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(AccessFs::ResolveUnix)?
        .create()
}

pub fn is_supported() -> bool {
    empty_ruleset().is_ok()
}

/// Whether Landlock also governs connections to sockets that have a path, as it does from Linux 7.1.
pub fn covers_named_sockets() -> bool {
    Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(AccessFs::ResolveUnix).is_ok()
}

/// The largest subtrees of `top` that contain none of the excluded paths.
fn subtrees_without(top: &Path, excluded: &[&Path]) -> Vec<PathBuf> {
    if !excluded.iter().any(|path| path.starts_with(top) && *path != top) {
        return vec![top.into()];
    }
    // Links are skipped: what one points to is allowed or not under its own path.
    let entries = top.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let kept = entries.filter(|path| !path.is_symlink() && !excluded.contains(&path.as_path()));
    kept.flat_map(|path| subtrees_without(&path, excluded)).collect()
}

fn devices() -> Vec<PathBuf> {
    let is_allowed = |name: &[u8]| name == b"tty" || DEVICES.iter().any(|known| name.starts_with(known.as_bytes()));
    let all = Path::new("/dev").read_dir().into_iter().flatten().flatten();
    let mut devices: Vec<_> =
        all.filter(|device| is_allowed(device.file_name().as_encoded_bytes())).map(|device| device.path()).collect();
    // The job's own terminals, which it may open again as /dev/stdout and /dev/stderr.
    devices.extend(std::io::stdout().is_terminal().then(|| "/proc/self/fd/1".into()));
    devices.extend(std::io::stderr().is_terminal().then(|| "/proc/self/fd/2".into()));
    devices
}

/// A rule holds for a file wherever it is mounted, so these are made before any folder is covered.
pub fn for_files(paths: &[(&Path, PathAccess)]) -> Result<RulesetCreated> {
    let hidden = paths.iter().filter(|(_, access)| *access == PathAccess::Hidden).map(|(path, _)| *path);
    let excluded: Vec<_> = hidden.chain([Path::new("/dev")]).collect();
    let device_access = AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::Truncate | AccessFs::IoctlDev;
    let mut rules = empty_ruleset()?
        .add_rules(path_beneath_rules(subtrees_without(Path::new("/"), &excluded), read_access()))?
        .add_rules(path_beneath_rules(["/proc/self/exe"], read_access()))?
        .add_rules(path_beneath_rules(["/dev"], AccessFs::ReadDir))?
        .add_rules(path_beneath_rules(devices(), device_access))?
        // The driver fails to start unless it can name its threads there. Landlock keeps other processes' memory,
        // variables and files out of reach all the same.
        .add_rules(path_beneath_rules(["/proc"], device_access))?;
    for &(path, access) in paths {
        let allowed = match access {
            PathAccess::Hidden => continue,
            PathAccess::Read => read_access() | AccessFs::ResolveUnix,
            PathAccess::Write => write_access(),
        };
        rules = rules.add_rules(path_beneath_rules(subtrees_without(path, &excluded), allowed))?;
    }
    Ok(rules)
}

/// Allows the file systems that the job has to itself. All that is hidden is covered by now, so any folder may be listed.
pub fn add_private_mounts(rules: RulesetCreated, private_mounts: &[&Path]) -> Result<RulesetCreated> {
    let rules = rules.add_rules(path_beneath_rules(private_mounts, write_access()))?;
    Ok(rules.add_rules(path_beneath_rules(["/"], AccessFs::ReadDir))?)
}

//! The Landlock rules of a sandbox. A rule can only allow, and covers all below its path. So to hide a folder, each of
//! its siblings is allowed, and each sibling of its ancestors.

use super::Access;
use anyhow::Result;
use landlock::{
    ABI, Access as _, AccessFs, BitFlags, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetError, Scope, path_beneath_rules,
};
use std::io::IsTerminal;
use std::path::{Path, PathBuf};

/// The first version that keeps signals and abstract sockets within a sandbox.
const NEEDED: ABI = ABI::V6;
/// The devices of any program, and those of GPUs and their networks. Each name also stands for longer ones.
const DEVICES: [&str; 10] =
    ["null", "zero", "full", "random", "urandom", "nvidia", "dxg", "dri", "gdrdrv", "infiniband"];

fn reading() -> BitFlags<AccessFs> {
    AccessFs::from_read(NEEDED)
}

/// All but making devices, which would open a way to the disk.
fn writing() -> BitFlags<AccessFs> {
    (AccessFs::from_all(NEEDED) | AccessFs::ResolveUnix) & !(AccessFs::MakeBlock | AccessFs::MakeChar)
}

/// Rules that allow nothing yet.
fn empty() -> Result<RulesetCreated, RulesetError> {
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(NEEDED))?
        .scope(Scope::from_all(NEEDED))?
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(AccessFs::ResolveUnix)?
        .create()
}

pub fn is_supported() -> bool {
    empty().is_ok()
}

/// Whether Landlock also governs connections to sockets that have a path, as it does from Linux 7.1.
pub fn covers_named_sockets() -> bool {
    Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(AccessFs::ResolveUnix).is_ok()
}

/// The largest parts of `top` that hold none of the excluded paths.
fn all_but(top: &Path, excluded: &[&Path]) -> Vec<PathBuf> {
    if !excluded.iter().any(|path| path.starts_with(top) && *path != top) {
        return vec![top.into()];
    }
    // What a link points to is allowed or not at its own place.
    let entries = top.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let kept = entries.filter(|path| !path.is_symlink() && !excluded.contains(&path.as_path()));
    kept.flat_map(|path| all_but(&path, excluded)).collect()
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
pub fn for_files(places: &[(&Path, Access)]) -> Result<RulesetCreated> {
    let hidden = places.iter().filter(|(_, access)| *access == Access::Hidden).map(|(path, _)| *path);
    let excluded: Vec<_> = hidden.chain([Path::new("/dev")]).collect();
    let using = AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::Truncate | AccessFs::IoctlDev;
    let mut rules = empty()?
        .add_rules(path_beneath_rules(all_but(Path::new("/"), &excluded), reading()))?
        .add_rules(path_beneath_rules(["/proc/self/exe"], reading()))?
        .add_rules(path_beneath_rules(["/dev"], AccessFs::ReadDir))?
        .add_rules(path_beneath_rules(devices(), using))?
        // The driver fails to start unless it can name its threads there. Landlock keeps other processes' memory,
        // variables and files out of reach all the same.
        .add_rules(path_beneath_rules(["/proc"], using))?;
    for &(path, access) in places {
        let allowed = match access {
            Access::Hidden => continue,
            Access::Read => reading() | AccessFs::ResolveUnix,
            Access::Write => writing(),
        };
        rules = rules.add_rules(path_beneath_rules(all_but(path, &excluded), allowed))?;
    }
    Ok(rules)
}

/// Allows the file systems that the job has to itself. All that is hidden is covered by now, so any folder may be listed.
pub fn add_private_mounts(rules: RulesetCreated, fresh: &[&Path]) -> Result<RulesetCreated> {
    let rules = rules.add_rules(path_beneath_rules(fresh, writing()))?;
    Ok(rules.add_rules(path_beneath_rules(["/"], AccessFs::ReadDir))?)
}

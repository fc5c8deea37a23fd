//! Makes the shell command that runs the program again in the debugger, and stops at one finding.

use crate::arguments::origin::users_name;
use crate::arguments::{CheckerArgs, ProgramArgs};
use warpstep_gpu_interface::Finding;

/// The program and its arguments as the user typed them, even if they have been sent to another machine.
pub fn users_command(launch: &ProgramArgs) -> Vec<String> {
    let program = launch.command.first().map(|program| users_name(program.as_ref()).as_os_str());
    program
        .into_iter()
        .chain(launch.command.iter().skip(1).map(AsRef::as_ref))
        .map(|word| word.to_string_lossy().into())
        .collect()
}

pub fn debug_command(finding: &Finding, checks: &CheckerArgs, launch: &ProgramArgs) -> String {
    let mut words: Vec<String> = ["warpstep", "debug", "--check", "--finding"].map(String::from).into();
    words.push(finding.number.to_string());
    words.extend(
        [(checks.nan, "--nan"), (checks.leaks, "--leaks"), (launch.remote.build_on_target, "--build-on-target")]
            .into_iter()
            .filter(|flag| flag.0)
            .map(|flag| flag.1.into()),
    );
    let options = (checks.kernel.iter().map(|pattern| ("--kernel", pattern.to_string())))
        .chain(checks.launch.iter().map(|range| ("--launch", format!("{}-{}", range.start(), range.end()))))
        .chain(checks.blocks.map(|blocks| ("--blocks", blocks.to_string())))
        .chain(checks.suppressions.iter().map(|path| ("--suppressions", users_name(path).display().to_string())))
        .chain(launch.frame.map(|frame| ("--frame", frame.to_string())))
        .chain(launch.seed.map(|seed| ("--seed", seed.to_string())))
        .chain((launch.devices > 1).then(|| ("--devices", launch.devices.to_string())))
        .chain(launch.arch.map(|arch| ("--arch", arch.to_string())))
        .chain(launch.remote.public_options())
        .chain([("-ex", "run".into())]);
    words.extend(options.flat_map(|(name, value)| [name.into(), value]));
    words.extend(users_command(launch));
    shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
}

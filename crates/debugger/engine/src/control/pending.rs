//! Explains why a breakpoint is pending, that is, why it has no code on either the GPU or the host.

use crate::code::read_source;
use crate::host::HostMiss;
use crate::inferior::Inferior;
use warpstep_protocol::LocationSpec;

pub fn explain_pending(inferior: &Inferior, location: &LocationSpec, miss: HostMiss) -> String {
    if inferior.program.target.is_launcher {
        return "It binds in each rank that has its code.".into();
    }
    if let Err(problem) = inferior.code.in_file() {
        return format!("The program's device code cannot be read: {problem}.");
    }
    let reason = match (location, miss) {
        (LocationSpec::Line { file: Some(file), number }, _) => explain_line(inferior, file, *number, miss),
        (_, HostMiss::OnlyStub) => "It is a kernel whose code is not loaded yet.".into(),
        _ => "No code loaded so far has this function; a library or module may bring it.".into(),
    };
    match miss {
        HostMiss::NoGdb => format!("{reason} Host code needs gdb."),
        _ => reason,
    }
}

fn explain_line(inferior: &Inferior, file: &str, number: u32, miss: HostMiss) -> String {
    const DEVICE_FLAGS: &str =
        "Device code has lines only with -G or -lineinfo. clang needs -g --cuda-include-ptx=all.";
    const HOST_FLAGS: &str = "Host code has lines only with -g.";
    let on_device = |name: &str| inferior.code.all().find_map(|symbols| symbols.find_file(name));
    let name = file.rsplit(['/', '\\']).next().unwrap_or(file);
    let host_knows_file = matches!(miss, HostMiss::NoCodeThere | HostMiss::OnlyStub);
    let length = || read_source(on_device(file).as_deref().unwrap_or(file)).ok().map(|lines| lines.len());
    let no_code = format!("No code was compiled for line {number} of {name}.");
    match (on_device(file).is_some(), host_knows_file) {
        (true, _) | (_, true) if let Some(length) = length().filter(|&length| length < number as usize) => {
            format!("{name} has only {length} lines.")
        }
        (true, false) if miss == HostMiss::UnknownName => format!("{no_code} {HOST_FLAGS}"),
        (true, _) => no_code,
        (false, true) if miss == HostMiss::OnlyStub => format!("The line is in device code. {DEVICE_FLAGS}"),
        (false, true) => {
            format!("No code loaded so far comes from line {number} of {name}; a library or module may bring it.")
        }
        _ if let Some(path) = on_device(name) => {
            format!("The program was built from {path}, which is another path. If that is this file, call it {name}.")
        }
        _ if inferior.host.has_source_file(name) => {
            format!("The program was built from a {name} at another path. If that is this file, call it {name}.")
        }
        _ => {
            let has_device_code = inferior.code.all().next().is_some();
            let lacks_device_lines = has_device_code && inferior.code.all().all(|symbols| symbols.files().is_empty());
            let lacks_host_lines = has_device_code && miss == HostMiss::UnknownName && !inferior.code.has_host_lines();
            let flags = [(lacks_device_lines, DEVICE_FLAGS), (lacks_host_lines, HOST_FLAGS)];
            let advice: String = flags.iter().filter(|flag| flag.0).map(|(_, text)| format!(" {text}")).collect();
            format!("No code loaded so far has lines of {name}; a library or module may bring them.{advice}")
        }
    }
}

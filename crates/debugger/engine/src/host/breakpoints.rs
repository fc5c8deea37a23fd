//! Gives gdb the breakpoints whose code the host has, or may get from a library.

use super::answers::{as_gdb_knows, explicit_location, site, text};
use super::matching::{LocationMatch, is_kernel};
use super::{HostContext, HostDebugger, NO_GDB};
use crate::breakpoints::BreakpointTable;
use crate::error::{Error, Result};
use crate::listener::FrontEndListener;
use serde_json::Value;
use std::collections::BTreeMap;
use warpstep_gdb_client::quote;
use warpstep_gpu_interface::{GpuKind, Pc};
use warpstep_protocol::{Breakpoint, CodeSite, LocationSpec};
use warpstep_symbols::CodePlace;

/// A breakpoint that gdb has.
pub struct HostBreakpoint {
    gdb_number: String,
    /// What each address that gdb has chosen turned out to be.
    matches: BTreeMap<Pc, LocationMatch>,
    /// Whether gdb knew the name from the start, if only as one that the executable imports.
    was_known: bool,
}

/// Why the host has no place for a breakpoint.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HostMiss {
    /// There is no host to debug, or the place cannot be in host code.
    NotAsked,
    NoGdb,
    UnknownName,
    /// gdb knows the file or the name, but has no code for the place.
    NoCodeThere,
    /// All that matches is the stub that launches a kernel.
    OnlyStub,
}

impl HostDebugger {
    /// The host has a stub for each kernel, and code for a device function only if that is `__host__` too.
    fn may_have_code_for(&self, context: HostContext<'_>, breakpoint: &Breakpoint) -> bool {
        let HostContext { target, code, .. } = context;
        match &breakpoint.request.location {
            _ if target.is_launcher => false,
            _ if target.kind == GpuKind::CoreDump || !context.is_debugging || code.recorded.is_some() => false,
            LocationSpec::Line { file: Some(file), .. } if file.ends_with(".py") => false,
            _ if breakpoint.sites.is_empty() => true,
            location => {
                let is_in_kernel =
                    |place: CodePlace| code.symbols(place.pc).is_some_and(|symbols| is_kernel(symbols, place));
                target.gdb.is_some()
                    && (self.is_attached() || code.has_host_lines())
                    && !code.places(location).into_iter().all(is_in_kernel)
            }
        }
    }

    /// Replaces gdb's copy of a breakpoint, and returns where it is. One that matches nothing on either side is left
    /// pending in gdb, since a library may bring its code.
    pub fn set_breakpoint(
        &mut self,
        context: HostContext<'_>,
        breakpoint: &Breakpoint,
        listener: &mut FrontEndListener,
    ) -> Result<Result<Vec<CodeSite>, HostMiss>> {
        let number = breakpoint.number;
        let location = &breakpoint.request.location;
        self.delete_breakpoint(number);
        let Some(spec) = explicit_location(location).filter(|_| self.may_have_code_for(context, breakpoint)) else {
            return Ok(Err(HostMiss::NotAsked));
        };
        // gdb knows the libraries of a running program only when it is attached.
        let may_be_pending =
            breakpoint.sites.is_empty() && (context.gpu.connection.is_none() || self.attach_gdb(context).is_ok());
        let Ok(gdb) = self.start_gdb(context) else {
            listener.notice(NO_GDB);
            return Ok(Err(HostMiss::NoGdb));
        };
        let spec = explicit_location(&as_gdb_knows(gdb, location)).unwrap_or(spec);
        let arguments = format!("{} {spec}", if breakpoint.is_enabled { "" } else { "-d" });
        let exact = gdb.execute(&format!("-break-insert {arguments}"));
        let was_known = exact.is_ok();
        // gdb's errors have no codes, so only their text tells a line without code from an unknown file.
        let miss = match &exact {
            Err(error) if !error.starts_with("No line ") && !error.starts_with("No compiled code") => {
                HostMiss::UnknownName
            }
            _ => HostMiss::NoCodeThere,
        };
        let insert_pending = || may_be_pending.then(|| gdb.execute(&format!("-break-insert -f {arguments}")).ok())?;
        let Some(answer) = exact.ok().or_else(insert_pending) else { return Ok(Err(miss)) };
        let gdb_number = text(&answer["bkpt"]["number"]);
        self.breakpoints.insert(number, HostBreakpoint { gdb_number, matches: BTreeMap::new(), was_known });

        let mut sites = self.filter_locations(context, breakpoint, &answer["bkpt"], listener);
        let is_device_code = self.breakpoints[&number].matches.values().any(|&found| found == LocationMatch::Device);
        let conditioned = self.set_condition(context, breakpoint, sites.is_empty());
        if conditioned.is_err() || (sites.is_empty() && !may_be_pending) {
            self.delete_breakpoint(number);
        }
        match conditioned {
            Err(error) if breakpoint.sites.is_empty() && !sites.is_empty() => return Err(error),
            Err(_) => sites.clear(),
            Ok(()) => {}
        }
        if sites.is_empty() {
            return Ok(Err(if is_device_code { HostMiss::OnlyStub } else { miss }));
        }
        self.attach_for_breakpoints(context).map(|()| Ok(sites))
    }

    /// Attaches gdb if it has breakpoints and there is a process. Call it when either of those becomes true.
    pub fn attach_for_breakpoints(&mut self, context: HostContext<'_>) -> Result {
        let is_needed = !self.breakpoints.is_empty() && context.gpu.get().is_ok_and(|gpu| gpu.process_id().is_some());
        if is_needed { self.attach_gdb(context).map(drop) } else { Ok(()) }
    }

    /// Gives gdb a condition, unless it names the device's data. A pending breakpoint's need make no sense yet.
    fn set_condition(&mut self, context: HostContext<'_>, breakpoint: &Breakpoint, is_pending: bool) -> Result {
        let condition = breakpoint.request.condition.as_ref();
        let Some(condition) = condition.filter(|text| !context.may_name_device_data(text)) else { return Ok(()) };
        let gdb_number = &self.breakpoints[&breakpoint.number].gdb_number;
        let option = if is_pending { "--force" } else { "" };
        let command = format!("-break-condition {option} {gdb_number} {}", quote(condition));
        self.start_gdb(context)?.execute(&command).map(drop).map_err(Error)
    }

    /// Returns those locations in gdb's `answer` that are the code which the user means, and disables the others.
    fn filter_locations(
        &mut self,
        context: HostContext<'_>,
        breakpoint: &Breakpoint,
        answer: &Value,
        listener: &mut FrontEndListener,
    ) -> Vec<CodeSite> {
        let number = breakpoint.number;
        let mut sites = Vec::new();
        for found in answer["locations"].as_array().map_or(std::slice::from_ref(answer), Vec::as_slice) {
            let site = site(found);
            // gdb replaces an imported function's entry in the executable once the library is loaded.
            if site.pc == Pc(0) || site.function.contains("@plt") {
                continue;
            }
            let known = self.breakpoints[&number].matches.get(&site.pc).copied();
            let allows_system = self.breakpoints[&number].was_known;
            let class =
                known.unwrap_or_else(|| self.classify(context, &breakpoint.request.location, &site, allows_system));
            self.breakpoints.entry(number).and_modify(|in_gdb| _ = in_gdb.matches.insert(site.pc, class));
            match (known, class, &self.gdb) {
                (None, LocationMatch::Device | LocationMatch::Unrelated, Some(gdb)) => {
                    let id = text(&found["number"]);
                    let _ = gdb.execute(&format!("-break-disable {id}{}", if id.contains('.') { "" } else { ".1" }));
                    // With its last location gdb disables the whole breakpoint, and so those that libraries will add.
                    if answer["enabled"] == "y" {
                        self.enable_breakpoint(number, true);
                    }
                }
                (None, ..) if found["enabled"].as_str().is_some_and(|state| state.starts_with('N')) => {
                    listener.notice(format!("breakpoint {number} is off in {site}: its condition is invalid there"));
                }
                _ => {}
            }
            sites.extend((class == LocationMatch::Intended).then_some(site));
        }
        sites
    }

    /// Takes in the locations that gdb has found in libraries since the last call.
    pub fn update_locations(
        &mut self,
        context: HostContext<'_>,
        table: &mut BreakpointTable,
        listener: &mut FrontEndListener,
    ) {
        let changed = self.gdb.as_ref().map(|gdb| gdb.changed_breakpoints()).unwrap_or_default();
        let numbered = |answer: Value| Some((self.session_number(answer["number"].as_str()?)?, answer));
        let latest: BTreeMap<u32, Value> = changed.into_iter().filter_map(numbered).collect();
        for (number, answer) in latest {
            let Some(breakpoint) = table.get_mut(number) else { continue };
            let sites = self.filter_locations(context, breakpoint, &answer, listener);
            if !sites.is_empty() {
                breakpoint.host_sites = sites;
            }
        }
    }

    fn session_number(&self, gdb_number: &str) -> Option<u32> {
        self.breakpoints.iter().find(|(_, in_gdb)| in_gdb.gdb_number == gdb_number).map(|(&number, _)| number)
    }

    /// Returns the session's number for a breakpoint that gdb has hit, unless the user did not mean that location.
    pub fn intended_hit(&self, gdb_number: &str, pc: Pc) -> Option<u32> {
        let is_intended = |&class: &LocationMatch| class == LocationMatch::Intended;
        self.session_number(gdb_number)
            .filter(|number| self.breakpoints[number].matches.get(&pc).is_none_or(is_intended))
    }

    pub fn has_source_file(&self, name: &str) -> bool {
        self.gdb.as_ref().is_some_and(|gdb| gdb.execute(&format!("-symbol-list-lines {}", quote(name))).is_ok())
    }

    pub fn enable_breakpoint(&self, number: u32, is_enabled: bool) {
        self.send_breakpoint_command(if is_enabled { "-break-enable" } else { "-break-disable" }, number);
    }

    pub fn delete_breakpoint(&mut self, number: u32) {
        self.send_breakpoint_command("-break-delete", number);
        self.breakpoints.remove(&number);
    }

    fn send_breakpoint_command(&self, command: &str, number: u32) {
        if let (Some(gdb), Some(in_gdb)) = (&self.gdb, self.breakpoints.get(&number)) {
            let _ = gdb.execute(&format!("{command} {}", in_gdb.gdb_number));
        }
    }

    /// Deletes from gdb the breakpoints that the session has deleted.
    pub fn prune_breakpoints(&mut self, table: &BreakpointTable) {
        let deleted: Vec<u32> =
            self.breakpoints.keys().copied().filter(|&number| table.get(number).is_none()).collect();
        deleted.into_iter().for_each(|number| self.delete_breakpoint(number));
    }
}

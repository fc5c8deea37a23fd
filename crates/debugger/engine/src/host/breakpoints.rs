//! Gives gdb the breakpoints whose code the host has, or may get from a library.

use super::looking::site;
use super::matching::{Match, is_kernel};
use super::{NO_GDB, explicit_location};
use crate::data::{Breakpoint, CodeSite, Kind, Location, Message, Pc, Reason};
use crate::pending::HostMiss;
use crate::{Error, Result, Session};
use serde_json::Value;
use std::collections::BTreeMap;
use warpstep_gdb_client::quote;
use warpstep_symbols::CodePlace;

/// A breakpoint that gdb has.
pub struct HostBreakpoint {
    /// As gdb numbers it.
    own_number: String,
    /// For each address that gdb has chosen.
    matches: BTreeMap<Pc, Match>,
    /// gdb knew the name from the start, if only as one that the executable imports.
    was_known: bool,
}

impl Session {
    /// The host has a stub for each kernel, and code for a device function only if that is `__host__` too.
    fn may_be_on_host(&self, state: &Breakpoint) -> bool {
        match &state.request.location {
            _ if self.target.kind == Kind::CoreDump || !self.is_debugging || self.code.recorded.is_some() => false,
            Location::Line { file: Some(file), .. } if file.ends_with(".py") => false,
            _ if state.sites.is_empty() => true,
            location => {
                let is_attached = self.host.gdb.as_ref().is_some_and(|gdb| gdb.is_attached);
                let is_in_kernel =
                    |place: CodePlace| self.code.symbols(place.pc).is_some_and(|symbols| is_kernel(symbols, place));
                self.target.gdb.is_some()
                    && (is_attached || self.code.has_host_lines())
                    && !self.code.places(location).into_iter().all(is_in_kernel)
            }
        }
    }

    /// Replaces gdb's breakpoint of that number, and returns where it is. One that matches nothing on either side is
    /// left in gdb, since a library may bring its code.
    pub(crate) fn set_on_host(&mut self, state: &Breakpoint) -> Result<Result<Vec<CodeSite>, HostMiss>> {
        self.clear_on_host(state.number);
        let Some(spec) = explicit_location(&state.request.location).filter(|_| self.may_be_on_host(state)) else {
            return Ok(Err(HostMiss::NotAsked));
        };
        // Only when attached does gdb know the libraries of a running program.
        let may_wait = state.sites.is_empty() && (!self.is_running() || self.attach_gdb().is_ok());
        let arguments = format!("{} {spec}", if state.is_enabled { "" } else { "-d" });
        let Ok(gdb) = self.gdb() else {
            self.notice(NO_GDB.into());
            return Ok(Err(HostMiss::NoGdb));
        };
        let exact = gdb.ask(&format!("-break-insert {arguments}"));
        let was_known = exact.is_ok();
        let miss = match &exact {
            Err(error) if !error.starts_with("No line ") && !error.starts_with("No compiled code") => {
                HostMiss::UnknownName
            }
            _ => HostMiss::NoCodeThere,
        };
        let waiting = || may_wait.then(|| gdb.ask(&format!("-break-insert -f {arguments}")).ok())?;
        let Some(answer) = exact.ok().or_else(waiting) else { return Ok(Err(miss)) };
        let own_number = answer["bkpt"]["number"].as_str().unwrap_or_default().to_string();
        self.host.numbers.insert(own_number.clone(), state.number);
        self.host.breakpoints.insert(state.number, HostBreakpoint { own_number, matches: BTreeMap::new(), was_known });

        let mut sites = self.sift_locations(state.number, &state.request.location, &answer["bkpt"]);
        let is_device_code = self.host.breakpoints[&state.number].matches.values().any(|&found| found == Match::Device);
        let conditioned = self.give_condition(state, sites.is_empty());
        if conditioned.is_err() || (sites.is_empty() && !may_wait) {
            self.clear_on_host(state.number);
        }
        match conditioned {
            Err(error) if state.sites.is_empty() && !sites.is_empty() => return Err(error),
            Err(_) => sites.clear(),
            Ok(()) => {}
        }
        if sites.is_empty() {
            return Ok(Err(if is_device_code { HostMiss::OnlyStub } else { miss }));
        }
        self.attach_for_breakpoints().map(|()| Ok(sites))
    }

    /// A condition need make no sense yet where the breakpoint `is_waiting` for its code.
    fn give_condition(&mut self, state: &Breakpoint, is_waiting: bool) -> Result {
        let condition = state.request.condition.as_ref();
        let Some(condition) = condition.filter(|text| !self.may_name_device_data(text)) else { return Ok(()) };
        let own_number = &self.host.breakpoints[&state.number].own_number;
        let option = if is_waiting { "--force" } else { "" };
        let command = format!("-break-condition {option} {own_number} {}", quote(condition));
        self.gdb()?.ask(&command).map(drop).map_err(Error)
    }

    /// Returns those locations of gdb's breakpoint that are the code which the user means, and disables the others.
    fn sift_locations(&mut self, number: u32, location: &Location, made: &Value) -> Vec<CodeSite> {
        let mut sites = Vec::new();
        for found in made["locations"].as_array().map_or(std::slice::from_ref(made), Vec::as_slice) {
            let site = site(found);
            // gdb replaces an imported function's entry in the executable once the library is loaded.
            if site.pc == Pc(0) || site.function.contains("@plt") {
                continue;
            }
            let breakpoint = &self.host.breakpoints[&number];
            let known = breakpoint.matches.get(&site.pc).copied();
            let admits_system = breakpoint.was_known;
            let verdict = known.unwrap_or_else(|| self.judge(location, &site, admits_system));
            self.host
                .breakpoints
                .entry(number)
                .and_modify(|breakpoint| _ = breakpoint.matches.insert(site.pc, verdict));
            match (known, verdict, &self.host.gdb) {
                (None, Match::Device | Match::Unrelated, Some(gdb)) => {
                    let own = found["number"].as_str().unwrap_or_default();
                    let _ = gdb.ask(&format!("-break-disable {own}{}", if own.contains('.') { "" } else { ".1" }));
                    // With its last location gdb disables the whole breakpoint, and so those that libraries will add.
                    if made["enabled"] == "y" {
                        self.tell_gdb_about(number, "enable");
                    }
                }
                (None, ..) if found["enabled"].as_str().is_some_and(|state| state.starts_with('N')) => {
                    self.notice(format!("breakpoint {number} is off in {site}: its condition is invalid there"));
                }
                _ => {}
            }
            sites.extend((verdict == Match::Meant).then_some(site));
        }
        sites
    }

    /// Takes in the locations that gdb has found in libraries since the last time.
    pub(super) fn review_host_breakpoints(&mut self) {
        let changed = self.host.gdb.as_ref().map(|gdb| gdb.changed_breakpoints()).unwrap_or_default();
        let numbered = |made: Value| Some((*self.host.numbers.get(made["number"].as_str()?)?, made));
        let latest: BTreeMap<u32, Value> = changed.into_iter().filter_map(numbered).collect();
        for (number, made) in latest {
            let Some(location) = self.breakpoints.get_mut(number).map(|state| state.request.location.clone()) else {
                continue;
            };
            let sites = self.sift_locations(number, &location, &made);
            if let Some(state) = self.breakpoints.get_mut(number).filter(|_| !sites.is_empty()) {
                state.host_sites = sites;
            }
        }
    }

    pub(crate) fn host_has_file(&self, name: &str) -> bool {
        self.host.gdb.as_ref().is_some_and(|gdb| gdb.ask(&format!("-symbol-list-lines {}", quote(name))).is_ok())
    }

    pub(crate) fn clear_on_host(&mut self, number: u32) {
        self.tell_gdb_about(number, "delete");
        if let Some(breakpoint) = self.host.breakpoints.remove(&number) {
            self.host.numbers.remove(&breakpoint.own_number);
        }
    }

    pub(crate) fn tell_gdb_about(&self, number: u32, verb: &str) {
        if let (Some(gdb), Some(breakpoint)) = (&self.host.gdb, self.host.breakpoints.get(&number)) {
            let _ = gdb.ask(&format!("-break-{verb} {}", breakpoint.own_number));
        }
    }

    /// `None` if it is no stop.
    pub(super) fn host_hit(&mut self, own_number: &str, pc: Pc) -> Result<Option<Reason>> {
        self.review_host_breakpoints();
        let is_wanted =
            |number: &u32| self.host.breakpoints[number].matches.get(&pc).is_none_or(|&found| found == Match::Meant);
        let Some(number) = self.host.numbers.get(own_number).copied().filter(is_wanted) else { return Ok(None) };
        let condition = self.breakpoints.enabled(number).and_then(|state| state.request.condition.clone());
        if let Some(condition) = condition.filter(|text| self.may_name_device_data(text))
            && !self.evaluate(&format!("!!({condition})"), None).is_ok_and(|value| value == "true" || value == "1")
        {
            return Ok(None);
        }
        let Some(state) = self.breakpoints.enabled(number) else { return Ok(None) };
        state.hits += 1;
        if state.ignored_hits > 0 {
            state.ignored_hits -= 1;
            return Ok(None);
        }
        let hit = state.clone();
        if let Some((format, values)) = &hit.request.log {
            let text = self.format(format, values).unwrap_or_else(|error| format!("<{error}>\n"));
            (self.tell)(Message::Output(text));
            return Ok(None);
        }
        self.breakpoints.delete_temporary(std::slice::from_ref(&hit));
        Ok(Some(Reason::Breakpoints(vec![hit])))
    }

    /// Takes from gdb those that have been deleted.
    pub(crate) fn prune_host_breakpoints(&mut self) {
        let numbers = self.host.breakpoints.keys().copied();
        let gone: Vec<u32> = numbers.filter(|&number| self.breakpoints.get_mut(number).is_none()).collect();
        gone.into_iter().for_each(|number| self.clear_on_host(number));
    }
}

//! Gives gdb the breakpoints whose code the host has.

use super::looking::site;
use super::{NO_GDB, linespec};
use crate::data::{Breakpoint, CodeSite, Kind, Location, Message, Reason};
use crate::{Error, Result, Session};
use object::Object;
use warpstep_host::quote;
use warpstep_symbols::CodePlace;

impl Session {
    fn has_host_lines(&self) -> bool {
        let cache = std::fs::File::open(&self.target.executable).map(object::ReadCache::new);
        cache.is_ok_and(|cache| object::File::parse(&cache).is_ok_and(|file| file.has_debug_symbols()))
    }

    /// Replaces gdb's breakpoint of that number, and returns where it is. `places` are those that the device has.
    pub(crate) fn set_on_host(&mut self, state: &Breakpoint, places: &[CodePlace]) -> Result<Vec<CodeSite>> {
        self.clear_on_host(state.number);
        let is_kernel = |place: &CodePlace| {
            self.code.frames(place.pc).len() == place.inner_frames + 1
                && self.code.symbols(place.pc).is_some_and(|symbols| symbols.is_in_kernel(place.pc))
        };
        // The host has a stub for each kernel, and code for a device function only if that is `__host__` too.
        let may_be_on_host = match &state.request.location {
            _ if self.target.kind == Kind::CoreDump || !self.is_debugging => false,
            Location::Line { file: Some(file), .. } if file.ends_with(".py") => false,
            _ => {
                places.is_empty()
                    || (!places.iter().all(is_kernel) && self.target.gdb.is_some() && self.has_host_lines())
            }
        };
        let Some(spec) = linespec(&state.request.location).filter(|_| may_be_on_host) else { return Ok(Vec::new()) };
        let Ok(gdb) = self.gdb() else {
            self.notice(NO_GDB.into());
            return Ok(Vec::new());
        };
        let condition =
            state.request.condition.as_ref().map(|condition| format!("-c {}", quote(condition))).unwrap_or_default();
        let made =
            match gdb.ask(&format!("-break-insert {} {condition} {spec}", if state.is_enabled { "" } else { "-d" })) {
                Ok(mut answer) => answer["bkpt"].take(),
                Err(error) if places.is_empty() && error.starts_with("No symbol \"") => return Err(Error(error)),
                Err(_) => return Ok(Vec::new()),
            };
        self.host.breakpoints.insert(state.number, made["number"].as_str().unwrap_or_default().into());
        let sites: Vec<_> =
            made["locations"].as_array().map_or(std::slice::from_ref(&made), Vec::as_slice).iter().map(site).collect();
        // gdb moves a breakpoint on a line without host code to the next that has some.
        let is_at_line = |place: &CodePlace| {
            let line = self.code.site(*place).line.map(|line| line.to_string());
            sites.iter().any(|site| site.line.as_ref().map(ToString::to_string) == line)
        };
        if !places.is_empty() && !places.iter().any(is_at_line) {
            self.clear_on_host(state.number);
            return Ok(Vec::new());
        }
        self.attach_for_breakpoints().map(|()| sites)
    }

    pub(crate) fn clear_on_host(&mut self, number: u32) {
        self.tell_gdb_about(number, "delete");
        self.host.breakpoints.remove(&number);
    }

    pub(crate) fn tell_gdb_about(&self, number: u32, verb: &str) {
        if let (Some(gdb), Some(own)) = (&self.host.gdb, self.host.breakpoints.get(&number)) {
            let _ = gdb.ask(&format!("-break-{verb} {own}"));
        }
    }

    /// `None` if it is no stop.
    pub(super) fn host_hit(&mut self, own: &str) -> Result<Option<Reason>> {
        let number = self.host.breakpoints.iter().find(|(_, known)| *known == own).map(|(&number, _)| number);
        let Some(state) = number.and_then(|number| self.breakpoints.enabled(number)) else { return Ok(None) };
        state.hits += 1;
        if state.ignored_hits > 0 {
            state.ignored_hits -= 1;
            return Ok(None);
        }
        let hit = state.clone();
        if let Some((format, values)) = &hit.request.log {
            let text = self.host_format(format, values).unwrap_or_else(|error| format!("<{error}>\n"));
            (self.tell)(Message::Output(text));
            return Ok(None);
        }
        self.breakpoints.delete_temporary(std::slice::from_ref(&hit));
        Ok(Some(Reason::Breakpoints(vec![hit])))
    }

    /// Takes from gdb those that have been deleted.
    pub(crate) fn prune_host_breakpoints(&mut self) {
        let live: Vec<u32> = self.breakpoints().iter().map(|breakpoint| breakpoint.number).collect();
        let gone: Vec<u32> = self.host.breakpoints.keys().copied().filter(|number| !live.contains(number)).collect();
        gone.into_iter().for_each(|number| self.clear_on_host(number));
    }
}

//! The requests that front ends make of a session. [`warpstep_protocol::Debugger`] says what each one means; this file
//! routes each to the part of the engine that serves it.

use super::Session;
use crate::code::read_source;
use crate::error::{refuse, to_error};
use crate::gpu::MatchingThreads;
use std::collections::BTreeSet;
use std::ops::Range;
use warpstep_gpu_interface::RelatedLaunch;
use warpstep_protocol::*;
use warpstep_symbols::{Expression, ValueFormat, format_value};

forward_debugger!(Session);

/// Settings, running and breakpoints.
impl Session {
    pub fn kind(&self) -> GpuKind {
        self.inferior.program.target.kind
    }

    pub fn is_running(&self) -> bool {
        self.inferior.is_running()
    }

    pub fn settings(&self) -> Settings {
        self.settings.clone()
    }

    pub fn change_settings(&mut self, settings: Settings) -> Result {
        let is_started_here = matches!(self.kind(), GpuKind::Launched | GpuKind::Virtual);
        if settings.stops_at_failed_calls && !(self.inferior.program.is_debugging && is_started_here) {
            return refuse("Failed calls stop only a program that `warpstep debug` starts.");
        }
        let Settings { max_elements, is_pretty, .. } = settings;
        self.inferior.program.value_format = ValueFormat { max_elements, is_pretty, ..ValueFormat::default() };
        self.settings = settings;
        Ok(())
    }

    pub fn start(&mut self, arguments: Option<Vec<String>>) -> Result<Stop> {
        self.controller().start(arguments)
    }

    pub fn proceed(&mut self, motion: Motion) -> Result<Stop> {
        self.controller().proceed(motion)
    }

    pub fn kill(&mut self) -> Result {
        self.controller().kill()
    }

    pub fn terminate(&mut self) -> Result<bool> {
        self.controller().terminate()
    }

    pub fn detach(&mut self) -> Result {
        self.controller().detach()
    }

    pub fn breakpoints(&self) -> Vec<Breakpoint> {
        self.breakpoints.iter().cloned().collect()
    }

    pub fn add_breakpoint(&mut self, request: BreakpointRequest) -> Result<Breakpoint> {
        self.controller().add_breakpoint(request)
    }

    pub fn change_breakpoint(&mut self, number: u32, change: BreakpointChange) -> Result {
        self.controller().change_breakpoint(number, change)
    }
}

/// Threads and frames.
impl Session {
    pub fn focus(&self) -> Result<Focus> {
        self.inferior.gpu_view().describe_focus()
    }

    pub fn move_focus(&mut self, wanted: Coordinates) -> Result<(Focus, StackFrame)> {
        let (lane, hidden_frames) = self.inferior.gpu_view().find_lane(&wanted)?;
        self.selection.host = None;
        self.inferior.focus_on_user_frame(lane, hidden_frames);
        Ok((self.focus()?, self.frame()?))
    }

    pub fn frame(&self) -> Result<StackFrame> {
        self.selection.side().frame(&self.inferior)
    }

    pub fn frame_count(&self) -> Result<usize> {
        self.selection.side().frame_count(&self.inferior)
    }

    pub fn backtrace(&self, range: Range<usize>) -> Result<Vec<StackFrame>> {
        self.selection.side().backtrace(&self.inferior, range)
    }

    pub fn select_frame(&mut self, index: usize) -> Result<StackFrame> {
        self.selection.side_mut().select_frame(&mut self.inferior, index)
    }

    pub fn launch_stack(&self) -> Result<Vec<FindingFrame>> {
        self.inferior.host.launch_stack(self.inferior.host_context(), &self.focus()?.launch)
    }

    pub fn host_threads(&mut self, attaches: bool) -> Result<Vec<HostThread>> {
        let (host, context) = self.inferior.host_mut();
        if attaches {
            host.attach_gdb(context)?;
        }
        host.threads(self.selection.host)
    }

    pub fn select_thread(&mut self, thread: Option<u32>) -> Result<StackFrame> {
        if let Some(thread) = thread {
            return self.controller().select_host_thread(thread);
        }
        self.inferior.gpu_view().live_focus()?;
        self.selection.host = None;
        self.frame()
    }

    pub fn ask_gdb(&mut self, command: &str) -> Result<String> {
        let (host, context) = self.inferior.host_mut();
        host.run_gdb_command(context, self.selection.host, command)
    }

    pub fn devices(&self) -> Result<Vec<DeviceInfo>> {
        Ok(self.inferior.gpu.get()?.devices())
    }

    pub fn contexts(&self) -> Result<Vec<(u64, u32)>> {
        Ok(self.inferior.gpu.get()?.contexts())
    }

    pub fn managed_variables(&self) -> Result<Vec<NamedValue>> {
        self.inferior.gpu.get()?;
        let names: BTreeSet<_> = self.inferior.code.all().flat_map(|symbols| symbols.managed_names()).collect();
        let value = |name: &str| self.evaluate(name, None).unwrap_or_else(|error| format!("<{error}>"));
        Ok(names.into_iter().map(|name| NamedValue { value: value(&name), name }).collect())
    }

    pub fn related_launches(&self, relation: LaunchRelation) -> Result<Vec<LaunchSummary>> {
        self.focus()?;
        let describe = |RelatedLaunch { number, entry, grid, block }| {
            let name = self.inferior.code.symbols(entry).and_then(|symbols| symbols.function_at(entry));
            LaunchSummary { number, name: name.unwrap_or("??").into(), grid, block }
        };
        Ok(self.inferior.gpu.get()?.related_launches(relation).map_err(to_error)?.into_iter().map(describe).collect())
    }

    pub fn streams(&mut self) -> Result<Vec<QueuedOperation>> {
        let mut queued = self.inferior.gpu.get_mut()?.streams().map_err(to_error)?;
        for item in &mut queued {
            if let StreamOperation::Kernel(name) = &mut item.operation {
                *name = warpstep_symbols::demangle(name);
            }
        }
        Ok(queued)
    }

    pub fn kernels(&self) -> Result<Vec<KernelState>> {
        self.inferior.gpu_view().kernels()
    }

    pub fn blocks(&self, filter: ThreadFilter) -> Result<Vec<ThreadRange<()>>> {
        self.matching(&filter).blocks()
    }

    pub fn threads(&self, filter: ThreadFilter) -> Result<Vec<ThreadRange<ThreadState>>> {
        self.matching(&filter).threads()
    }

    pub fn warps(&self, filter: ThreadFilter) -> Result<Vec<WarpSummary>> {
        self.matching(&filter).warps()
    }

    fn matching<'a>(&'a self, filter: &'a ThreadFilter) -> MatchingThreads<'a> {
        let mut threads = self.inferior.gpu_view().matching(&filter.coordinates);
        threads.pcs = filter.breakpoint.map(|number| {
            let is_named = |breakpoint: &&Breakpoint| number.is_none_or(|number| breakpoint.number == number);
            self.inferior.breakpoints.pcs_of(self.breakpoints.iter().filter(is_named))
        });
        threads
    }
}

/// Values and memory.
impl Session {
    pub fn execute(&mut self, text: &str) -> Result {
        let inspector = self.inspector();
        if let Some(gdb) = inspector.gdb_for(text) {
            return gdb.console(&format!("set var {text}")).map(|_| gdb.fetch_variables(text));
        }
        if inspector.assign_convenience_variable(text)?.is_some() {
            return Ok(());
        }
        let expression = inspector.parse(text)?;
        if expression.is_increment() {
            return expression.evaluate(inspector.reader()).map(drop).map_err(to_error);
        }
        if !expression.is_assignment() {
            return refuse("That is not an assignment; write VARIABLE = VALUE.");
        }
        self.assign(&expression)
    }

    pub fn print(&mut self, text: &str, letter: Option<char>) -> Result<PrintedValue> {
        let from_gdb =
            self.inspector().gdb_for(text).map(|gdb| gdb.evaluate(text, letter).inspect(|_| gdb.fetch_variables(text)));
        if let Some(value) = from_gdb.transpose()? {
            return Ok(self.controller().record_value(None, value));
        }
        let assigned = self.inspector().assign_convenience_variable(text)?;
        let expression = self.inspector().parse(assigned.as_deref().unwrap_or(text))?;
        let format = ValueFormat { shows_pointer_type: true, ..self.inspector().format(letter)? };
        self.assign(&expression)?;
        let inspector = self.inspector();
        let reader = inspector.reader();
        let object = expression.evaluate(reader);
        let snapshot = object.as_ref().ok().and_then(|object| reader.snapshot(object));
        let value = format_value(object, format, reader).map_err(to_error)?;
        Ok(self.controller().record_value(snapshot, value))
    }

    /// Does nothing unless the expression is an assignment.
    fn assign(&mut self, expression: &Expression) -> Result {
        let Some(write) = expression.assignment(self.inspector().reader()).map_err(to_error)? else { return Ok(()) };
        self.inferior.history.require_present()?;
        self.selection.side().assign(&mut self.inferior, write)
    }

    pub fn evaluate(&self, text: &str, letter: Option<char>) -> Result<String> {
        self.inspector().evaluate(text, letter)
    }

    pub fn evaluate_across(
        &self,
        text: &str,
        letter: Option<char>,
        whole_block: bool,
    ) -> Result<Vec<ThreadRange<ThreadValue>>> {
        self.inspector().evaluate_across(text, letter, whole_block)
    }

    pub fn test(&mut self, condition: &str) -> Result<bool> {
        if self.inferior.program.target.signals.interrupt.swap(false, std::sync::atomic::Ordering::SeqCst) {
            return refuse("Interrupted.");
        }
        self.inspector().test(condition)
    }

    pub fn convenience_variables(&self) -> Result<Vec<NamedValue>> {
        self.inspector().convenience_variables()
    }

    pub fn extent(&self, text: &str) -> Result<MemoryExtent> {
        self.inspector().extent(text)
    }

    pub fn check_syntax(&self, text: &str) -> Result {
        warpstep_symbols::check_syntax(text).map_err(to_error)
    }

    pub fn frame_listing(&mut self) -> Result<FrameListing> {
        self.controller().frame_listing()
    }

    pub fn picture(&mut self, choice: ImageChoice) -> Result<Picture> {
        self.controller().picture(&choice)
    }

    pub fn pixel_history(&mut self, choice: ImageChoice, pixel: [u32; 2]) -> Result<Vec<PixelEvent>> {
        self.controller().pixel_history(&choice, pixel)
    }

    pub fn why(&mut self, text: &str) -> Result<Vec<Derivation>> {
        self.controller().why(text)
    }

    pub fn format(&self, format: &str, values: &str) -> Result<String> {
        self.inspector().printf(format, values)
    }

    pub fn type_of(&self, text: &str, with_members: bool) -> Result<String> {
        self.inspector().type_of(text, with_members)
    }

    pub fn variables(&self, parameters: bool) -> Result<Vec<NamedValue>> {
        self.selection.side().variables(&self.inferior, parameters)
    }

    pub fn variable_names(&self) -> Vec<String> {
        self.inspector().variable_names()
    }

    pub fn register_names(&self) -> Result<Vec<String>> {
        self.inspector().register_names()
    }

    pub fn inspect(&self, text: &str) -> Result<InspectedValue> {
        self.inspector().inspect(text)
    }

    pub fn parts(&self, text: &str, range: Range<u64>) -> Result<Vec<InspectedValue>> {
        self.inspector().parts(text, range)
    }

    pub fn inspect_variables(&self) -> Result<Vec<InspectedValue>> {
        self.inspector().inspect_variables()
    }

    pub fn array_page(&self, text: &str, index: u64) -> Result<ArrayPage> {
        self.inspector().array_page(text, index)
    }

    pub fn address(&self, text: &str) -> Result<u64> {
        self.inspector().address(text)
    }

    pub fn examine(&self, address: u64, units: MemoryFormat) -> Result<(Vec<(u64, String)>, u64)> {
        self.inspector().examine(address, units)
    }

    pub fn read_memory(&self, address: u64, size: usize) -> Result<Vec<u8>> {
        self.inspector().read_memory(address, size)
    }

    pub fn unreadable_length(&self, address: u64, limit: u64) -> u64 {
        self.inspector().unreadable_length(address, limit)
    }

    pub fn write_memory(&mut self, address: u64, bytes: Vec<u8>) -> Result {
        self.selection.side().write_memory(&mut self.inferior, address, &bytes)
    }
}

/// Source and machine code.
impl Session {
    pub fn current_line(&self) -> Result<SourceLine> {
        self.inspector().current_line()
    }

    pub fn functions(&self, pattern: &str) -> Result<Vec<CodeSite>> {
        self.inferior.code.functions(pattern)
    }

    pub fn scope(&self, location: LocationSpec) -> Result<Vec<NamedValue>> {
        self.inferior.code.declarations(&self.inspector().resolve(location)?)
    }

    pub fn find_line(&self, location: LocationSpec) -> Result<SourceLine> {
        self.inferior.code.find_line(&self.inspector().resolve(location)?)
    }

    pub fn source(&self, file: &str) -> Result<(Vec<String>, bool)> {
        Ok((read_source(file)?, self.inferior.code.is_source_newer(file)))
    }

    pub fn disassemble(
        &self,
        location: LocationSpec,
        language: AssemblyLanguage,
    ) -> Result<Vec<DisassembledInstruction>> {
        let location = self.inspector().resolve(location)?;
        let current_pc = || self.selection.side().gpu_frame(&self.inferior).ok().map(|frame| frame.place.pc);
        let nvdisasm = self.inferior.program.target.nvdisasm.as_deref();
        self.inferior.code.disassemble(&location, language, nvdisasm, &current_pc)
    }

    pub fn location_names(&self) -> Vec<String> {
        self.inferior.code.location_names()
    }
}

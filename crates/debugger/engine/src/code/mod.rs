//! The device code of one process: the modules that it has loaded and, for use before that, those in its files.

mod disassembly;
mod executable;
mod source;

pub use source::read_source;

use crate::error::{Error, Result};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::{OnceCell, RefCell};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use warpstep_gpu_interface::{GpuKind, MachineCode, Pc};
use warpstep_protocol::{CodeSite, LocationSpec, SourceLine};
use warpstep_symbols::{
    CodePlace, ConvenienceVariables, DebugInfo, FileLine, Object, ProcessFacts, Scope, SourceFrame, ValueFormat,
    ValueReader, format_value,
};
use warpstep_user_files::FileStamp;

/// Returns the fat binaries of each module of a recording.
pub type RecordedModules = Box<dyn Fn() -> Vec<Vec<Vec<u8>>>>;

/// The debug information of one module.
pub type ModuleSymbols = Box<dyn DebugInfo>;

pub struct DeviceCode {
    executable: PathBuf,
    /// Identifies the build of the executable that the other fields describe.
    stamp: Option<FileStamp>,
    kind: GpuKind,
    /// This is set for a recording, which holds its own modules and sources.
    pub recorded: Option<RecordedModules>,
    pub loaded: Vec<ModuleSymbols>,
    /// What the user has been told about the modules' debug information. Many modules can have one problem.
    pub told_problems: FxHashSet<String>,
    /// The modules in the executable. Their addresses are made up, and mean nothing to the GPU.
    in_file: OnceCell<Result<Vec<ModuleSymbols>>>,
    /// The same for each library in which the user has looked at host code.
    libraries: RefCell<FxHashMap<PathBuf, Rc<[ModuleSymbols]>>>,
    /// The SASS of each function that has been disassembled, by its entry.
    sass: RefCell<FxHashMap<Pc, Rc<[String]>>>,
    has_host_lines: OnceCell<bool>,
    /// The user's own variables are kept here because every scope has them.
    pub convenience_variables: ConvenienceVariables,
}

impl ProcessFacts for DeviceCode {
    fn convenience_variables(&self) -> &ConvenienceVariables {
        &self.convenience_variables
    }

    fn is_source_newer(&self, file: &str) -> bool {
        self.in_file().is_ok() && DeviceCode::is_source_newer(self, file)
    }
}

pub fn source_line(line: &FileLine) -> SourceLine {
    SourceLine { file: line.file.to_string(), number: line.number }
}

/// Returns the expression that gives a convenience variable this value.
pub fn assignment_of(name: &str, object: Object) -> String {
    let ty = object.ty.to_string();
    let value = format_value(Ok(object), ValueFormat::default(), ValueReader::Nothing).unwrap_or_default();
    // A character or a string may follow the number.
    format!("${name} = ({ty}) {}", value.split(' ').next().unwrap_or_default())
}

fn site_of(pc: Pc, frame: &SourceFrame) -> CodeSite {
    CodeSite { pc, function: frame.function.to_string(), line: frame.line.as_ref().map(source_line) }
}

/// Returns the places of one module that match a location. A line must name its file.
pub fn places_in(symbols: &dyn DebugInfo, location: &LocationSpec) -> Vec<CodePlace> {
    match location {
        LocationSpec::Line { file: Some(file), number } => symbols.line_places(file, *number),
        LocationSpec::Function(name) => symbols.function_places(name),
        &LocationSpec::Address(pc) if symbols.contains(pc) => vec![CodePlace { pc, inner_frames: 0 }],
        _ => Vec::new(),
    }
}

impl DeviceCode {
    pub fn new(executable: PathBuf, kind: GpuKind) -> DeviceCode {
        DeviceCode {
            stamp: FileStamp::of(&executable),
            executable,
            kind,
            recorded: None,
            loaded: Vec::new(),
            in_file: OnceCell::new(),
            libraries: RefCell::default(),
            sass: RefCell::default(),
            has_host_lines: OnceCell::new(),
            told_problems: FxHashSet::default(),
            convenience_variables: ConvenienceVariables::default(),
        }
    }

    pub fn variable_assignments(&self) -> Vec<String> {
        let variables = self.convenience_variables.all().into_iter();
        variables.map(|(name, object)| assignment_of(name.trim_start_matches('$'), object)).collect()
    }

    /// Whether `executable` is another build than the one that was read.
    pub fn is_outdated(&self, executable: &Path) -> bool {
        self.recorded.is_none() && !self.is_executable(executable)
    }

    pub fn is_executable(&self, path: &Path) -> bool {
        FileStamp::of(path) == self.stamp
    }

    /// Forgets the modules of a run. It forgets the libraries too, since they may be rebuilt before the next run.
    pub fn unload_all(&mut self) {
        self.loaded.clear();
        self.sass.take();
        self.libraries.take();
    }

    /// Removes and returns the modules that describe machine code which the driver has unloaded or replaced.
    pub fn unload_machine_code(&mut self, old: Option<&MachineCode>) -> Vec<ModuleSymbols> {
        self.sass.take();
        self.loaded.extract_if(.., |module| old.is_some_and(|old| module.describes(old))).collect()
    }

    /// Whether the executable was built with `-g`.
    pub fn has_host_lines(&self) -> bool {
        *self.has_host_lines.get_or_init(|| executable::has_debug_symbols(&self.executable))
    }

    /// Returns the modules in a library's file, which the program need not have loaded yet.
    pub fn in_library(&self, path: &Path) -> Rc<[ModuleSymbols]> {
        let read = || executable::read_modules(path, self.kind).unwrap_or_default().into();
        self.libraries.borrow_mut().entry(path.into()).or_insert_with(read).clone()
    }

    /// Returns the modules in the executable or the recording.
    pub fn in_file(&self) -> Result<&[ModuleSymbols]> {
        let read = || match &self.recorded {
            Some(recorded) => Ok(executable::recorded_modules(recorded())),
            None => executable::read_modules(&self.executable, self.kind),
        };
        self.in_file.get_or_init(read).as_deref().map_err(Clone::clone)
    }

    /// Yields the loaded modules, then those in the file. The file is read only if the iteration gets that far.
    pub fn all(&self) -> impl Iterator<Item = &dyn DebugInfo> {
        let in_file = std::iter::once(self).flat_map(|code| code.in_file().unwrap_or_default());
        self.loaded.iter().chain(in_file).map(|module| &**module)
    }

    pub fn symbols(&self, pc: Pc) -> Option<&dyn DebugInfo> {
        self.all().find(|symbols| symbols.contains(pc))
    }

    pub fn require_symbols(&self, pc: Pc) -> Result<&dyn DebugInfo> {
        self.symbols(pc).ok_or_else(|| Error(format!("No code is known at {pc}.")))
    }

    /// Returns the function at an instruction and the calls that are inlined there, innermost first.
    pub fn frames(&self, pc: Pc) -> Vec<SourceFrame> {
        self.symbols(pc).map(|symbols| symbols.frames(pc)).unwrap_or_default()
    }

    /// Returns the frame of a place in known code.
    pub fn frame(&self, place: CodePlace) -> SourceFrame {
        self.frames(place.pc).swap_remove(place.inner_frames)
    }

    /// Returns the frames that enclose a place, outermost first. The last is the place's own.
    pub fn enclosing_frames(&self, place: CodePlace) -> Vec<SourceFrame> {
        self.frames(place.pc).into_iter().skip(place.inner_frames).rev().collect()
    }

    pub fn site(&self, CodePlace { pc, inner_frames }: CodePlace) -> CodeSite {
        let unknown = || CodeSite { pc, function: "??".into(), line: None };
        self.frames(pc).get(inner_frames).map_or_else(unknown, |frame| site_of(pc, frame))
    }

    pub fn scope(&self, place: CodePlace) -> Scope<'_> {
        let mut scope = self.symbols(place.pc).map(|symbols| symbols.scope(place)).unwrap_or_default();
        scope.process = Some(self);
        scope
    }

    /// Returns the innermost frame at an instruction that is in the user's code, and not in the toolkit's headers.
    pub fn user_site_at(&self, pc: Pc) -> Option<CodeSite> {
        self.frames(pc).iter().find(|frame| frame.is_user_code()).map(|frame| site_of(pc, frame))
    }

    /// Returns the innermost frame of a call stack that is in the user's code, or else the top of the stack.
    pub fn user_site_in(&self, stack: &[Pc]) -> Option<CodeSite> {
        let top = || Some(self.site(CodePlace { pc: *stack.first()?, inner_frames: 0 }));
        stack.iter().find_map(|&pc| self.user_site_at(pc)).or_else(top)
    }

    /// Returns the places that match a location in the loaded modules or, if there are none, in the file.
    pub fn places(&self, location: &LocationSpec) -> Vec<CodePlace> {
        let within = |modules: &[ModuleSymbols]| {
            modules.iter().flat_map(|symbols| places_in(&**symbols, location)).collect::<Vec<_>>()
        };
        let loaded = within(&self.loaded);
        if loaded.is_empty() { within(self.in_file().unwrap_or_default()) } else { loaded }
    }
}

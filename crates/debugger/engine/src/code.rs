//! The program's device code: the modules that it has loaded, and, to name things before that, those in its file.

use crate::data::{CodeSite, Location, SourceLine};
use crate::{Error, Result, Session, refuse};
use object::{Object, ObjectSection};
use rustc_hash::FxHashMap;
use std::cell::{OnceCell, RefCell};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use warpstep_cubin::Cubin;
use warpstep_gpu_interface::{Kind, Pc};
use warpstep_ptx::{Module, fatbin};
use warpstep_symbols::{CodePlace, Line, Scope, SourceFrame, Symbols, source};

pub struct Code {
    executable: PathBuf,
    kind: Kind,
    /// For a recording, which has its modules and sources inside it.
    pub recorded: Option<RecordedModules>,
    pub loaded: Vec<Symbols>,
    /// The text of functions that have been shown, by entry.
    pub sass: RefCell<FxHashMap<Pc, Rc<[String]>>>,
    /// Their addresses mean nothing to the GPU.
    in_file: OnceCell<Result<Vec<Symbols>>>,
    /// Likewise for the libraries in which host code has been looked at.
    libraries: RefCell<FxHashMap<PathBuf, Rc<[Symbols]>>>,
    has_host_lines: OnceCell<bool>,
    /// Of the executable that all this describes.
    version: Option<FileVersion>,
}

/// The inode, the size, and the seconds and nanoseconds of the last change.
type FileVersion = (u64, u64, i64, i64);

fn version_of(path: &Path) -> Option<FileVersion> {
    path.metadata().ok().map(|file| (file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
}

/// Reads the images of each module.
pub type RecordedModules = Box<dyn Fn() -> Vec<Vec<Vec<u8>>>>;

pub fn source_line(line: &Line) -> SourceLine {
    SourceLine { file: line.file.to_string(), number: line.number }
}

pub fn site_of(pc: Pc, frame: &SourceFrame) -> CodeSite {
    CodeSite { pc, function: frame.function.to_string(), line: frame.line.as_ref().map(source_line) }
}

/// A script or an interpreter has no device code, and that is no error.
fn read_modules(executable: &Path, kind: Kind) -> Result<Vec<Symbols>> {
    let bytes = std::fs::read(executable).unwrap_or_default();
    let Ok(file) = object::File::parse(&*bytes) else { return Ok(Vec::new()) };
    let mut modules = Vec::new();
    let mut machine_code = Vec::new();
    let mut problem = None;
    for section in ["__nv_relfatbin", ".nv_fatbin"].into_iter().filter_map(|name| file.section_by_name(name)) {
        for fatbin in
            fatbin::split_section(section.data().unwrap_or_default()).map_err(|error| Error(error.to_string()))?
        {
            let base = Pc((modules.len() + machine_code.len() + 1) as u64 * (1 << 34));
            match Module::from_fatbins(&[fatbin]) {
                ref result
                    if kind != Kind::Virtual
                        && !(result.is_ok() && fatbin::has_ptx(fatbin))
                        && let Ok(Some(image)) = fatbin::cubin(fatbin) =>
                {
                    machine_code.extend((section.name() == Ok(".nv_fatbin")).then_some((image, base)))
                }
                Ok(module) => modules.push(Symbols::of_ptx(Arc::new(module), base)),
                Err(error) => problem = Some(Error(error.to_string())),
            }
        }
    }
    // Where there is PTX, machine code on its own is what the linker made of it.
    if modules.is_empty() {
        let cubins = machine_code.into_iter().flat_map(|(image, base)| Cubin::placed(image, base.0));
        modules.extend(cubins.filter(|cubin| !cubin.functions.is_empty()).map(|cubin| Symbols::of_cubin(cubin.into())));
    }
    problem.filter(|_| modules.is_empty()).map_or(Ok(modules), Err)
}

impl Code {
    pub fn new(executable: PathBuf, kind: Kind) -> Code {
        Code {
            version: version_of(&executable),
            executable,
            kind,
            recorded: None,
            loaded: Vec::new(),
            sass: RefCell::default(),
            in_file: OnceCell::new(),
            libraries: RefCell::default(),
            has_host_lines: OnceCell::new(),
        }
    }

    /// Whether this describes another build than that executable.
    pub fn is_outdated(&self, executable: &Path) -> bool {
        self.recorded.is_none() && !self.is_executable(executable)
    }

    /// Forgets the modules of a run, and its libraries, which may be rebuilt before the next.
    pub fn unload(&mut self) {
        self.loaded.clear();
        self.sass.take();
        self.libraries.take();
    }

    /// Whether the executable was built with `-g`.
    pub fn has_host_lines(&self) -> bool {
        *self.has_host_lines.get_or_init(|| {
            let cache = std::fs::File::open(&self.executable).map(object::ReadCache::new);
            cache.is_ok_and(|cache| object::File::parse(&cache).is_ok_and(|file| file.has_debug_symbols()))
        })
    }

    pub fn is_executable(&self, path: &Path) -> bool {
        version_of(path) == self.version
    }

    /// The modules in a library's file, which the program need not have loaded yet.
    pub fn in_library(&self, path: &Path) -> Rc<[Symbols]> {
        let read = || read_modules(path, self.kind).unwrap_or_default().into();
        self.libraries.borrow_mut().entry(path.into()).or_insert_with(read).clone()
    }

    pub fn in_file(&self) -> Result<&[Symbols]> {
        let read = || {
            let Some(recorded) = &self.recorded else { return read_modules(&self.executable, self.kind) };
            let modules = recorded().into_iter().flat_map(|images| Module::from_fatbins(&images));
            Ok(modules.zip(1..).map(|(module, number)| Symbols::of_ptx(module.into(), Pc(number << 34))).collect())
        };
        self.in_file.get_or_init(read).as_deref().map_err(Clone::clone)
    }

    /// The file is read only if the loaded modules are not enough.
    pub fn all(&self) -> impl Iterator<Item = &Symbols> {
        self.loaded.iter().chain(std::iter::once(self).flat_map(|code| code.in_file().unwrap_or_default()))
    }

    pub fn symbols(&self, pc: Pc) -> Option<&Symbols> {
        self.all().find(|symbols| symbols.contains(pc))
    }

    pub fn frames(&self, pc: Pc) -> Vec<SourceFrame> {
        self.symbols(pc).map(|symbols| symbols.frames(pc)).unwrap_or_default()
    }

    pub fn site(&self, CodePlace { pc, inner_frames }: CodePlace) -> CodeSite {
        self.frames(pc)
            .get(inner_frames)
            .map_or(CodeSite { pc, function: "??".into(), line: None }, |frame| site_of(pc, frame))
    }

    pub fn scope(&self, place: CodePlace) -> Scope<'_> {
        self.symbols(place.pc).map(|symbols| symbols.scope(place)).unwrap_or_default()
    }

    /// The innermost place at an instruction that is in the user's own code.
    pub fn own_site(&self, pc: Pc) -> Option<CodeSite> {
        self.frames(pc).iter().find(|frame| frame.is_user_code()).map(|frame| site_of(pc, frame))
    }

    /// The same for a call stack, or else its top.
    pub fn user_site(&self, stack: &[Pc]) -> Option<CodeSite> {
        let top = || Some(self.site(CodePlace { pc: *stack.first()?, inner_frames: 0 }));
        stack.iter().find_map(|&pc| self.own_site(pc)).or_else(top)
    }

    /// Those in loaded modules, or else those in the file.
    pub fn places(&self, location: &Location) -> Vec<CodePlace> {
        let within =
            |modules: &[Symbols]| modules.iter().flat_map(|symbols| places_in(symbols, location)).collect::<Vec<_>>();
        Some(within(&self.loaded))
            .filter(|places| !places.is_empty())
            .unwrap_or_else(|| within(self.in_file().unwrap_or_default()))
    }
}

/// The location must have been through [`Session::pin_down`].
pub fn places_in(symbols: &Symbols, location: &Location) -> Vec<CodePlace> {
    match location {
        Location::Line { file: Some(file), number } => symbols.line_places(file, *number),
        Location::Function(name) => symbols.function_places(name),
        &Location::Address(pc) if symbols.contains(pc) => vec![CodePlace { pc, inner_frames: 0 }],
        _ => Vec::new(),
    }
}

impl Session {
    pub fn use_recorded(&mut self, modules: RecordedModules) {
        self.code.recorded = Some(modules);
    }

    /// Makes a location independent of where the focus is.
    pub(crate) fn pin_down(&self, location: Location) -> Result<Location> {
        Ok(match location {
            Location::Line { file: None, number } => Location::Line { file: Some(self.current_line()?.file), number },
            Location::Here => Location::Address(self.frame()?.site.pc),
            other => other,
        })
    }

    /// The selected frame's line, or else the beginning of the first kernel.
    pub fn current_line(&self) -> Result<SourceLine> {
        if let Some(line) = self.frame().ok().and_then(|frame| frame.site.line) {
            return Ok(line);
        }
        self.code.in_file()?;
        match self.code.all().find_map(|symbols| symbols.files().first().map(source_line)) {
            Some(line) => Ok(line),
            None => refuse("No device code with source lines is known. Build with -G or -lineinfo."),
        }
    }

    pub fn find_line(&self, location: Location) -> Result<SourceLine> {
        let location = self.pin_down(location)?;
        let found = match &location {
            Location::Line { file: Some(file), number } => self
                .code
                .all()
                .find_map(|symbols| symbols.find_file(file))
                .map(|file| SourceLine { file: file.to_string(), number: *number }),
            _ => self.code.places(&location).into_iter().find_map(|place| self.code.site(place).line),
        };
        found.ok_or_else(|| Error(format!("No device code with source lines matches {location}.")))
    }

    /// The lines of a source file, and whether it is newer than the program.
    pub fn source(&self, file: &str) -> Result<(Vec<String>, bool)> {
        let lines = source::read_lines(&source::locate(file)).map_err(|error| Error(format!("{file}: {error}")))?;
        let modified = |path: &Path| path.metadata().and_then(|metadata| metadata.modified()).ok();
        let has_own_code =
            self.code.in_file.get().is_some_and(|modules| modules.as_ref().is_ok_and(|modules| !modules.is_empty()));
        Ok((
            lines,
            has_own_code
                && self.code.recorded.is_none()
                && modified(&source::on_disk(file)) > modified(&self.code.executable),
        ))
    }

    /// The names of functions and source files, for completion.
    pub fn location_names(&self) -> Vec<String> {
        let files = self.code.all().flat_map(Symbols::files).map(|line| source_line(&line).file_name().to_string());
        self.code.all().flat_map(Symbols::function_names).map(String::from).chain(files).collect()
    }
}

impl std::fmt::Display for Location {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Location::Line { file: Some(file), number } => {
                SourceLine { file: file.clone(), number: *number }.fmt(formatter)
            }
            Location::Line { number, .. } => write!(formatter, "line {number}"),
            Location::Function(name) | Location::Value { expression: name, .. } => formatter.write_str(name),
            Location::Address(pc) => write!(formatter, "*{pc}"),
            Location::Here => formatter.write_str("the current place"),
        }
    }
}

//! Sends a `.cu` file and its headers to a target that is to build them.
//!
//! The copies lie as the originals do, below one folder, so each `#include` finds its file there. Each begins with a
//! `#line` that names its original, so errors and debug information have the host's paths.

use crate::arguments::ProgramArgs;
use crate::toolkit;
use anyhow::{Context, Result, ensure};
use regex_lite::Regex;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use warpstep_monitor::paths::{FileToSend, RESERVED_FOLDER};
use warpstep_system::files::{FileStamp, canonicalize, with_slashes};

/// Links can make endless names for one header.
const MAX_FILES: usize = 20_000;

pub fn builds_on_target(program: &ProgramArgs) -> bool {
    let remote = &program.remote;
    program.command.first().is_some_and(|name| crate::program::is_source(name.as_ref()))
        && remote.is_requested()
        && (remote.build_on_target
            || !warpstep_system::RUNS_PROGRAMS
            || !(program.install_toolkit || toolkit::find_nvcc().is_some()))
}

/// A file or folder on the host, and the parts of its copy's path.
#[derive(Clone)]
struct Place(PathBuf, Vec<String>);

impl Place {
    fn of(path: &Path) -> std::io::Result<Place> {
        let path = canonicalize(path)?;
        let parts = with_slashes(&path).split(['/', ':']).filter(|part| !part.is_empty()).map(String::from).collect();
        Ok(Place(path, parts))
    }

    fn parent(&self) -> Place {
        Place(self.0.parent().unwrap_or(&self.0).into(), self.1[..self.1.len().saturating_sub(1)].to_vec())
    }

    /// The copy is spelt as the `#include` spells it, whose letter case and backslashes Linux takes as they are.
    fn find(&self, name: &str) -> Option<Place> {
        let path = Some(self.0.join(name)).filter(|path| path.is_file() && !Path::new(name).has_root())?;
        let mut parts = self.1.clone();
        for part in name.split('/').filter(|part| !["", "."].contains(part)) {
            if part == ".." { drop(parts.pop()?) } else { parts.push(part.into()) }
        }
        Some(Place(path, parts))
    }

    fn name_on_target(&self) -> String {
        format!("{RESERVED_FOLDER}/src/{}", self.1.join("/"))
    }
}

/// An original with its stamp, and its copy.
type Copy = ((PathBuf, Option<FileStamp>), FileToSend);

pub struct SentSource {
    source: Place,
    include_directories: Vec<Place>,
    copies: tempfile::TempDir,
}

impl SentSource {
    pub fn new(source: &Path) -> Result<SentSource> {
        Ok(SentSource {
            source: Place::of(source).with_context(|| format!("cannot open {}", source.display()))?,
            include_directories: toolkit::include_directories().iter().flat_map(|path| Place::of(path)).collect(),
            copies: tempfile::tempdir()?,
        })
    }

    pub fn name_on_target(&self) -> PathBuf {
        self.source.name_on_target().into()
    }

    pub fn include_directories_on_target(&self) -> Vec<PathBuf> {
        self.include_directories.iter().map(|folder| folder.name_on_target().into()).collect()
    }

    /// Follows every `#include` whose file is here, whatever `#if` it is under. The target has the toolkit's headers.
    pub fn copies(&self) -> Result<Vec<Copy>> {
        let include = Regex::new(r#"(?mR)^[ \t]*#[ \t]*include[ \t]*(["<])([^">\r\n]+)"#)?;
        let (mut waiting, mut seen, mut copies) = (vec![self.source.clone()], HashSet::new(), Vec::new());
        while let Some(file) = waiting.pop() {
            if !seen.insert(file.1.clone()) {
                continue;
            }
            ensure!(seen.len() <= MAX_FILES, "{} includes more than {MAX_FILES} files", self.source.0.display());
            let stamp = FileStamp::of(&file.0);
            let bytes = std::fs::read(&file.0).with_context(|| format!("cannot read {}", file.0.display()))?;
            let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
            for found in include.captures_iter(&String::from_utf8_lossy(bytes)) {
                let beside = (&found[1] == "\"").then(|| file.parent());
                waiting
                    .extend(beside.iter().chain(&self.include_directories).find_map(|folder| folder.find(&found[2])));
            }
            let name =
                with_slashes(&canonicalize(&file.0)?).replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            let copy = self.copies.path().join(copies.len().to_string());
            std::fs::write(&copy, [format!("#line 1 \"{name}\"\n").as_bytes(), bytes].concat())?;
            copies.push(((file.0.clone(), stamp), FileToSend::new(&copy, file.name_on_target())?));
        }
        Ok(copies)
    }
}

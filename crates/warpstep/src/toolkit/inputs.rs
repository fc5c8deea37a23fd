//! Lists the files and variables that a build by nvcc depends on, so that the cache can tell when one has changed.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use warpstep_system::files::{text_from_bytes, with_slashes};
use warpstep_user_files::FileStamp;

const FLAG_VARIABLES: [&str; 2] = ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"];
const INCLUDE_VARIABLES: [&str; 3] = ["CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH"];
/// The other variables that affect nvcc, gcc or the linker.
const OTHER_VARIABLES: [&str; 12] = [
    "NVCC_CCBIN",
    "INCLUDES",
    "SYSTEM_INCLUDES",
    "LIBRARIES",
    "CUDAFE_FLAGS",
    "PTXAS_FLAGS",
    "COMPILER_PATH",
    "GCC_EXEC_PREFIX",
    "LIBRARY_PATH",
    "LD_RUN_PATH",
    "SOURCE_DATE_EPOCH",
    "NVVMIR_LIBRARY_DIR",
];

/// What the user's variables add to nvcc's command line.
pub fn user_flags() -> Vec<String> {
    FLAG_VARIABLES
        .iter()
        .filter_map(|name| shlex::split(&with_slashes(env::var(name).ok()?.as_ref())))
        .flatten()
        .collect()
}

/// The variables that affect a build, and the directory from which their relative paths start.
pub fn environment_settings() -> Vec<OsString> {
    let names = FLAG_VARIABLES.iter().chain(&INCLUDE_VARIABLES).chain(&OTHER_VARIABLES);
    let mut environment_settings: Vec<_> =
        names.filter_map(|name| Some([name.into(), env::var_os(name)?])).flatten().collect::<Vec<OsString>>();
    if !environment_settings.is_empty() {
        environment_settings.extend(env::current_dir().map(OsString::from));
    }
    environment_settings
}

/// The values of an option such as `-I`, joined to it or not.
fn option_values(flags: &[String], option: &str) -> Vec<PathBuf> {
    let value = |(index, flag): (usize, &String)| match flag.strip_prefix(option)? {
        "" => flags.get(index + 1).map(PathBuf::from),
        joined => Some(joined.trim_start_matches('=').into()),
    };
    flags.iter().enumerate().filter_map(value).collect()
}

fn search_path(variable: &str) -> Vec<PathBuf> {
    env::var_os(variable).map(|list| env::split_paths(&list).collect()).unwrap_or_default()
}

/// The folders in which the user's variables have nvcc look for headers.
pub fn include_directories() -> Vec<PathBuf> {
    option_values(&user_flags(), "-I").into_iter().chain(INCLUDE_VARIABLES.into_iter().flat_map(search_path)).collect()
}

/// The inputs that nvcc's make rule does not list: the compilers, and the objects and archives that the user links in.
pub fn implicit_inputs(nvcc: &Path) -> Vec<PathBuf> {
    let flags = user_flags();
    let compilers = ["gcc".into(), "g++".into()].into_iter().chain(env::var_os("NVCC_CCBIN"));
    let directories = [option_values(&flags, "-L"), search_path("LIBRARY_PATH")].concat();
    let archives = option_values(&flags, "-l")
        .into_iter()
        .flat_map(|name| directories.iter().map(move |directory| directory.join(format!("lib{}.a", name.display()))));
    let files =
        compilers.filter_map(|name| which::which(name).ok()).chain(archives).chain(flags.iter().map(Into::into));
    files.filter(|path| path.is_file()).chain([nvcc.into()]).collect()
}

/// The prerequisites in a make rule, where a backslash escapes a space or a `#`, or continues the line.
pub fn prerequisites(rule: &[u8]) -> Vec<PathBuf> {
    let mut words = vec![Vec::new()];
    let mut bytes = rule.iter().copied().peekable();
    while let Some(byte) = bytes.next() {
        let escaped = bytes.next_if(|next| byte == b'\\' && b" #\n".contains(next));
        match (escaped, byte) {
            (Some(b'\n'), _) | (None, b' ' | b'\t' | b'\n') => words.push(Vec::new()),
            _ => words.last_mut().into_iter().for_each(|word| word.push(escaped.unwrap_or(byte))),
        }
    }
    let after_target = words.into_iter().skip_while(|word| !word.ends_with(b":")).skip(1);
    after_target.filter(|word| !word.is_empty()).map(|word| text_from_bytes(&word).into()).collect()
}

/// Each input's stamp, or `None` if the file is missing.
pub type Stamps = BTreeMap<PathBuf, Option<FileStamp>>;

pub fn stamps(paths: impl IntoIterator<Item = PathBuf>) -> Stamps {
    paths.into_iter().map(|path| (path.clone(), FileStamp::of(&path))).collect()
}

/// The files in the user's include directories that share a name with an input. A new one may shadow a header.
pub fn shadowing_candidates(source: &Path, inputs: &Stamps) -> BTreeSet<PathBuf> {
    let names: BTreeSet<&OsStr> = inputs.keys().flat_map(|path| path.iter()).collect();
    let project = source.parent().unwrap_or(source);
    let project_directories =
        inputs.keys().filter_map(|path| path.parent()).filter(|directory| directory.starts_with(project));
    let directories: BTreeSet<PathBuf> = (project_directories.map(Into::into)).chain(include_directories()).collect();
    let names = names.into_iter().filter(|name| !name.as_encoded_bytes().starts_with(b"/"));
    let paths = names.flat_map(|name| directories.iter().map(move |directory| directory.join(name)));
    paths.filter(|path| path.exists()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_make_rule_keeps_odd_names_whole() {
        let names = prerequisites(b"/out\\ dir/a.o : /a\\ b/k.cu \\\n    /caf\xe9/x\\#1.h \\\n    /usr/y.h\n");
        let wanted: [&[u8]; 3] = [b"/a b/k.cu", b"/caf\xe9/x#1.h", b"/usr/y.h"];
        assert_eq!(names, wanted.map(|name| PathBuf::from(text_from_bytes(name))));
    }
}

//! Serves NVIDIA's libraries through their public interfaces. The program loads the real library, whose functions are
//! then redirected here. Each call that computes becomes a served operation in its stream.
//!
//! All functions of all libraries share one entry point. A *routine* takes its arguments from a [`Call`] one by one.
#![allow(unsafe_code)]

mod blas;
mod blas_lt;
mod call;
mod element;
mod fft;
mod matrix;
mod objects;
mod product;
mod random;
mod sparse;

pub use random::is_private_copy;

use super::state::with_device;
use crate::interpose::current_call::{self, CallName};
use crate::interpose::patch::Patch;
use crate::process::LoadedFile;
use call::{Call, Failure, Outcome, StackArguments};
use object::{Object, ObjectSymbol, SymbolKind};
use std::collections::BTreeSet;
use warpstep_agent_protocol::CudaError;

pub struct Library {
    /// Its functions' names begin with this and a capital letter.
    prefix: &'static str,
    /// Its shared file's name begins with this. One that serves nothing has none, and is only recognised when it is static.
    file: Option<&'static str>,
    /// A program that has this function has the library linked into it.
    marker: &'static str,
    /// Runs the function whose name, without the prefix, is given. It returns `None` if that is not served.
    serve: fn(&str, &mut Call) -> Option<Outcome>,
    statuses: Statuses,
}

/// A library's own codes for each kind of failure.
struct Statuses {
    bad_handle: u32,
    bad_argument: u32,
    unsupported: u32,
    failed: u32,
}

const fn statuses([bad_handle, bad_argument, unsupported, failed]: [u32; 4]) -> Statuses {
    Statuses { bad_handle, bad_argument, unsupported, failed }
}

const fn served(
    prefix: &'static str,
    file: &'static str,
    marker: &'static str,
    serve: fn(&str, &mut Call) -> Option<Outcome>,
    codes: [u32; 4],
) -> Library {
    Library { prefix, file: Some(file), marker, serve, statuses: statuses(codes) }
}

const fn refused(prefix: &'static str, marker: &'static str, code: u32) -> Library {
    Library { prefix, file: None, marker, serve: |_, _| None, statuses: statuses([code; 4]) }
}

/// A longer prefix comes before a shorter one that it begins with.
static LIBRARIES: [Library; 9] = [
    served("cublasLt", "libcublasLt.", "cublasLtCreate", blas_lt::serve, [1, 7, 15, 13]),
    served("cublas", "libcublas.", "cublasCreate_v2", blas::serve, [1, 7, 15, 13]),
    served("cufft", "libcufft.", "cufftDestroy", fft::serve, [1, 4, 16, 6]),
    served("curand", "libcurand.", "curandCreateGenerator", random::serve, [101, 104, 204, 201]),
    served("cusparse", "libcusparse.", "cusparseCreate", sparse::serve, [1, 3, 10, 6]),
    refused("cusolver", "cusolverDnCreate", 9),
    refused("cudnn", "cudnnCreate", 3000),
    refused("nccl", "ncclCommInitRank", 5),
    refused("nvjpeg", "nvjpegCreateSimple", 9),
];

/// Functions whose names end in one of these work without a GPU, and stay as they are.
const LEFT_ALONE: [&str; 9] = [
    "ErrorString",
    "ErrorName",
    "StatusString",
    "StatusName",
    "GetProperty",
    "GetCudartVersion",
    "LtGetVersion",
    "cufftGetVersion",
    "curandGetVersion",
];

fn library_of(function: &str) -> Option<(&'static Library, &str)> {
    let rest = |library: &'static Library| Some((library, function.strip_prefix(library.prefix)?));
    LIBRARIES.iter().find_map(rest).filter(|(_, rest)| rest.starts_with(char::is_uppercase))
}

pub fn of_file(loaded: &LoadedFile) -> Option<&'static Library> {
    LIBRARIES.iter().find(|library| library.file.is_some_and(|file| loaded.name_starts_with(file)))
}

pub fn linked_into(file: &object::File<'_>) -> impl Iterator<Item = &'static Library> + use<> {
    let defined = file.symbols().filter(|symbol| symbol.is_definition() && symbol.kind() == SymbolKind::Text);
    let marked = |name| LIBRARIES.iter().find(|library| library.marker == name);
    defined.filter_map(|symbol| marked(symbol.name().ok()?)).collect::<Vec<_>>().into_iter()
}

impl Library {
    pub fn patches<'a>(
        &self,
        loaded: &LoadedFile,
        symbols: impl Iterator<Item = impl ObjectSymbol<'a>>,
    ) -> Vec<Patch<'a>> {
        if self.prefix == "curand" && of_file(loaded).is_some() {
            random::remember_file(loaded.full_path());
        }
        let defined = symbols.filter(|symbol| symbol.is_definition() && symbol.kind() == SymbolKind::Text);
        let is_own = |name: &str| library_of(name).is_some_and(|(library, _)| library.prefix == self.prefix);
        let functions: Vec<_> = defined
            .filter_map(|symbol| Some((symbol.name().ok()?, symbol.address())))
            .filter(|(name, _)| is_own(name) && !LEFT_ALONE.iter().any(|ending| name.ends_with(ending)))
            .collect();
        // cuBLAS's first interface has the names of its second without `_v2`, and other parameters.
        let second: BTreeSet<_> = functions.iter().filter_map(|(name, _)| name.strip_suffix("_v2")).collect();
        let patch = |&(name, address): &(&'a str, u64)| {
            let is_first = self.prefix == "cublas" && second.contains(name);
            let replacement = if is_first { enter_unserved as *const () } else { enter as *const () };
            Patch { original: loaded.bias + address, name, replacement: replacement as u64 }
        };
        functions.iter().map(patch).collect()
    }

    fn status_of(&self, outcome: Outcome) -> u32 {
        let Statuses { bad_handle, bad_argument, unsupported, failed } = self.statuses;
        match outcome {
            Ok(()) => 0,
            Err(Failure::Status(status)) => status,
            Err(Failure::BadHandle) => bad_handle,
            Err(Failure::Argument(problem)) => {
                with_device(|state| state.refuse_argument(problem)).map_or(bad_argument, |()| 0)
            }
            Err(Failure::Unsupported(what)) => {
                let _ = with_device::<()>(|state| Err(state.unsupported_in_library(&what)));
                unsupported
            }
            Err(Failure::Cuda(CudaError::InvalidValue)) => bad_argument,
            Err(Failure::Cuda(_)) => failed,
        }
    }
}

/// In the System V ABI, this has the arguments of any function with at most two floats, in its registers and its stack.
#[allow(clippy::too_many_arguments)]
extern "C" fn enter(a: u64, b: u64, c: u64, d: u64, e: u64, f: u64, x: f64, y: f64, stack: StackArguments) -> u32 {
    let symbol = current_call::name().0;
    let name = CallName::intern(&symbol.replace("_v2", ""));
    current_call::enter(name);
    let Some((library, rest)) = library_of(name.0) else { return u32::MAX };
    // SAFETY: these are the arguments of the function with that name.
    let mut call = unsafe { Call::new(name.0, [a, b, c, d, e, f], [x, y], stack) };
    let outcome = (library.serve)(rest.trim_end_matches("_64"), &mut call);
    library.status_of(outcome.unwrap_or_else(|| Err(Failure::Unsupported(name.0.into()))))
}

extern "C" fn enter_unserved() -> u32 {
    let name = current_call::name().0;
    let failure = Failure::Unsupported(format!("{name} of cublas.h, as opposed to cublas_v2.h"));
    library_of(name).map_or(u32::MAX, |(library, _)| library.status_of(Err(failure)))
}

/// A table of routines. Each row has the names that a routine serves, with blanks between them.
type Routines<C> = [(&'static str, fn(&mut C) -> Outcome)];

fn find<C>(routines: &Routines<C>, name: &str) -> Option<fn(&mut C) -> Outcome> {
    routines.iter().find(|(names, _)| names.split_whitespace().any(|own| own == name)).map(|&(_, routine)| routine)
}

#[test]
fn the_manual_lists_the_served_functions() {
    fn names<C>(routines: &Routines<C>) -> Vec<&'static str> {
        routines.iter().flat_map(|(names, _)| names.split_whitespace()).collect()
    }
    let rows = [
        ("cuBLAS", "cublas", [names(blas::MANAGEMENT), blas::names()].concat()),
        ("cuBLASLt", "cublasLt", names(blas_lt::ROUTINES)),
        ("cuFFT", "cufft", names(fft::ROUTINES)),
        ("cuRAND", "curand", names(random::ROUTINES)),
        ("cuSPARSE", "cusparse", names(sparse::ROUTINES)),
        ("NVML", "nvml", super::api::nvml_names()),
    ];
    let row = |(library, prefix, names): (&str, &str, Vec<&str>)| {
        format!("| {library} | `{prefix}` | {} |\n", names.join(", "))
    };
    let table: String = rows.into_iter().map(row).collect();
    assert!(
        include_str!("../../../../../../docs/libraries.md").contains(&table),
        "docs/libraries.md should have:\n{table}."
    );
}

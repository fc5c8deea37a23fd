//! Turns the return addresses of a CUDA call into functions and source lines, from the program's own files and without
//! gdb.

use rustc_hash::FxHashMap;
use warpstep_agent_protocol::python_stack;
use warpstep_gpu_interface::FindingFrame;
use warpstep_symbols::demangle;

/// The debug information of each file that has been needed, by path. An unreadable file has `None`.
#[derive(Default)]
pub struct HostSymbolizer(FxHashMap<String, Option<addr2line::Loader>>);

/// Whether the file holds the inline parts of the CUDA runtime.
pub fn is_runtime_header(file: &str) -> bool {
    file.ends_with("/cuda_runtime.h") || file.contains("/include/crt/")
}

/// Whether the frame is one that nvcc or the toolkit's headers put between the user's line and the runtime.
fn is_wrapper(place: &FindingFrame) -> bool {
    place.file.as_deref().is_some_and(is_runtime_header)
        || ["cudaLaunchKernel", "cudaMalloc", "cudaMemcpy", "cudaHostAlloc", "__cuda"]
            .iter()
            .any(|name| place.function.starts_with(name))
}

/// Whether the frame is of the code that makes a C++ function callable from Python.
fn is_binding(place: &FindingFrame) -> bool {
    let is_in_bindings = |file: &String| file.contains("/include/pybind11/") || file.contains("/torch/include/");
    place.function.contains("pybind11::") || place.file.as_ref().is_some_and(is_in_bindings)
}

impl HostSymbolizer {
    fn frames(&mut self, file: &str, address: u64) -> Vec<FindingFrame> {
        if let Some((path, function)) = python_stack::split_frame(file) {
            return vec![FindingFrame {
                function: function.into(),
                file: Some(path.into()),
                line: Some(address as u32),
            }];
        }
        let loader = self
            .0
            .entry(file.into())
            .or_insert_with(|| addr2line::Loader::new(warpstep_symbols::source::on_disk(file)).ok());
        let mut places = Vec::new();
        let mut frames = loader.as_ref().and_then(|loader| loader.find_frames(address - 1).ok());
        while let Some(frame) = frames.as_mut().and_then(|frames| frames.next().ok()?) {
            let function =
                frame.function.and_then(|function| Some(demangle(&function.raw_name().ok()?))).unwrap_or_default();
            let (file, line) = frame.location.map_or((None, None), |at| (at.file.map(String::from), at.line));
            places.push(FindingFrame { function, file, line });
        }
        if places.is_empty() {
            let symbol = loader.as_ref().and_then(|loader| loader.find_symbol(address - 1)).map(demangle);
            let function =
                symbol.unwrap_or_else(|| format!("{}+{address:#x}", file.rsplit('/').next().unwrap_or_default()));
            places.push(FindingFrame { function, file: None, line: None });
        }
        places
    }

    /// Returns the frames from the user's own line out to `main`. `returns` has files and addresses in them, innermost
    /// first.
    pub fn stack<'a>(
        &mut self,
        returns: impl Iterator<Item = (&'a str, u64)>,
        kernel: Option<&str>,
    ) -> Vec<FindingFrame> {
        let mut places: Vec<_> = returns.flat_map(|(file, address)| self.frames(file, address)).collect();
        let is_main = |place: &FindingFrame| {
            place.function == "main" && !place.file.as_ref().is_some_and(|file| file.ends_with(".py"))
        };
        places.truncate(places.iter().position(is_main).map_or(usize::MAX, |main| main + 1));
        places.retain(|place| !is_binding(place));
        let is_stub =
            |place: &FindingFrame| place.function.contains("__device_stub_") || Some(&*place.function) == kernel;
        // The real runtime's own frames, which have no names, come before its entry point.
        let entry = places.iter().rposition(is_wrapper).unwrap_or(0);
        let first_user_frame = places[entry..].iter().position(|place| !is_wrapper(place) && !is_stub(place));
        places.split_off(entry + first_user_frame.unwrap_or(0))
    }
}

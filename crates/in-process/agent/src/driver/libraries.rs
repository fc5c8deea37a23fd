//! NVIDIA's libraries, and any other file with a CUDA runtime that we could not take over, cannot run on the virtual
//! GPU. Such a file shows itself by what it asks of the driver, and is named then.

use crate::foreign;
use crate::loader::{self, Loaded};
use crate::runtime::{Runtime, call};
use warpstep_agent_protocol::Status;

/// The files on this thread's stack, innermost first, without the agent's own.
fn calling_files(files: &[Loaded]) -> impl Iterator<Item = &Loaded> {
    let callers = foreign::callers().into_iter().filter_map(|address| files.iter().find(|file| file.holds(address)));
    callers.filter(|file| !file.holds(refuse_export_table as *const () as u64))
}

/// Names the library of NVIDIA's that the current call comes from. Returns whether there is one.
pub fn name_vendor_library(runtime: &mut Runtime) -> bool {
    let files = loader::loaded_files();
    let Some(name) = calling_files(&files).find(|file| file.is_vendor_library()).and_then(Loaded::name) else {
        return false;
    };
    runtime.cannot_run(format!("{name} is machine code that the virtual GPU cannot run; use --target gpu"));
    true
}

/// Only NVIDIA's own code asks for these undocumented tables. Its compilers and tools do without them, and so does a
/// runtime that we have taken over. Any other runtime fails every call from here on.
pub fn refuse_export_table() -> i32 {
    let files = loader::loaded_files();
    let caller = calling_files(&files).next().filter(|file| file.has_own_runtime()).map(Loaded::full_path);
    call(|runtime| {
        if let (false, Some(path)) = (name_vendor_library(runtime), caller) {
            runtime.cannot_run(format!(
                "the CUDA runtime inside {} cannot be redirected to the virtual GPU; use the unstripped file, \
                 link it with -cudart shared, or use --target gpu",
                path.display()
            ));
        }
        Err(Status::NotSupported)
    })
}

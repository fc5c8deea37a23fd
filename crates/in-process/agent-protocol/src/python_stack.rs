//! Puts Python's frames into a host stack, in the place of the interpreter's own.
//!
//! A host stack is a list of files, each with an address in it. A Python frame fits that form: its function follows its
//! file after a NUL, which no path contains, and its line is the address.

/// A stack of Python frames is cut off at this size.
pub const MAX_BYTES: usize = 12 << 10;
/// On a real GPU, a thread reports this many return addresses, padded with zeros, and then its Python frames.
pub const NATIVE_FRAMES: usize = 64;

/// Files whose paths contain one of these are the machinery between the user's code and CUDA.
const MACHINERY: [&str; 19] = [
    "<warpstep>",
    "<frozen ",
    "-packages/torch/",
    "-packages/triton/",
    "-packages/cupy",
    "-packages/numba",
    "-packages/cuda/",
    "-packages/nvidia/",
    "-packages/warp/",
    "-packages/_pytest/",
    "-packages/pytest/",
    "-packages/pluggy/",
    "/lib-dynload/",
    "/libffi",
    "/libtorch",
    "/libc10",
    "/__triton_launcher",
    "/cuda_utils.",
    "/libpython3",
];

fn is_machinery(file: &str) -> bool {
    MACHINERY.iter().any(|part| file.contains(part))
}

/// Returns the file and the function of a Python frame, or `None` for a native one.
pub fn split_frame(file: &str) -> Option<(&str, &str)> {
    file.split_once('\0')
}

/// Joins a thread's native frames and its Python frames, both innermost first. `python` has the file, the function and
/// the decimal line of each frame, each followed by a NUL.
pub fn splice(native: impl IntoIterator<Item = (String, u64)>, python: &[u8]) -> Vec<(String, u64)> {
    if python.is_empty() {
        return native.into_iter().collect();
    }
    let text = String::from_utf8_lossy(python);
    let fields: Vec<_> = text.split('\0').collect();
    let frames = fields.as_chunks::<3>().0.iter().filter(|[file, ..]| !is_machinery(file));
    let frames = frames.map(|[file, function, line]| (format!("{file}\0{function}"), line.parse().unwrap_or(0)));
    let is_interpreter = |file: &str| file.rsplit('/').next().is_some_and(|name| name.starts_with("python"));
    native.into_iter().take_while(|(file, _)| !is_machinery(file) && !is_interpreter(file)).chain(frames).collect()
}

#[test]
fn an_extension_and_the_users_python_frames_remain() {
    let native = ["/app/ext.so", "/usr/bin/python3.12", "/lib/libc.so.6"].map(|file| (file.to_string(), 1));
    let python = b"/env/site-packages/torch/_ops.py\0__call__\x0070\0/app/model.py\0forward\x0042\0";
    assert_eq!(splice(native.clone(), python), [("/app/ext.so".into(), 1), ("/app/model.py\0forward".into(), 42)]);
    assert_eq!(splice(native.clone(), b""), native);
}

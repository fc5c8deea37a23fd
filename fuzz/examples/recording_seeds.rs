//! Turns recordings into seeds for the `recording` target: `cargo run --example recording_seeds CORPUS FILE...`.

use std::path::PathBuf;

pub fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut paths = std::env::args_os().skip(1).map(PathBuf::from);
    let corpus = paths.next().ok_or("name the corpus directory, and then the recordings")?;
    for (number, path) in paths.enumerate() {
        std::fs::write(
            corpus.join(format!("frames-{number}")),
            warpstep_recording::fuzzing::input_from_recording(&path)?,
        )?;
        std::fs::copy(&path, corpus.join(format!("file-{number}")))?;
    }
    Ok(())
}

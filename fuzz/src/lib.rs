//! What the fuzz targets share.

use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use warpstep_gpu_interface::Pc;
use warpstep_symbols::{CodePlace, DebugInfo, Expression, ValueFormat, ValueReader, format_value, source};

/// Keeps at most `count` evenly spaced items, so that one large input does not take the time of many small ones.
pub fn sample<T>(items: impl ExactSizeIterator<Item = T>, count: usize) -> impl Iterator<Item = T> {
    let step = items.len().div_ceil(count).max(1);
    items.step_by(step)
}

/// Stores the input for a reader that takes a path. The file has no name, so a crash leaves nothing behind.
pub fn write_input_file(bytes: &[u8]) -> &'static Path {
    static FILE: LazyLock<(PathBuf, std::fs::File)> = LazyLock::new(|| {
        let file = tempfile::tempfile().unwrap();
        (format!("/proc/self/fd/{}", file.as_raw_fd()).into(), file)
    });
    let (path, file) = &*FILE;
    file.write_all_at(bytes, 0).unwrap();
    file.set_len(bytes.len() as u64).unwrap();
    path
}

/// Asks for a module's lines, breakpoint places, variables and types at some instructions.
pub fn query_debug_info(module: &dyn DebugInfo, pcs: impl Iterator<Item = Pc>) {
    // Every source file reads as empty, so that no file is opened because an input names it.
    source::REMOTE_READER.get_or_init(|| |_| Some(Vec::new()));
    let _ = module.problems().count();
    if let Some(line) = module.files().first() {
        let _ = module.line_places(&line.file, line.number);
    }
    if let Some(name) = module.function_names().next() {
        let _ = module.function_places(name);
    }
    for pc in pcs {
        let _ = (module.is_statement(pc), module.instruction_text(pc), module.labels(pc), module.after_prologue(pc));
        for inner_frames in sample(0..module.frames(pc).len(), 2) {
            let scope = module.scope(CodePlace { pc, inner_frames });
            let names: Vec<_> = scope.names().collect();
            for expression in sample(names.into_iter(), 4).flat_map(|name| Expression::parse(name, &scope)) {
                let Ok(object) = expression.evaluate(ValueReader::TypesOnly) else { continue };
                let _ = (object.ty.definition(), object.children(ValueReader::Nothing));
                let _ = format_value(
                    Ok(object),
                    ValueFormat { is_brief: true, ..ValueFormat::default() },
                    ValueReader::TypesOnly,
                );
            }
        }
    }
}

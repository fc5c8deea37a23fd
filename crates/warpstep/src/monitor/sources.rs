//! Lets a job on the target machine read source files that stay on the client.
//!
//! The job needs them to see where nvcc has dropped an assignment, or to quote a line in a report. It fetches each file
//! when it first needs it, and holds it only in memory.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use warpstep_agent_protocol::wire;
use warpstep_protocol::GpuKind;
use warpstep_symbols::source;
use warpstep_system::sockets::LocalSocket;

const SOURCE_EXTENSIONS: &str = "c cc cpp cxx cu cuh h hh hpp hxx inc inl ipp tpp ptx py";
const MAX_REQUEST_BYTES: u64 = 8 << 10;

/// A file's lines, or `None` if the client does not serve it.
type Lines = Option<Vec<String>>;

/// The job's connection to the client, and the answers so far by path.
static FETCHED: Mutex<Option<(LocalSocket, HashMap<String, Lines>)>> = Mutex::new(None);

fn is_source(name: &str) -> bool {
    name.rsplit_once('.')
        .is_some_and(|(_, ending)| SOURCE_EXTENSIONS.split(' ').any(|known| known.eq_ignore_ascii_case(ending)))
}

fn file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or_default()
}

/// The names of the source files that a program mentions, in its device code or among its strings.
fn sources_of(program: Option<PathBuf>) -> HashSet<String> {
    let bytes = program.as_ref().and_then(|path| std::fs::read(path).ok()).unwrap_or_default();
    let strings =
        bytes.split(|&byte| byte == 0).filter(|text| text.contains(&b'.')).filter_map(|text| str::from_utf8(text).ok());
    let session = super::client::idle_session(GpuKind::Launched, program);
    let device = session.location_names();
    strings
        .chain(device.iter().map(String::as_str))
        .filter(|name| is_source(name))
        .map(|name| file_name(name).to_lowercase())
        .collect()
}

/// Answers the job's requests on the client. It serves only source files, and of those only the ones that are in the
/// current directory or that the program mentions, and those that have been `sent` anyway.
pub fn serve(socket: &LocalSocket, program: Option<PathBuf>, sent: &[PathBuf]) {
    let mentioned = LazyCell::new(|| sources_of(program));
    let read = |file: &str| {
        let real = source::locate(file)
            .canonicalize()
            .ok()
            .filter(|real| real.is_file() && real.to_str().is_some_and(is_source))?;
        let is_allowed = real.starts_with(Path::new(".").canonicalize().ok()?)
            || sent.iter().any(|it| it.canonicalize().is_ok_and(|it| it == real))
            || mentioned.contains(&file_name(file).to_lowercase());
        is_allowed.then(|| source::read_lines(&real).ok())?
    };
    while let Ok(file) = wire::read::<String>(std::io::Read::take(socket, MAX_REQUEST_BYTES))
        && wire::write(socket, &read(&file)).is_ok()
    {}
}

/// Makes this job read source files from the client at the other end of `socket`.
pub fn fetch_through(socket: LocalSocket) {
    fn fetch(path: &Path) -> Lines {
        let file =
            path.to_str().filter(|file| is_source(file) && !(source::is_toolkit_header(file) && path.is_file()))?;
        let mut fetched = FETCHED.lock().ok()?;
        let (socket, cache) = fetched.as_mut()?;
        let request = || wire::write(socket, &file).and_then(|()| wire::read(&*socket)).ok().flatten();
        cache.entry(file.into()).or_insert_with(request).clone()
    }
    if let Ok(mut fetched) = FETCHED.lock() {
        *fetched = Some((socket, HashMap::new()));
    }
    source::REMOTE_READER.get_or_init(|| fetch);
}

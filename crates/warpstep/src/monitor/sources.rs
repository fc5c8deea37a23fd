//! Sources stay on the host, yet the target must read them: to see where nvcc has dropped an assignment, or to quote a
//! line in a report. It borrows each file when it first needs it, and holds it only in memory.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use warpstep_agent_protocol::wire;
use warpstep_engine::data::Kind;
use warpstep_symbols::source;

const EXTENSIONS: &str = "c cc cpp cxx cu cuh h hh hpp hxx inc inl ipp tpp ptx py";
const MAX_REQUEST: u64 = 8 << 10;

type Lines = Option<Vec<String>>;

static BORROWED: Mutex<Option<(UnixStream, HashMap<String, Lines>)>> = Mutex::new(None);

fn is_source(name: &str) -> bool {
    name.rsplit_once('.')
        .is_some_and(|(_, ending)| EXTENSIONS.split(' ').any(|known| known.eq_ignore_ascii_case(ending)))
}

fn last_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

/// The names of the source files that a program mentions, in its device code or among its strings.
fn sources_of(program: Option<PathBuf>) -> HashSet<String> {
    let bytes = program.as_ref().and_then(|path| std::fs::read(path).ok()).unwrap_or_default();
    let strings =
        bytes.split(|&byte| byte == 0).filter(|text| text.contains(&b'.')).filter_map(|text| str::from_utf8(text).ok());
    let session = super::errand::idle_session(Kind::Launched, program);
    let device = session.location_names();
    strings
        .chain(device.iter().map(String::as_str))
        .filter(|name| is_source(name))
        .map(|name| last_name(name).into())
        .collect()
}

/// Lends only source files, and of those only what is in the current directory or mentioned by the program.
pub fn lend(socket: &UnixStream, program: Option<PathBuf>) {
    let mentioned = LazyCell::new(|| sources_of(program));
    let read = |file: &str| {
        let real = source::locate(file)
            .canonicalize()
            .ok()
            .filter(|real| real.is_file() && real.to_str().is_some_and(is_source))?;
        let is_own = real.starts_with(std::env::current_dir().ok()?) || mentioned.contains(last_name(file));
        is_own.then(|| source::read_lines(&real).ok())?
    };
    while let Ok(file) = wire::read::<String>(std::io::Read::take(socket, MAX_REQUEST))
        && wire::write(socket, &read(&file)).is_ok()
    {}
}

pub fn borrow_from(socket: UnixStream) {
    fn borrow(path: &Path) -> Lines {
        let file =
            path.to_str().filter(|file| is_source(file) && !(source::is_toolkit_header(file) && path.is_file()))?;
        let mut borrowed = BORROWED.lock().ok()?;
        let (socket, known) = borrowed.as_mut()?;
        let ask = || wire::write(socket, &file).and_then(|()| wire::read(&*socket)).ok().flatten();
        known.entry(file.into()).or_insert_with(ask).clone()
    }
    BORROWED
        .lock()
        .into_iter()
        .zip([socket])
        .for_each(|(mut borrowed, socket)| *borrowed = Some((socket, HashMap::new())));
    source::LENDER.get_or_init(|| borrow);
}

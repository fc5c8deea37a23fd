//! Reads the fields of gdb's answers, and writes locations as gdb wants them.

use serde_json::Value;
use std::collections::BTreeSet;
use warpstep_gdb_client::{Gdb, quote};
use warpstep_gpu_interface::Pc;
use warpstep_protocol::{CodeSite, LocationSpec, SourceLine};
use warpstep_symbols::source;

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

/// Returns the hexadecimal or decimal number with which a field begins, or else 0.
pub fn number(value: &Value) -> u64 {
    let word = value.as_str().unwrap_or_default().split(' ').next().unwrap_or_default();
    word.strip_prefix("0x").map_or_else(|| word.parse(), |digits| u64::from_str_radix(digits, 16)).unwrap_or(0)
}

pub fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// gdb puts a folder before a path with a drive. Any other stays as it is, since `..` may follow a link.
fn path(fullname: &str) -> String {
    Some(source::normalize(fullname)).filter(|path| source::has_drive(path)).unwrap_or_else(|| fullname.into())
}

/// Spells a location's file as gdb does. A user on another machine may have it in another folder or letter case.
pub fn as_gdb_knows(gdb: &Gdb, location: &LocationSpec) -> LocationSpec {
    let respell = || {
        let (LocationSpec::Line { file: Some(wanted), number }, Some(_)) = (location, source::REMOTE_READER.get())
        else {
            return None;
        };
        let any_case = |it: char| {
            if it.is_ascii_alphabetic() { format!("[{}{}]", it.to_lowercase(), it.to_uppercase()) } else { ".*".into() }
        };
        let pattern: String = wanted.rsplit(['/', '\\']).next()?.chars().map(any_case).collect();
        let answer = gdb.execute(&format!("-file-list-exec-source-files --basename -- ^{pattern}$")).ok()?;
        let names = list(&answer["files"]).map(|file| text(&file["fullname"]));
        let names: BTreeSet<_> = names.filter(|name| source::is_named(&path(name), wanted)).collect();
        let is_known = |name: &String| std::path::Path::new(name).ends_with(wanted);
        (names.len() == 1 && !names.iter().any(is_known))
            .then(|| LocationSpec::Line { file: names.first().cloned(), number: *number })
    };
    respell().unwrap_or_else(|| location.clone())
}

/// Returns where a frame or a breakpoint's location is.
pub fn site(place: &Value) -> CodeSite {
    let line =
        place["fullname"].as_str().map(|file| SourceLine { file: path(file), number: number(&place["line"]) as u32 });
    let name = place["func"].as_str().or(place["at"].as_str()).unwrap_or("??");
    CodeSite {
        pc: Pc(number(&place["addr"])),
        function: name.split(['(', '+']).next().unwrap_or(name).trim_start_matches('<').into(),
        line,
    }
}

/// Writes a location as parameters of `-break-insert`. In this form a file's name may hold any character.
pub fn explicit_location(location: &LocationSpec) -> Option<String> {
    let LocationSpec::Line { file: Some(file), number } = location else { return linespec(location) };
    Some(format!("--source {} --line {number}", quote(source::on_disk(file).as_os_str().as_encoded_bytes())))
}

/// Writes a location as one quoted parameter.
pub fn linespec(location: &LocationSpec) -> Option<String> {
    match location {
        LocationSpec::Line { file: Some(file), number } => Some(quote(
            [b"'", source::on_disk(file).as_os_str().as_encoded_bytes(), format!("':{number}").as_bytes()].concat(),
        )),
        LocationSpec::Function(name) => Some(quote(name)),
        LocationSpec::Address(pc) => Some(quote(format!("*{pc}"))),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_number_may_be_followed_by_a_symbol() {
        assert_eq!(
            [json!("42"), json!("0x1f <main+4>"), json!("<PENDING>"), json!(null)].each_ref().map(number),
            [42, 31, 0, 0]
        );
    }

    #[test]
    fn a_site_names_its_function_without_parameters_or_offset() {
        let with_lines = site(&json!({ "addr": "0x10", "func": "scale(int)", "fullname": "/src/a.cu", "line": "7" }));
        assert_eq!(with_lines.to_string(), "scale at a.cu:7");
        assert_eq!(site(&json!({ "addr": "0x20", "at": "<main+8>" })).to_string(), "main at 0x20");
    }
}

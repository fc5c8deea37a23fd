//! The syntax of GDB/MI's output. Tuples become objects, and lists lose the names of their elements.

use serde_json::{Map, Value};

const MAX_DEPTH: usize = 64;

#[derive(Debug, PartialEq)]
pub enum MiRecord {
    /// The answer to a command: its class, such as `done`, and its results.
    Answer(String, Value),
    /// Something that happened, such as `stopped`.
    Event(String, Value),
    Console(String),
}

/// As one parameter of a command. It takes bytes, since a path need not be UTF-8.
pub fn quote(text: impl AsRef<[u8]>) -> String {
    let escape = |chunk: std::str::Utf8Chunk<'_>| {
        let valid = chunk.valid().replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n").replace('\r', r"\r");
        chunk.invalid().iter().fold(valid, |text, byte| format!("{text}\\{byte:03o}"))
    };
    format!("\"{}\"", text.as_ref().utf8_chunks().map(escape).collect::<String>())
}

fn skip(rest: &mut &[u8], byte: u8) -> bool {
    rest.strip_prefix(&[byte]).map(|after| *rest = after).is_some()
}

/// After its opening quote.
fn string(rest: &mut &[u8]) -> Option<String> {
    let mut bytes = Vec::new();
    loop {
        let byte = match *rest.split_off_first()? {
            b'"' => return Some(String::from_utf8_lossy(&bytes).into_owned()),
            b'\\' if rest.first()?.is_ascii_digit() => {
                u8::from_str_radix(str::from_utf8(rest.split_off(..3)?).ok()?, 8).ok()?
            }
            b'\\' => match *rest.split_off_first()? {
                b'n' => b'\n',
                b't' => b'\t',
                b'r' => b'\r',
                b'e' => 0x1B,
                other => other,
            },
            other => other,
        };
        bytes.push(byte);
    }
}

/// Values with commas between, each with its name if it has one.
fn items(rest: &mut &[u8], depth: usize) -> Option<Vec<(String, Value)>> {
    let mut all = Vec::new();
    while !matches!(rest.first(), None | Some(b']' | b'}')) && depth < MAX_DEPTH {
        let name = rest.split_off(..rest.iter().position(|byte| b"\"[{".contains(byte))?)?;
        let value = match *rest.split_off_first()? {
            b'"' => string(rest)?.into(),
            b'[' => items(rest, depth + 1).filter(|_| skip(rest, b']'))?.into_iter().map(|(_, value)| value).collect(),
            _ => Map::from_iter(items(rest, depth + 1).filter(|_| skip(rest, b'}'))?).into(),
        };
        all.push((String::from_utf8_lossy(name).trim_end_matches('=').into(), value));
        skip(rest, b',');
    }
    Some(all)
}

/// `None` for the prompt, and for what we have no use for.
pub fn parse_line(line: &[u8]) -> Option<MiRecord> {
    let (&kind, mut rest) = line.trim_ascii_end().split_first()?;
    let record = match kind {
        b'~' => return skip(&mut rest, b'"').then(|| string(&mut rest))?.map(MiRecord::Console),
        b'^' => MiRecord::Answer,
        b'*' | b'=' => MiRecord::Event,
        _ => return None,
    };
    let class = rest.split_off(..rest.iter().position(|&byte| byte == b',').unwrap_or(rest.len()))?;
    skip(&mut rest, b',');
    Some(record(String::from_utf8_lossy(class).into(), Map::from_iter(items(&mut rest, 0).unwrap_or_default()).into()))
}

#[cfg(test)]
#[test]
fn it_reads_named_list_elements_and_octal_escapes() {
    let line = br#"^done,stack=[frame={level="0",file="\303\251 \"a\".cu",args=[]},frame={}],more="1""#;
    let results = serde_json::json!({ "stack": [{ "level": "0", "file": "é \"a\".cu", "args": [] }, {}], "more": "1" });
    assert_eq!(parse_line(line), Some(MiRecord::Answer("done".into(), results)));
    assert_eq!(parse_line(b"(gdb) \n"), None);
}

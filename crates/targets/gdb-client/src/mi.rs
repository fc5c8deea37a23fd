//! Parses the output of gdb's machine interface, and quotes its input. Tuples become JSON objects, and lists become
//! arrays, without the names of their elements.

use serde_json::{Map, Value};

const MAX_DEPTH: usize = 64;

#[derive(Debug, PartialEq)]
pub enum MiRecord {
    /// The result of a command: its class, such as `done`, and its values.
    Result(String, Value),
    /// A notification: its class, such as `stopped`, and its values.
    Async(String, Value),
    /// Text that gdb would print on its console.
    Console(String),
}

/// Quotes text as one parameter of a command. It takes bytes, because a path need not be UTF-8.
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

/// Parses a C string whose opening quote has been read.
fn parse_string(rest: &mut &[u8]) -> Option<String> {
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

/// Parses values that are separated by commas, each with its name if it has one.
fn parse_items(rest: &mut &[u8], depth: usize) -> Option<Vec<(String, Value)>> {
    let mut items = Vec::new();
    while !matches!(rest.first(), None | Some(b']' | b'}')) && depth < MAX_DEPTH {
        let name = rest.split_off(..rest.iter().position(|byte| b"\"[{".contains(byte))?)?;
        let value = match *rest.split_off_first()? {
            b'"' => parse_string(rest)?.into(),
            b'[' => {
                parse_items(rest, depth + 1).filter(|_| skip(rest, b']'))?.into_iter().map(|(_, value)| value).collect()
            }
            _ => Map::from_iter(parse_items(rest, depth + 1).filter(|_| skip(rest, b'}'))?).into(),
        };
        items.push((String::from_utf8_lossy(name).trim_end_matches('=').into(), value));
        skip(rest, b',');
    }
    Some(items)
}

/// Returns `None` for the prompt, and for the kinds of record that we do not use.
pub fn parse_line(line: &[u8]) -> Option<MiRecord> {
    let (&kind, mut rest) = line.trim_ascii_end().split_first()?;
    let record = match kind {
        b'~' => return skip(&mut rest, b'"').then(|| parse_string(&mut rest))?.map(MiRecord::Console),
        b'^' => MiRecord::Result,
        b'*' | b'=' => MiRecord::Async,
        _ => return None,
    };
    let class = rest.split_off(..rest.iter().position(|&byte| byte == b',').unwrap_or(rest.len()))?;
    skip(&mut rest, b',');
    Some(record(
        String::from_utf8_lossy(class).into(),
        Map::from_iter(parse_items(&mut rest, 0).unwrap_or_default()).into(),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn results_have_named_list_elements_and_octal_escapes() {
        let line = br#"^done,stack=[frame={level="0",file="\303\251 \"a\".cu",args=[]},frame={}],more="1""#;
        let values = json!({ "stack": [{ "level": "0", "file": "é \"a\".cu", "args": [] }, {}], "more": "1" });
        assert_eq!(parse_line(line), Some(MiRecord::Result("done".into(), values)));
        assert_eq!(parse_line(b"^running\r\n"), Some(MiRecord::Result("running".into(), json!({}))));
    }

    #[test]
    fn stops_and_notifications_are_asynchronous_records() {
        let stopped = br#"*stopped,reason="exited",exit-code="01""#;
        let values = json!({ "reason": "exited", "exit-code": "01" });
        assert_eq!(parse_line(stopped), Some(MiRecord::Async("stopped".into(), values)));
        let modified = br#"=breakpoint-modified,bkpt={thread-groups=["i1","i2"],cond="a[0] == '}'"}"#;
        let values = json!({ "bkpt": { "thread-groups": ["i1", "i2"], "cond": "a[0] == '}'" } });
        assert_eq!(parse_line(modified), Some(MiRecord::Async("breakpoint-modified".into(), values)));
    }

    #[test]
    fn console_text_is_unescaped() {
        assert_eq!(parse_line(br#"~"a\tb\\\e[m\n""#), Some(MiRecord::Console("a\tb\\\x1b[m\n".into())));
    }

    #[test]
    fn prompts_logs_and_broken_strings_are_ignored() {
        for line in ["", "(gdb) \n", r#"&"warning\n""#, "hello", r#"~"open"#, r#"~"\1""#, r#"~"\777""#] {
            assert_eq!(parse_line(line.as_bytes()), None, "{line}");
        }
    }

    /// A command waits for its result, so a result that we cannot read must still count as one.
    #[test]
    fn a_malformed_result_keeps_its_class() {
        let too_deep = format!("^done,a={}{}", "[".repeat(100_000), "]".repeat(100_000));
        for line in ["^done,a={b=\"1\"", "^done,a=[}", "^done,a=1", &too_deep] {
            assert_eq!(parse_line(line.as_bytes()), Some(MiRecord::Result("done".into(), json!({}))));
        }
    }

    #[test]
    fn a_quoted_parameter_is_one_line_of_valid_text() {
        assert_eq!(quote(b"a \"b\"\\\r\n\xe9 \xc3\xa9"), r#""a \"b\"\\\r\n\351 é""#);
    }
}

//! Findings as SARIF 2.1.0. Paths within the current directory are relative, as code scanning needs them.

use super::{Reproducible, Summary, text};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use warpstep_check::KINDS;
use warpstep_engine::data::Side;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

/// In a message, brackets make links and braces placeholders.
fn plain(text: &str) -> String {
    text.replace('\\', r"\\").replace('[', r"\[").replace(']', r"\]").replace('{', "{{").replace('}', "}}")
}

fn location(side: &Side, id: usize) -> Value {
    let mut location = json!({ "id": id, "message": { "text": plain(&text::label(side)) } });
    let Some(place) = side.stack.first() else { return location };
    location["logicalLocations"] = json!([{ "name": place.function, "kind": "function" }]);
    if let Some((file, line)) = place.file.as_deref().zip(place.line) {
        let path = super::relative(file);
        let uri = format!(
            "{}{}",
            if path.is_absolute() { "file://" } else { "" },
            utf8_percent_encode(&path.to_string_lossy(), ESCAPED)
        );
        location["physicalLocation"] = json!({ "artifactLocation": { "uri": uri }, "region": { "startLine": line } });
    }
    location
}

fn result(Reproducible { finding, debug, reports }: &Reproducible) -> Value {
    let locations: Vec<_> = finding.sides.iter().enumerate().map(|(id, side)| location(side, id)).collect();
    let links = finding.sides.iter().enumerate().skip(1).map(|(id, side)| format!("See [{}]({id})", plain(&side.what)));
    let sentences: Vec<_> =
        [&finding.title].into_iter().chain(&finding.details).map(|text| plain(text)).chain(links).collect();
    json!({
        "ruleId": finding.kind,
        "level": finding.level,
        "message": { "text": sentences.join(". ") + "." },
        "locations": locations[..super::parties(finding).len()],
        "relatedLocations": locations.get(1..).unwrap_or_default(),
        "occurrenceCount": finding.count.max(1),
        "properties": { "kernel": finding.kernel, "debug": debug, "reports": reports },
    })
}

pub fn log(summary: &Summary) -> Value {
    let rule = |(name, summary): &(&str, &str)| json!({ "id": name, "shortDescription": { "text": summary }, "fullDescription": { "text": summary }, "help": { "text": summary } });
    let gaps: Vec<_> =
        summary.unchecked.iter().map(|gap| json!({ "level": "error", "message": { "text": plain(gap) } })).collect();
    json!({
        "$schema": "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": { "name": "warpstep", "version": env!("CARGO_PKG_VERSION"), "rules": KINDS.iter().map(rule).collect::<Vec<_>>() } },
            "invocations": [{ "executionSuccessful": gaps.is_empty(), "toolExecutionNotifications": gaps }],
            "results": summary.findings.iter().map(result).collect::<Vec<_>>(),
        }],
    })
}

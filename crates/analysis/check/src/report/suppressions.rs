//! Suppression files, which name the findings to leave out. Each line has a pattern for the kind of finding, and a
//! pattern for a function, a file or `FILE:LINE`.

use super::FindingKind;
use warpstep_gpu_interface::{Finding, FindingFrame};
use wildmatch::WildMatch;

#[derive(Default, Clone)]
pub struct Suppressions(Vec<Suppression>);

#[derive(Clone)]
struct Suppression {
    kind: WildMatch,
    place: WildMatch,
}

impl Suppressions {
    /// Adds the lines of a file. An error has the number of the bad line, and the problem with it.
    pub fn add(&mut self, lines: &[String]) -> Result<(), (usize, String)> {
        for (line, number) in lines.iter().zip(1..) {
            let comment = line.match_indices('#').find(|&(at, _)| line[..at].ends_with(char::is_whitespace));
            let line = comment.map_or(&line[..], |(at, _)| &line[..at]).trim();
            if line.contains(['\0', '\r']) {
                return Err((number, "this is not plain text; save the file as UTF-8, with LF or CRLF".into()));
            }
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let (kind, place) = line.split_once(char::is_whitespace).unwrap_or((line, "*"));
            let suppression = Suppression { kind: WildMatch::new(kind), place: WildMatch::new(place.trim()) };
            let names: Vec<_> = FindingKind::ALL.iter().map(|kind| kind.name()).collect();
            if !names.iter().any(|name| suppression.kind.matches(name)) {
                let problem = format!("\"{kind}\" is no kind of finding; use * or one of {}", names.join(", "));
                return Err((number, problem));
            }
            self.0.push(suppression);
        }
        Ok(())
    }

    pub fn matches(&self, finding: &Finding) -> bool {
        let frames = finding.sides.iter().flat_map(|side| &side.stack);
        let names: Vec<_> = frames.flat_map(names_of).chain([finding.kernel.clone().unwrap_or_default()]).collect();
        self.0.iter().any(|Suppression { kind, place }| {
            kind.matches(&finding.kind) && names.iter().any(|name| place.matches(name))
        })
    }
}

/// All that a pattern may call a frame: each suffix of its path, with and without the line, and its function.
fn names_of(FindingFrame { function, file, line }: &FindingFrame) -> Vec<String> {
    let path = file.as_deref().unwrap_or_default();
    let suffixes = [path].into_iter().chain(path.match_indices('/').map(|(at, _)| &path[at + 1..]));
    let places = suffixes.flat_map(|file| [file.into(), format!("{file}:{}", line.unwrap_or(0))]);
    places.chain([function.clone()]).collect()
}

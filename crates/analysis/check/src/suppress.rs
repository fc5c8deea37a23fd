//! Suppression files. Each line has a kind of finding, or `*`, and a pattern for a function, a file or `FILE:LINE`.

use crate::KINDS;
use warpstep_gpu_interface::{Finding, SourcePlace};
use wildmatch::WildMatch;

#[derive(Default, Clone)]
pub struct Suppressions(Vec<(WildMatch, WildMatch)>);

impl Suppressions {
    /// The error has the number of the line.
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
            if !KINDS.iter().any(|(name, _)| WildMatch::new(kind).matches(name)) {
                let names: Vec<_> = KINDS.iter().map(|&(name, _)| name).collect();
                return Err((
                    number,
                    format!("\"{kind}\" is no kind of finding; use * or one of {}", names.join(", ")),
                ));
            }
            self.0.push((WildMatch::new(kind), WildMatch::new(place.trim())));
        }
        Ok(())
    }

    pub fn covers(&self, finding: &Finding) -> bool {
        let names = |SourcePlace { function, file, line }: &SourcePlace| {
            let path = file.as_deref().unwrap_or_default();
            let endings = [path].into_iter().chain(path.match_indices('/').map(|(at, _)| &path[at + 1..]));
            let places = endings.flat_map(|file| [file.into(), format!("{file}:{}", line.unwrap_or(0))]);
            places.chain([function.clone()]).collect::<Vec<_>>()
        };
        let names: Vec<_> = finding
            .sides
            .iter()
            .flat_map(|side| &side.stack)
            .flat_map(names)
            .chain([finding.kernel.clone().unwrap_or_default()])
            .collect();
        self.0.iter().any(|(kind, place)| kind.matches(&finding.kind) && names.iter().any(|name| place.matches(name)))
    }
}

//! Parses a log filter: a comma-separated list of `LEVEL`, `MODULE=LEVEL` and `MODULE` directives.

use tracing::level_filters::LevelFilter;

/// Each directive has a prefix of module paths and a level. The longest matching prefix applies.
#[derive(Debug)]
pub struct LogFilter(Vec<(String, LevelFilter)>);

fn parse_level(text: &str) -> Option<LevelFilter> {
    // `tracing` would read an empty string as `error`.
    text.parse().ok().filter(|_| !text.is_empty())
}

fn parse_directive(directive: &str) -> Result<(String, LevelFilter), String> {
    let not_a_level = |text| format!("`{text}` is not one of the levels off, error, warn, info, debug and trace");
    let (prefix, level) = match directive.split_once('=') {
        Some((prefix, level)) => (prefix, parse_level(level).ok_or_else(|| not_a_level(level))?),
        None if directive.starts_with("warpstep") => (directive, LevelFilter::TRACE),
        // Any other word would match no module, so it is most likely a misspelt level.
        None => ("", parse_level(directive).ok_or_else(|| not_a_level(directive))?),
    };
    if !prefix.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_:".contains(&byte)) {
        return Err(format!("`{prefix}` is not a module path"));
    }
    Ok((prefix.into(), level))
}

impl LogFilter {
    pub fn parse(text: &str) -> Result<LogFilter, String> {
        let directives = text.split(',').map(str::trim).filter(|directive| !directive.is_empty());
        directives.map(parse_directive).collect::<Result<_, _>>().map(LogFilter)
    }

    pub fn level_for(&self, module: &str) -> LevelFilter {
        let matching = self.0.iter().filter(|(prefix, _)| module.starts_with(prefix));
        matching.max_by_key(|(prefix, _)| prefix.len()).map_or(LevelFilter::OFF, |&(_, level)| level)
    }

    pub fn max_level(&self) -> LevelFilter {
        self.0.iter().map(|&(_, level)| level).max().unwrap_or(LevelFilter::OFF)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_prefix_decides() {
        let filter = LogFilter::parse("warpstep_agent::api=off, INFO,warpstep_agent=debug,warpstep_dap").unwrap();
        assert_eq!(filter.level_for("warpstep_engine"), LevelFilter::INFO);
        assert_eq!(filter.level_for("warpstep_agent::hardware"), LevelFilter::DEBUG);
        assert_eq!(filter.level_for("warpstep_agent::api::copy"), LevelFilter::OFF);
        assert_eq!(filter.level_for("warpstep_dap"), LevelFilter::TRACE);
        assert_eq!(filter.max_level(), LevelFilter::TRACE);
    }

    #[test]
    fn modules_that_are_not_named_are_silent() {
        assert_eq!(LogFilter::parse("warpstep_agent=debug").unwrap().level_for("warpstep_engine"), LevelFilter::OFF);
    }

    #[test]
    fn an_error_quotes_the_wrong_part() {
        for (filter, start) in [
            ("degub", "`degub` is not one of the levels"),
            ("info,warpstep_agent=loud", "`loud` is not one of the levels"),
            ("warpstep_agent=", "`` is not one of the levels"),
            ("warpstep-agent=debug", "`warpstep-agent` is not a module path"),
        ] {
            let error = LogFilter::parse(filter).unwrap_err();
            assert!(error.starts_with(start), "{error}");
        }
    }
}

//! `cuda`, `info cuda` and the settings.

use super::{Prompt, syntax};
use crate::render::{self, say};
use anyhow::{Context, Result, bail};
use warpstep_engine::data::{CodeSite, Coordinates, Filter, Focus, Settings, ThreadState, Wait};

pub const COORDINATES: &[&str] = &["kernel", "grid", "block", "thread", "device", "sm", "warp", "lane"];
pub const LISTINGS: &[&str] = &["devices", "kernels", "blocks", "threads", "warps", "lanes"];
pub const SETTINGS: &[&str] = &["break_on_launch", "breakpoint_scope", "api_failures", "device_conditions", "capture"];
/// For each setting, the word for its default and the word for the other choice.
const CHOICES: [[&str; 2]; 5] =
    [["none", "application"], ["focus", "all"], ["ignore", "stop"], ["on", "off"], ["off", "on"]];
/// gdb settings that scripts often begin with, for behaviour that warpstep has anyway.
const ALREADY_SO: &[&str] =
    &["pagination off", "confirm off", "breakpoint pending on", "height 0", "width 0", "print pretty off"];

/// Each coordinate's name with its value, which may be empty.
fn split_coordinates(text: &str, names: &[&'static str]) -> Result<Vec<(&'static str, String)>> {
    let mut pairs = Vec::<(&str, String)>::new();
    let spaced = text.replace(['(', ')'], " ");
    for word in spaced.split_whitespace() {
        let is_value = !word.starts_with(char::is_alphabetic) || ["all", "any", "current"].contains(&word);
        match pairs.last_mut() {
            Some((_, value)) if is_value && (value.is_empty() || value.ends_with(',') || word.starts_with(',')) => {
                *value += word
            }
            _ => pairs.push((
                if word == "b" || word == "bl" { "block" } else { syntax::choose(word, names, "coordinate")? },
                String::new(),
            )),
        }
    }
    Ok(pairs)
}

fn current(name: &str, Focus { launch, thread, lane }: &Focus) -> String {
    match name {
        "kernel" => launch.number.to_string(),
        "grid" => launch.grid_id.to_string(),
        "block" => thread.block.to_string(),
        "thread" => thread.thread.to_string(),
        "device" => launch.device.to_string(),
        "sm" => lane.warp.sm.to_string(),
        "warp" => lane.warp.slot.to_string(),
        _ => lane.index.to_string(),
    }
}

fn state(state: &ThreadState) -> String {
    match state.waits_for {
        Some(Wait::Barrier(id)) => format!("at barrier {id}"),
        Some(Wait::Lanes) => "waits for lanes".into(),
        None => if state.is_divergent { "divergent" } else { "active" }.into(),
    }
}

/// In the order of [`SETTINGS`].
fn switches(settings: &mut Settings) -> [&mut bool; 5] {
    let Settings {
        breaks_on_launch, breaks_for_all_warps, stops_at_failed_calls, keeps_code_unchanged, captures, ..
    } = settings;
    [breaks_on_launch, breaks_for_all_warps, stops_at_failed_calls, keeps_code_unchanged, captures]
}

fn place(site: &CodeSite) -> String {
    site.line.as_ref().map_or_else(|| site.function.clone(), ToString::to_string)
}

macro_rules! row {
    ($has_focus:expr $(, $cell:expr)*) => { vec![if $has_focus { "*" } else { "" }.to_string() $(, $cell.to_string())*] };
}

impl Prompt {
    fn filter(&self, pairs: &[(&str, String)]) -> Result<Filter> {
        let mut filter = Filter::default();
        for (name, value) in pairs {
            let value = if value == "current" { current(name, &self.session.focus()?) } else { value.clone() };
            let part = |text: &str| (!["all", "any"].contains(&text)).then(|| syntax::number::<u32>(text)).transpose();
            let parts: Vec<_> = value
                .trim_matches(['(', ')'])
                .split(',')
                .map(part)
                .collect::<Result<_>>()
                .with_context(|| name.to_string())?;
            if parts.len() > if ["block", "thread"].contains(name) { 3 } else { 1 } {
                bail!("Too many numbers for {name}.");
            }
            let Coordinates { kernel, grid, device, block, thread, sm, warp, lane } = &mut filter.coordinates;
            let first = parts[0];
            match *name {
                "block" => block[..parts.len()].copy_from_slice(&parts),
                "thread" => thread[..parts.len()].copy_from_slice(&parts),
                "kernel" => *kernel = first.map(u64::from),
                "grid" => *grid = first.map(u64::from),
                "device" => *device = first,
                "sm" => *sm = first,
                "warp" => *warp = first,
                "lane" => *lane = first,
                _ => filter.breakpoint = Some(first),
            }
        }
        Ok(filter)
    }

    pub fn cuda(&mut self, text: &str) -> Result<()> {
        let pairs = split_coordinates(text, COORDINATES)?;
        if pairs.iter().all(|(_, value)| value.is_empty()) {
            let focus = self.session.focus()?;
            let parts: Vec<_> = pairs.iter().map(|(name, _)| format!("{name} {}", current(name, &focus))).collect();
            say(if parts.is_empty() { render::focus(&focus) } else { parts.join(", ") });
            return Ok(());
        }
        let (focus, frame) = self.session.move_focus(self.filter(&pairs)?.coordinates)?;
        say(format_args!("[Switching focus to CUDA {}]", render::focus(&focus)));
        self.show_frame(&frame, Some(""));
        self.next_listed = None;
        Ok(())
    }

    pub fn cuda_listing(&mut self, text: &str) -> Result<()> {
        let (listing, rest) = syntax::first_word(text);
        let listing = syntax::choose(listing, LISTINGS, "listing")?;
        let mut filter = self.filter(&split_coordinates(rest, &[COORDINATES, &["breakpoint"]].concat())?)?;
        let session = &*self.session;
        let focus = self.session.focus().ok();
        let mut rows = Vec::new();
        match listing {
            "devices" => {
                rows.push(row![false, "Dev", "Name", "SM Type", "SMs", "Warps/SM", "Lanes/Warp"]);
                for (device, number) in session.devices()?.into_iter().zip(0..) {
                    let has_focus = focus.as_ref().is_some_and(|focus| focus.launch.device == number);
                    let (major, minor) = device.capability;
                    rows.push(row![
                        has_focus,
                        number,
                        device.name,
                        format!("sm_{major}{minor}"),
                        device.sms,
                        device.warps_per_sm,
                        32
                    ]);
                }
            }
            "kernels" => {
                rows.push(row![false, "Kernel", "Dev", "Grid", "GridDim", "BlockDim", "Invocation"]);
                rows.extend(session.kernels()?.into_iter().map(|kernel| {
                    let launch = kernel.launch;
                    let call = format!("{}({})", kernel.name, render::arguments(&kernel.arguments));
                    row![
                        focus.as_ref().is_some_and(|focus| focus.launch.number == launch.number),
                        launch.number,
                        launch.device,
                        launch.grid_id,
                        launch.grid,
                        launch.block,
                        call
                    ]
                }));
            }
            "blocks" => {
                rows.push(row![false, "BlockIdx", "To BlockIdx", "Count"]);
                rows.extend(
                    session
                        .blocks(filter)?
                        .iter()
                        .map(|range| row![range.has_focus, range.first.block, range.last.block, range.count]),
                );
            }
            "threads" => {
                rows.push(row![
                    false,
                    "BlockIdx",
                    "ThreadIdx",
                    "To BlockIdx",
                    "To ThreadIdx",
                    "Count",
                    "State",
                    "PC",
                    "Line"
                ]);
                for range in session.threads(filter)? {
                    let first = range.first;
                    let last = range.last;
                    let site = &range.what.site;
                    rows.push(row![
                        range.has_focus,
                        first.block,
                        first.thread,
                        last.block,
                        last.thread,
                        range.count,
                        state(&range.what),
                        site.pc,
                        place(site)
                    ]);
                }
            }
            "warps" => {
                if rest.is_empty() {
                    filter.coordinates.sm = focus.map(|focus| focus.lane.warp.sm);
                }
                rows.push(row![
                    false,
                    "SM",
                    "Wp",
                    "Active",
                    "Divergent",
                    "At Barrier",
                    "BlockIdx",
                    "First ThreadIdx",
                    "PC",
                    "Line"
                ]);
                for warp in session.warps(filter)? {
                    let [active, divergent, waiting] =
                        [warp.active, warp.divergent, warp.at_barrier].map(|mask| format!("{mask:#010x}"));
                    rows.push(row![
                        warp.has_focus,
                        warp.id.sm,
                        warp.id.slot,
                        active,
                        divergent,
                        waiting,
                        warp.first.block,
                        warp.first.thread,
                        warp.site.pc,
                        place(&warp.site)
                    ]);
                }
            }
            _ => {
                let Focus { lane, launch, .. } = session.focus()?;
                let Coordinates { sm, warp, block, thread, .. } = &mut filter.coordinates;
                if *block == [None; 3] && *thread == [None; 3] {
                    (*sm, *warp) = (sm.or(Some(lane.warp.sm)), warp.or(Some(lane.warp.slot)));
                }
                rows.push(row![false, "Ln", "To Ln", "ThreadIdx", "To ThreadIdx", "State", "PC", "Line"]);
                for range in session.threads(filter)? {
                    let [first, last] = [range.first.thread, range.last.thread];
                    let site = &range.what.site;
                    let lane = |thread| launch.block.position(thread).unwrap_or(0) % 32;
                    rows.push(row![
                        range.has_focus,
                        lane(first),
                        lane(last),
                        first,
                        last,
                        state(&range.what),
                        site.pc,
                        place(site)
                    ]);
                }
            }
        }
        say(if rows.len() == 1 { format!("No CUDA {listing}.") } else { render::table(&rows) });
        Ok(())
    }

    pub fn set(&mut self, text: &str) -> Result<()> {
        match syntax::first_word(text) {
            ("var" | "variable", assignment) => Ok(self.session.execute(assignment)?),
            ("args", arguments) => self.set_arguments(arguments),
            ("history_limit", size) => {
                let history_limit = parse_size::Config::new()
                    .with_binary()
                    .parse_size(size)
                    .context("Write a size, such as 512M or 2G.")?;
                Ok(self.session.change_settings(Settings { history_limit, ..self.session.settings() })?)
            }
            _ if text.contains('=') => Ok(self.session.execute(text)?),
            _ if ALREADY_SO.contains(&text) => Ok(()),
            ("cuda" | "cu", rest) => {
                let (name, value) = syntax::first_word(rest);
                let mut settings = self.session.settings();
                let name = syntax::choose(name, SETTINGS, "cuda setting")?;
                let ((_, choices), switch) = SETTINGS
                    .iter()
                    .zip(CHOICES)
                    .zip(switches(&mut settings))
                    .find(|((known, _), _)| **known == name)
                    .context("No such setting.")?;
                // cuda-gdb's other words for what we do.
                let value = match (name, value) {
                    ("break_on_launch", "all") => "application",
                    ("api_failures", "hide") => "ignore",
                    _ => value,
                };
                *switch = syntax::choose(value, &choices, "value")? == choices[1];
                Ok(self.session.change_settings(settings)?)
            }
            _ => bail!("There is no setting \"{text}\". Try \"help set\"."),
        }
    }

    pub fn show_settings(&mut self, text: &str) -> Result<()> {
        let (group, name) = syntax::first_word(text);
        if syntax::choose(group, &["cuda", "history_limit"], "group of settings")? == "history_limit" {
            say(format_args!("history_limit: {} bytes", self.session.settings().history_limit));
            return Ok(());
        }
        let wanted = (!name.is_empty()).then(|| syntax::choose(name, SETTINGS, "cuda setting")).transpose()?;
        let mut settings = self.session.settings();
        let values = CHOICES.iter().zip(switches(&mut settings)).map(|(choices, is_on)| choices[usize::from(*is_on)]);
        let shown = SETTINGS.iter().zip(values).filter(|&(&name, _)| wanted.is_none_or(|wanted| wanted == name));
        shown.for_each(|(name, value)| say(format_args!("{name}: {value}")));
        Ok(())
    }
}

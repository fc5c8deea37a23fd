//! Writes a profile for the terminal.

use crate::render::{ERROR, FILE, FUNCTION, table};
use anstyle::Style;
use warpstep_profile::Counts;
use warpstep_profile::baseline::{Comparison, Figure};
use warpstep_profile::data::{self, Advice, KernelProfile, Profile, ProfiledGpu, SourceLine, SpanKind, TimelineTotal};
use warpstep_profile::format::{self, counted, duration, grouped, percent, ratio};

const HEADING: Style = Style::new().bold();
const MAX_KERNELS: usize = 15;
const MAX_KERNELS_IN_DETAIL: usize = 5;
const MAX_LINES: usize = 6;
const MAX_TOTALS: usize = 5;
const MAX_ADVICE: usize = 10;
const NAME_WIDTH: usize = 48;

/// Replaces control characters, so that text from the program cannot steer the terminal.
pub fn sanitise(text: &str) -> String {
    text.replace(char::is_control, " ")
}

fn truncated(text: &str, width: usize) -> String {
    format::shortened(&sanitise(text.trim()), width)
}

/// The number of a variant is never cut off.
fn title(name: &str, variant: Option<u32>, width: usize) -> String {
    data::title(&truncated(name, width), variant)
}

/// Lays out a table whose columns after the first are right-aligned, except for the last if `ends_in_text`. Empty
/// columns are left out.
fn number_table(mut rows: Vec<Vec<String>>, ends_in_text: bool) -> String {
    let count = rows[0].len();
    for column in (1..count).rev() {
        let width = rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        if rows[1..].iter().all(|row| row[column].is_empty()) {
            rows.iter_mut().for_each(|row| drop(row.remove(column)));
        } else if ends_in_text && column + 1 == count {
            rows.iter_mut().for_each(|row| row[column].insert(0, ' '));
        } else {
            rows.iter_mut().for_each(|row| row[column] = format!(" {:>width$}", row[column]));
        }
    }
    table(&rows).lines().map(|line| format!("  {line}\n")).collect()
}

fn heading(titles: &[&str]) -> Vec<String> {
    titles.iter().map(|&title| title.into()).collect()
}

fn unless_zero(count: u64) -> String {
    if count == 0 { String::new() } else { grouped(count) }
}

fn remainder_note(count: usize, shown: usize) -> String {
    if count > shown { format!("  and {} more, in the other formats\n", count - shown) } else { String::new() }
}

fn kernels(profile: &Profile) -> String {
    let all: u64 = profile.kernels.iter().filter_map(|kernel| kernel.time_ns).fold(0, u64::saturating_add);
    let row = |kernel: &KernelProfile| {
        let counts = kernel.projected();
        let is_estimate = kernel.sample.is_some() || kernel.counted_launches != kernel.launches;
        let count = |count| match kernel.counted_launches {
            0 => String::new(),
            _ => format!("{}{}", if is_estimate { "~" } else { "" }, grouped(count)),
        };
        vec![
            title(&kernel.name, kernel.variant, NAME_WIDTH),
            grouped(kernel.launches),
            kernel.time_ns.map(duration).unwrap_or_default(),
            kernel.time_ns.map(|time| percent(time as f64 / all.max(1) as f64)).unwrap_or_default(),
            count(counts.instructions),
            count(counts.global_sectors),
            count(counts.shared_conflicts),
            kernel.occupancy.as_ref().map(|occupancy| percent(occupancy.fraction)).unwrap_or_default(),
        ]
    };
    let titles = heading(&["Kernel", "Launches", "Time", "Share", "Instructions", "Sectors", "Conflicts", "Occupancy"]);
    let rows = [titles].into_iter().chain(profile.kernels.iter().take(MAX_KERNELS).map(row)).collect();
    format!("\n{}{}", number_table(rows, false), remainder_note(profile.kernels.len(), MAX_KERNELS))
}

fn totals(profile: &Profile, kind: SpanKind, title: &str) -> String {
    let all: Vec<_> = profile.timeline.totals.iter().filter(|total| total.kind == kind).collect();
    let row = |total: &&TimelineTotal| {
        let bytes = if total.bytes == 0 { String::new() } else { format::bytes(total.bytes as f64) };
        vec![
            truncated(&total.name, NAME_WIDTH),
            grouped(total.count),
            bytes,
            total.time_ns.map(duration).unwrap_or_default(),
        ]
    };
    let rows =
        [heading(&[title, "Count", "Bytes", "Time"])].into_iter().chain(all.iter().take(MAX_TOTALS).map(row)).collect();
    if all.is_empty() {
        String::new()
    } else {
        format!("\n{}{}", number_table(rows, false), remainder_note(all.len(), MAX_TOTALS))
    }
}

fn kernel_facts(kernel: &KernelProfile) -> String {
    let launches = counted(kernel.launches, "launch", "launches");
    let mut text = format!("  Counts are of {} of {launches}", grouped(kernel.counted_launches));
    if let Some(sample) = kernel.sample {
        text += &format!(", scaled up from a sample of {} of {} blocks", grouped(sample.blocks), grouped(sample.of));
    }
    if let Some(occupancy) = &kernel.occupancy {
        let registers = occupancy.registers.map_or("registers unknown".into(), |count| format!("{count} registers"));
        text += &format!(
            "\n  Occupancy {}, limited by {}: {} an SM; {registers}, {} bytes shared",
            percent(occupancy.fraction),
            occupancy.limiter,
            counted(occupancy.blocks_per_sm.into(), "block", "blocks"),
            grouped(occupancy.shared_bytes.into())
        );
    }
    if let Some(roofline) = &kernel.roofline {
        text += "\n  Roofline: ";
        if roofline.flops > 0 {
            let part = roofline
                .peak_flops_per_s
                .map(|peak| format!(" ({} of the peak)", percent(roofline.flops_per_s / peak)));
            text += &format!(
                "{}/s in {}{}, ",
                format::flops(roofline.flops_per_s),
                sanitise(&roofline.precision),
                part.unwrap_or_default()
            );
        }
        let part = percent(roofline.bytes_per_s / roofline.peak_bytes_per_s);
        text += &format!("{}/s of sectors ({part} of the memory's rate)", format::bytes(roofline.bytes_per_s));
    }
    text
}

/// Shows a kernel's heaviest lines in source order, or its heaviest instructions if it has no lines.
fn kernel_detail(profile: &Profile, kernel: &KernelProfile) -> String {
    let of_lines = kernel.lines.iter().map(|line| {
        let text = profile
            .sources
            .get(&line.place.file)
            .and_then(|lines| lines.get((line.place.line as usize).wrapping_sub(1)));
        (line.place.to_string(), line.counts, text.map_or("", String::as_str))
    });
    let of_ptx = kernel.ptx.iter().map(|item| (format!("PTX {}", item.index), item.counts, &*item.text));
    let mut all: Vec<_> =
        if kernel.lines.is_empty() { of_ptx.enumerate().collect() } else { of_lines.enumerate().collect() };
    all.sort_by(|(_, a), (_, b)| b.1.weight().total_cmp(&a.1.weight()));
    all.truncate(MAX_LINES);
    all.sort_by_key(|&(order, _)| order);
    let row = |(_, (place, counts, text)): (_, (String, Counts, &str))| {
        let counted = [
            counts.divergent_branches,
            counts.global_sectors,
            counts.ideal_sectors,
            counts.shared_conflicts,
            counts.atomic_conflicts,
            counts.local_bytes,
        ];
        let first = [sanitise(&place), grouped(counts.instructions), ratio(counts.active_lanes, counts.instructions)];
        first.into_iter().chain(counted.map(unless_zero)).chain([truncated(text, NAME_WIDTH)]).collect()
    };
    let titles = heading(&[
        "Line",
        "Instructions",
        "Lanes",
        "Divergent",
        "Sectors",
        "Ideal",
        "Conflicts",
        "Contended",
        "Local",
        "Source",
    ]);
    let name = title(&kernel.name, kernel.variant, 2 * NAME_WIDTH);
    let shape = format::configuration(kernel.grid, kernel.block);
    let table = number_table([titles].into_iter().chain(all.into_iter().map(row)).collect(), true);
    format!("\n{FUNCTION}{name}{FUNCTION:#} {shape}\n{}\n{table}", kernel_facts(kernel))
}

fn advice(advice: &Advice) -> String {
    let message = sanitise(&advice.message);
    // Advice on a source line begins with that line's position.
    let position = advice.file.clone().zip(advice.line).map(|(file, line)| SourceLine { file, line }.to_string());
    let message = match position.as_ref().and_then(|position| Some((position, message.strip_prefix(position)?))) {
        Some((position, rest)) => format!("{FILE}{position}{FILE:#}{rest}"),
        None => message,
    };
    let kernel = advice
        .kernel
        .as_ref()
        .filter(|_| advice.share.is_some())
        .map(|name| format!(" (in {})", title(name, advice.variant, NAME_WIDTH)));
    format!("{message}{}\n     {}\n", kernel.unwrap_or_default(), sanitise(&advice.remedy))
}

pub fn summary(profile: &Profile) -> String {
    let gpu = match (profile.target, profile.devices.first()) {
        (ProfiledGpu::Virtual, _) => "the virtual GPU".into(),
        (_, device) => {
            format!(
                "{}, over {}",
                device.map_or("a real GPU", |item| &item.name),
                duration(profile.timeline.duration_ns)
            )
        }
    };
    let mut text =
        format!("{HEADING}Profile of {} on {}{HEADING:#}\n", sanitise(&profile.command.join(" ")), sanitise(&gpu));
    if !profile.kernels.is_empty() {
        text += &kernels(profile);
    }
    text += &totals(profile, SpanKind::Copy, "Copy");
    text += &totals(profile, SpanKind::Range, "NVTX range");
    if profile.target == ProfiledGpu::Gpu {
        text += &totals(profile, SpanKind::Call, "Call");
    }
    for kernel in profile.kernels.iter().filter(|kernel| kernel.counted_launches > 0).take(MAX_KERNELS_IN_DETAIL) {
        text += &kernel_detail(profile, kernel);
    }
    if !profile.advice.is_empty() {
        text += &format!("\n{HEADING}Advice{HEADING:#}\n");
        text.extend(
            profile
                .advice
                .iter()
                .take(MAX_ADVICE)
                .zip(1..)
                .map(|(item, number)| format!("{number:3}. {}", advice(item))),
        );
        text += &remainder_note(profile.advice.len(), MAX_ADVICE);
    }
    if !profile.notes.is_empty() {
        text += "\n";
        text.extend(profile.notes.iter().map(|note| sanitise(note) + "\n"));
    }
    text
}

/// The line for standard error when the profile itself has gone elsewhere.
pub fn closing_line(profile: &Profile) -> String {
    let launches = profile.kernels.iter().map(|kernel| kernel.launches).fold(0, u64::saturating_add);
    let kernels = counted(profile.kernels.len() as u64, "kernel", "kernels");
    let best = profile.advice.first().map(|advice| format!("; {}", sanitise(&advice.message)));
    format!("warpstep: profiled {} of {kernels}{}", counted(launches, "launch", "launches"), best.unwrap_or_default())
}

pub fn comparison(comparison: &Comparison<'_>) -> String {
    let mut rows = vec![heading(&["Kernel", "Figure", "Baseline", "Now", "Change", ""])];
    for change in &comparison.changes {
        let (name, show): (_, fn(u64) -> String) = match change.figure {
            Figure::Time => ("time", duration),
            Figure::Count(key) => (key, grouped),
        };
        let growth = 100.0 * (change.new as f64 / change.old as f64 - 1.0);
        let growth = if change.old == 0 { "new".into() } else { format!("{growth:+.1} %") };
        let verdict = if change.is_regression { "worse" } else { "" };
        rows.push(vec![
            title(&change.kernel.name, change.kernel.variant, NAME_WIDTH),
            name.into(),
            show(change.old),
            show(change.new),
            growth,
            verdict.into(),
        ]);
    }
    let mut text = format!("\n{HEADING}Against the baseline{HEADING:#}\n");
    if rows.len() > 1 {
        text += &number_table(rows, true);
    }
    text.extend(comparison.remarks.iter().map(|remark| format!("  {}\n", sanitise(remark))));
    let kernels = counted(comparison.judged as u64, "kernel", "kernels");
    text + &match comparison.changes.iter().filter(|change| change.is_regression).count() {
        0 if comparison.judged == 0 => String::new(),
        0 => format!("No regression in {kernels}.\n"),
        count => format!("{ERROR}{}{ERROR:#} in {kernels}.\n", counted(count as u64, "regression", "regressions")),
    }
}

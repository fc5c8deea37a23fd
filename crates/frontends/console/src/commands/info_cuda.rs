//! The tables of `info cuda`: from devices and contexts down to warps and lanes.

use crate::console::CommandContext;
use crate::{coordinates, render, syntax};
use anyhow::Result;
use std::collections::BTreeSet;
use warpstep_protocol::{
    CodeSite, Debugger, Dim3, Focus, LaunchRelation, StreamOperation, ThreadFilter, ThreadRange, ThreadState,
    WaitReason,
};

const WARP_SIZE: u64 = 32;

/// What a listing is made from.
pub struct Query<'a> {
    session: &'a mut dyn Debugger,
    focus: Option<Focus>,
    filter: ThreadFilter,
    /// Whether the user gave any coordinates, even open ones.
    has_coordinates: bool,
}

/// The first row is the heading.
type Rows = Vec<Vec<String>>;
type Listing = fn(Query) -> Result<Rows>;

pub const LISTINGS: &[(&str, Listing)] = &[
    ("devices", devices),
    ("sms", sms),
    ("streams", streams),
    ("kernels", kernels),
    ("blocks", blocks),
    ("threads", threads),
    ("warps", warps),
    ("lanes", lanes),
    ("clusters", clusters),
    ("barriers", barriers),
    ("contexts", contexts),
    ("managed", managed),
    ("launch", |query| launches(query, LaunchRelation::Trace)),
];

macro_rules! row {
    ($has_focus:expr; $($cell:expr),*) => { vec![render::selection_mark($has_focus) $(, $cell.to_string())*] };
}

pub fn show(cx: &mut CommandContext, text: &str) -> Result<()> {
    let (name, text) = syntax::first_word(text);
    // These short forms would be ambiguous.
    let short_forms = [("s", "streams"), ("b", "blocks"), ("l", "lanes"), ("la", "lanes")];
    let name = short_forms.into_iter().find(|(short, _)| *short == name).map_or(name, |(_, whole)| whole);
    let &(name, mut listing) = syntax::choose_entry(name, LISTINGS, "listing")?;
    let (name, text) = match (name, syntax::first_word(text)) {
        ("launch", ("children", rest)) => {
            listing = |query| launches(query, LaunchRelation::Children);
            ("launches", rest)
        }
        ("launch", ("trace", rest)) => (name, rest),
        ("managed", _) => ("managed variables", text),
        _ => (name, text),
    };
    let session = &mut *cx.session;
    let filter = coordinates::filter(&coordinates::split(text, coordinates::OF_LISTING)?, || session.focus())?;
    let rows = listing(Query { focus: session.focus().ok(), session, filter, has_coordinates: !text.is_empty() })?;
    cx.say(if rows.len() == 1 { format!("No CUDA {name}.") } else { render::table(&rows) });
    Ok(())
}

fn devices(Query { session, focus, .. }: Query) -> Result<Rows> {
    let mut rows = vec![row![false; "Dev", "Name", "SM Type", "SMs", "Warps/SM", "Lanes/Warp"]];
    for (device, number) in session.devices()?.into_iter().zip(0..) {
        let has_focus = focus.as_ref().is_some_and(|focus| focus.launch.device == number);
        let (major, minor) = device.capability;
        let architecture = format!("sm_{major}{minor}");
        rows.push(row![has_focus; number, device.name, architecture, device.sms, device.warps_per_sm, WARP_SIZE]);
    }
    Ok(rows)
}

fn contexts(Query { session, .. }: Query) -> Result<Rows> {
    let rows = session.contexts()?.into_iter().map(|(context, device)| row![false; format!("{context:#x}"), device]);
    Ok([row![false; "Context", "Dev"]].into_iter().chain(rows).collect())
}

fn managed(Query { session, .. }: Query) -> Result<Rows> {
    let rows = session.managed_variables()?.into_iter().map(|variable| row![false; variable.name, variable.value]);
    Ok([row![false; "Variable", "Value"]].into_iter().chain(rows).collect())
}

/// A kernel's children run once it has ended, so its ancestors have ended and its children wait.
fn launches(Query { session, focus, .. }: Query, relation: LaunchRelation) -> Result<Rows> {
    let mut rows = vec![row![false; "Kernel", "Status", "GridDim", "BlockDim", "Name"]];
    for launch in session.related_launches(relation)? {
        let has_focus = launch.number == focus.as_ref().map(|focus| focus.launch.number);
        let status = launch.number.map_or("queued", |_| if has_focus { "running" } else { "ended" });
        let number = launch.number.map_or("-".into(), |number| number.to_string());
        rows.push(
            row![has_focus; number, status, launch.grid, launch.block, warpstep_protocol::brief_name(&launch.name)],
        );
    }
    Ok(rows)
}

fn clusters(Query { session, filter, .. }: Query) -> Result<Rows> {
    let focus = session.focus()?;
    let mut rows = vec![row![false; "ClusterIdx", "ClusterDim", "First BlockIdx"]];
    let Some(extent) = focus.launch.cluster else { return Ok(rows) };
    let cluster_of = |block: Dim3| [2, 1, 0].map(|axis| block.0[axis] / extent.0[axis]);
    let resident: BTreeSet<_> = session.warps(filter)?.iter().map(|warp| cluster_of(warp.first.block)).collect();
    for cluster @ [z, y, x] in resident {
        let first_block = Dim3([x * extent.0[0], y * extent.0[1], z * extent.0[2]]);
        rows.push(row![cluster == cluster_of(focus.thread.block); Dim3([x, y, z]), extent, first_block]);
    }
    Ok(rows)
}

/// By default, only the block in focus is listed.
fn barriers(Query { session, focus, mut filter, has_coordinates }: Query) -> Result<Rows> {
    if let Some(focus) = focus.filter(|_| !has_coordinates) {
        filter.coordinates.block = focus.thread.block.0.map(Some);
    }
    let mut rows =
        vec![row![false; "Barrier", "BlockIdx", "ThreadIdx", "To BlockIdx", "To ThreadIdx", "Count", "Line"]];
    for ThreadRange { first, last, count, has_focus, common } in session.threads(filter)? {
        if let Some(WaitReason::Barrier(id)) = common.waits_for {
            let line = line_or_function(&common.site);
            rows.push(row![has_focus; id, first.block, first.thread, last.block, last.thread, count, line]);
        }
    }
    Ok(rows)
}

fn sms(Query { session, focus, filter, .. }: Query) -> Result<Rows> {
    let mut masks = std::collections::BTreeMap::new();
    for warp in session.warps(filter)? {
        *masks.entry((warp.id.device, warp.id.sm)).or_insert(0u64) |= 1u64.checked_shl(warp.id.slot).unwrap_or(0);
    }
    let mut rows = vec![row![false; "Dev", "SM", "Active Mask"]];
    for ((device, sm), mask) in masks {
        let has_focus =
            focus.as_ref().is_some_and(|focus| (focus.lane.warp.device, focus.lane.warp.sm) == (device, sm));
        rows.push(row![has_focus; device, sm, format!("{mask:#018x}")]);
    }
    Ok(rows)
}

fn streams(Query { session, .. }: Query) -> Result<Rows> {
    let name = |&stream: &u64| if stream == 0 { "default".into() } else { format!("{stream:#x}") };
    let mut rows = vec![row![false; "Dev", "Stream", "Work", "State"]];
    for item in session.streams()? {
        let work = match &item.operation {
            StreamOperation::Kernel(kernel) => &format!("kernel {kernel}"),
            StreamOperation::Copy => "copy",
            StreamOperation::Fill => "memset",
            StreamOperation::Allocate => "allocation",
            StreamOperation::Free => "free",
            StreamOperation::RecordEvent => "event record",
            StreamOperation::WaitForEvent => "event wait",
            StreamOperation::WaitForValue => "value wait",
            StreamOperation::Served => "library call",
            StreamOperation::HostFunction => "host function",
        };
        let state = match &item.waits_for[..] {
            _ if item.has_started => "running".into(),
            [] => "queued".into(),
            others => format!("waits for {}", others.iter().map(name).collect::<Vec<String>>().join(", ")),
        };
        rows.push(row![false; item.device, name(&item.stream), work, state]);
    }
    Ok(rows)
}

fn kernels(Query { session, focus, .. }: Query) -> Result<Rows> {
    let mut rows = vec![row![false; "Kernel", "Dev", "Grid", "GridDim", "BlockDim", "Invocation"]];
    for kernel in session.kernels()? {
        let launch = kernel.launch;
        let has_focus = focus.as_ref().is_some_and(|focus| focus.launch.number == launch.number);
        let call = format!("{}({})", warpstep_protocol::brief_name(&kernel.name), render::arguments(&kernel.arguments));
        rows.push(row![has_focus; launch.number, launch.device, launch.grid_id, launch.grid, launch.block, call]);
    }
    Ok(rows)
}

fn blocks(Query { session, filter, .. }: Query) -> Result<Rows> {
    let mut rows = vec![row![false; "BlockIdx", "To BlockIdx", "Count"]];
    for range in session.blocks(filter)? {
        rows.push(row![range.has_focus; range.first.block, range.last.block, range.count]);
    }
    Ok(rows)
}

fn threads(Query { session, filter, .. }: Query) -> Result<Rows> {
    let heading = row![false; "BlockIdx", "ThreadIdx", "To BlockIdx", "To ThreadIdx", "Count", "State", "PC", "Line"];
    let mut rows = vec![heading];
    for range in session.threads(filter)? {
        let ThreadRange { first, last, count, has_focus, .. } = range;
        let mut row = row![has_focus; first.block, first.thread, last.block, last.thread, count];
        row.extend(state_cells(&range.common));
        rows.push(row);
    }
    Ok(rows)
}

/// By default, only the SM in focus is listed.
fn warps(Query { session, focus, mut filter, has_coordinates }: Query) -> Result<Rows> {
    if !has_coordinates {
        filter.coordinates.sm = focus.map(|focus| focus.lane.warp.sm);
    }
    let mut rows =
        vec![row![false; "SM", "Wp", "Active", "Divergent", "At Barrier", "BlockIdx", "First ThreadIdx", "PC", "Line"]];
    for warp in session.warps(filter)? {
        let mut row = row![warp.has_focus; warp.id.sm, warp.id.slot];
        row.extend([warp.active, warp.divergent, warp.at_barrier].map(|mask| format!("{mask:#010x}")));
        row.extend([warp.first.block, warp.first.thread].map(|index| index.to_string()));
        row.extend([warp.site.pc.to_string(), line_or_function(&warp.site)]);
        rows.push(row);
    }
    Ok(rows)
}

/// Unless a block or a thread is given, the SM and the warp default to those in focus.
fn lanes(Query { session, mut filter, .. }: Query) -> Result<Rows> {
    let Focus { lane, launch, .. } = session.focus()?;
    let wanted = &mut filter.coordinates;
    if wanted.block == [None; 3] && wanted.thread == [None; 3] {
        wanted.sm.get_or_insert(lane.warp.sm);
        wanted.warp.get_or_insert(lane.warp.slot);
    }
    let lane_of = |thread| launch.block.position(thread).unwrap_or(0) % WARP_SIZE;
    let mut rows = vec![row![false; "Ln", "To Ln", "ThreadIdx", "To ThreadIdx", "State", "PC", "Line"]];
    for range in session.threads(filter)? {
        let ThreadRange { first, last, has_focus, .. } = range;
        let mut row = row![has_focus; lane_of(first.thread), lane_of(last.thread), first.thread, last.thread];
        row.extend(state_cells(&range.common));
        rows.push(row);
    }
    Ok(rows)
}

/// The cells under `State`, `PC` and `Line`.
fn state_cells(ThreadState { site, waits_for, is_divergent }: &ThreadState) -> [String; 3] {
    let state = match waits_for {
        Some(WaitReason::Barrier(id)) => format!("at barrier {id}"),
        Some(WaitReason::Lanes) => "waits for lanes".into(),
        None if *is_divergent => "divergent".into(),
        None => "active".into(),
    };
    [state, site.pc.to_string(), line_or_function(site)]
}

fn line_or_function(site: &CodeSite) -> String {
    site.line.as_ref().map_or_else(|| warpstep_protocol::brief_name(&site.function), ToString::to_string)
}

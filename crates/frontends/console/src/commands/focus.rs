//! Commands that choose the thread that other commands apply to, on the GPU or on the host.

use super::{Completion, ConsoleCommand};
use crate::console::CommandContext;
use crate::{coordinates, render, syntax};
use anyhow::Result;
use warpstep_protocol::{Coordinates, HostThread};

pub const COMMANDS: &[ConsoleCommand] = &[
    ConsoleCommand::new(
        &["cuda", "cu"],
        "[kernel K] [block B] [thread T] [device D] [sm S] [warp W] [lane L]",
        "Move the focus, or show it. B and T are X or (X,Y,Z). A shader also takes `invocation X,Y,Z`, `vertex N` or `pixel X,Y`.",
        cuda,
    )
    .complete(Completion::Keywords(|_, _| Some(syntax::names(coordinates::OF_FOCUS)))),
    ConsoleCommand::new(&["thread", "t"], "[N or gpu]", "Go to a thread of the host, or back to the GPU.", thread),
];

/// Coordinates without values ask where the focus is.
fn cuda(cx: &mut CommandContext, text: &str) -> Result<()> {
    if let Some(place) = coordinates::shader_place(text)? {
        return move_focus(cx, Coordinates { shader_place: Some(place), ..Coordinates::default() });
    }
    let terms = coordinates::split(text, coordinates::OF_FOCUS)?;
    if terms.iter().all(|term| term.value.is_empty()) {
        let focus = cx.session.focus()?;
        let parts: Vec<_> =
            terms.iter().map(|term| format!("{} {}", term.name, term.coordinate.value_in(&focus))).collect();
        cx.say(if parts.is_empty() { render::focus(&focus) } else { parts.join(", ") });
        return Ok(());
    }
    let wanted = coordinates::filter(&terms, || cx.session.focus())?.coordinates;
    move_focus(cx, wanted)
}

fn move_focus(cx: &mut CommandContext, wanted: Coordinates) -> Result<()> {
    let (focus, frame) = cx.session.move_focus(wanted)?;
    cx.say(render::focus_switch(&focus));
    cx.show_selected_frame(&frame, "");
    Ok(())
}

fn thread(cx: &mut CommandContext, text: &str) -> Result<()> {
    let host_thread = match text {
        "" => return list_threads(cx),
        "gpu" => None,
        number => Some(syntax::number(number)?),
    };
    let frame = cx.session.select_thread(host_thread)?;
    cx.show_selected_frame(&frame, &render::frame_number(frame.index));
    Ok(())
}

/// `info threads`, which counts the whole GPU as one thread.
pub fn list_threads(cx: &mut CommandContext) -> Result<()> {
    let threads = cx.session.host_threads(true)?;
    let mut rows = vec![["", "Id", "Name", "Where"].map(String::from).to_vec()];
    if let Ok(focus) = cx.session.focus() {
        let mark = render::selection_mark(threads.iter().all(|thread| !thread.is_selected));
        rows.push(vec![mark, "gpu".into(), format!("kernel {}", focus.launch.number), focus.thread_name()]);
    }
    for HostThread { number, name, site, is_selected } in threads {
        rows.push(vec![render::selection_mark(is_selected), number.to_string(), name, site.to_string()]);
    }
    cx.say(render::table(&rows));
    Ok(())
}

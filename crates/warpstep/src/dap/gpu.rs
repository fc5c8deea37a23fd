//! The requests behind the extension's views. `editors/vscode/src/adapter.ts` has their types.

use super::{Adapter, get, get_or};
use anyhow::{Result, bail};
use serde_json::{Value, json};
use warpstep_engine::data::{Coordinates, Filter, Focus, Wait, WarpState};
use warpstep_remote_session::Debugger;

fn within(coordinates: Coordinates) -> Filter {
    Filter { coordinates, breakpoint: None }
}

fn overview(session: &dyn Debugger) -> Value {
    let focus = session.focus().ok();
    let mut kernels = session.kernels().unwrap_or_default();
    kernels.sort_by_key(|kernel| focus.as_ref().is_none_or(|focus| focus.launch.number != kernel.launch.number));
    let kernels = kernels.iter().map(|kernel| json!({ "number": kernel.launch.number, "name": kernel.name, "grid": kernel.launch.grid, "block": kernel.launch.block }));
    let blocks = session
        .blocks(Filter::default())
        .unwrap_or_default()
        .into_iter()
        .map(|range| [range.first.block, range.last.block]);
    json!({ "focus": focus.map(|focus| focus.thread), "kernels": kernels.collect::<Vec<_>>(), "blocks": blocks.collect::<Vec<_>>() })
}

fn warps(session: &dyn Debugger, block: [u32; 3]) -> Result<Value> {
    let describe = |WarpState { id, active, divergent, site, has_focus, .. }: WarpState| {
        let own = Coordinates {
            sm: Some(id.sm),
            warp: Some(id.slot),
            lane: Some(active.trailing_zeros()),
            ..Coordinates::default()
        };
        let first = session.threads(within(own)).ok()?.pop()?;
        let state = match (first.what.waits_for, divergent.count_ones()) {
            (Some(Wait::Barrier(id)), _) => format!("waits at barrier {id}"),
            (Some(Wait::Lanes), _) => "waits for other lanes".into(),
            (None, 0) => "ready".into(),
            (None, elsewhere) => format!("{elsewhere} more elsewhere"),
        };
        let place = site.line.map_or(site.function, |line| line.to_string());
        Some(
            json!({ "first": first.first, "lanes": active.count_ones(), "place": place, "state": state, "hasFocus": has_focus }),
        )
    };
    let all = session.warps(within(Coordinates { block: block.map(Some), ..Coordinates::default() }))?;
    Ok(json!({ "warps": all.into_iter().filter_map(describe).collect::<Vec<_>>() }))
}

fn lanes(session: &dyn Debugger, mut expressions: Vec<String>) -> Result<Value> {
    let Focus { launch, lane, thread: focus } = session.focus()?;
    if expressions.is_empty() {
        let scalars =
            session.inspect_variables()?.into_iter().filter(|value| value.parts == 0 && !value.expression.is_empty());
        expressions = scalars.map(|value| value.expression).collect();
    }
    let first = launch.block.position(focus.thread).unwrap_or(0) - u64::from(lane.index);
    let across = |expression: &str| {
        let ranges = session.evaluate_across(expression, None, false)?.into_iter();
        Ok::<Vec<_>, warpstep_engine::Error>(
            ranges.flat_map(|range| std::iter::repeat_n(range.what, range.count as usize)).collect(),
        )
    };
    let lanes = (first..).zip(across("0")?).map(|(position, own)| {
        let thread = launch.block.index(position);
        let state = if own.value != "0" { "inactive" } else if own.elsewhere.is_some() { "diverged" } else { "active" };
        json!({ "thread": { "block": focus.block, "thread": thread }, "state": state, "hasFocus": thread == focus.thread })
    });
    let row = |expression: &String| {
        let values = across(expression)
            .map_or_else(|error| vec![format!("<{error}>")], |all| all.into_iter().map(|own| own.value).collect());
        json!({ "expression": expression, "values": values })
    };
    Ok(json!({ "lanes": lanes.collect::<Vec<_>>(), "rows": expressions.iter().map(row).collect::<Vec<_>>() }))
}

impl Adapter {
    pub fn about_gpu(&mut self, name: &str, arguments: &Value) -> Result<Value> {
        let frame = get(arguments, "frameId")?;
        match name {
            // The host has no lanes, so those of the GPU's focus stay in view.
            "lanes" if self.is_host_frame(frame) => drop(self.session()?.select_thread(None)?),
            "lanes" | "elements" | "why" => self.select_frame(frame)?,
            _ => {}
        }
        match name {
            "gpu" => Ok(overview(self.session()?)),
            "warps" => warps(self.session()?, get(arguments, "block")?),
            "lanes" => lanes(self.session()?, get(arguments, "expressions")?),
            "elements" => {
                let expression: String = get(arguments, "expression")?;
                Ok(json!(self.session()?.array_page(&expression, get_or(arguments, "index", 0)?)?))
            }
            "why" => {
                let expression: String = get(arguments, "expression")?;
                self.with_progress("Searching the past", true, |own| {
                    Ok(json!({ "values": own.session()?.why(&expression)? }))
                })
            }
            "focus" => {
                let [block, thread] = ["block", "thread"].map(|key| get::<[u32; 3]>(arguments, key));
                self.session()?.move_focus(Coordinates {
                    block: block?.map(Some),
                    thread: thread?.map(Some),
                    ..Coordinates::default()
                })?;
                self.follow_focus().map(|()| Value::Null)
            }
            _ => bail!("warpstep has no request \"warpstep/{name}\"."),
        }
    }
}

//! The instructions that the virtual GPU refuses. The manual's table of them is made from this one.

use crate::lowering::Result;

/// Each row has an opcode with the modifiers that mark the form, and what it is for.
const UNSUPPORTED: &[(&str, &str)] = &[
    ("mma.m8n8k4.f16", "Volta's products by quads"),
    ("multimem", "memory shared by several devices"),
    ("vmad", "the video multiply-add"),
    ("vop.sat", "scalar video forms in which an H100 departs from the manual"),
    ("vop.min", "scalar video forms in which an H100 departs from the manual"),
    ("vop.max", "scalar video forms in which an H100 departs from the manual"),
    ("tex.grad", "mipmap levels chosen by gradients"),
    ("tex.2dms", "multisample textures"),
    ("tex.a2dms", "multisample textures"),
    ("sust.p", "formatted surface stores"),
    ("sured", "reductions on surfaces"),
    ("istypep", "texture references"),
    ("tcgen05", "the tensor cores of sm_100"),
    ("mma.block_scale", "products of 4-bit and 6-bit floats"),
    ("mma.kind::f8f6f4", "products of 4-bit and 6-bit floats"),
    ("cvt.rs", "stochastic rounding"),
    ("redux.f32", "a warp's minimum or maximum of floats"),
    ("clusterlaunchcontrol", "taking over the work of another cluster"),
];

pub fn check(opcode: &str, modifiers: &[&str]) -> Result {
    let is_scalar_video = ["vadd", "vsub", "vabsdiff", "vmin", "vmax", "vshl", "vshr", "vset"].contains(&opcode);
    let opcode = if is_scalar_video { "vop" } else { opcode };
    let is_form = |form: &str| {
        let mut parts = form.split('.');
        parts.next() == Some(opcode) && parts.all(|part| modifiers.contains(&part))
    };
    UNSUPPORTED
        .iter()
        .find(|(form, _)| is_form(form))
        .map_or(Ok(()), |(_, what)| Err(format!("{what} cannot run here")))
}

#[test]
fn the_manual_lists_what_is_missing() {
    let row = |rows: &[(&str, &str)]| {
        let forms: Vec<_> = rows.iter().map(|(form, _)| format!("`{form}`")).collect();
        format!("| {} | {} |\n", forms.join(", "), rows[0].1)
    };
    let table: String = UNSUPPORTED.chunk_by(|a, b| a.1 == b.1).map(row).collect();
    let manual = include_str!("../../../../docs/virtual-gpu.md");
    assert!(manual.contains(&format!("| --- |\n{table}\n")), "docs/virtual-gpu.md should have these rows:\n{table}");
}

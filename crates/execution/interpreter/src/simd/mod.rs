//! Turns a pure operation into code that applies it to all 32 lanes of a warp. Common operations have a fast form in
//! SIMD, and the rest are evaluated one lane at a time.

mod cpu;
mod forms;
mod rounded;
mod rows;
#[cfg(test)]
mod tests;
mod transcendental;

pub use cpu::Cpu;
pub use rows::RowFunction;

use crate::math::evaluate;
use rows::RowRequest;
use warpstep_gpu_interface::lanes;
use warpstep_ir::Compute;

pub fn compile(compute: Compute) -> RowFunction {
    let request = RowRequest { compute, cpu: Cpu::detect() };
    let fast = forms::find(compute.function).and_then(|build| build(request));
    fast.or_else(|| rounded::build(request)).unwrap_or_else(|| lane_by_lane(compute))
}

fn lane_by_lane(Compute { function, to, from }: Compute) -> RowFunction {
    Box::new(move |registers, mask| {
        for lane in lanes(mask) {
            let result = evaluate(function, from.map(|source| registers.get(source, lane)));
            registers.set(to, lane, result);
        }
    })
}

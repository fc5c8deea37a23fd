//! Tracks tainted values through a tensor-core product. An element of the result is tainted if its row of A, its column
//! of B or its element of C is. So the unused rows and columns of a partial tile may stay uninitialised.

use crate::labels::{Label, LabelRow, Taint, WarpLabels};
use warpstep_gpu_interface::{Mask, WARP_SIZE};
use warpstep_interpreter::Registers;
use warpstep_ir::{Fragment, FrameSize, MatrixElement, MatrixProduct, Src, Type};

#[derive(Clone, Copy, Default)]
struct ElementState {
    /// See [`Taint::origin`].
    taint_origin: Option<u32>,
    is_known_zero: bool,
}

/// The bits of its register that a lane's element takes.
pub(super) fn bits_of_element(element: MatrixElement, index: usize) -> u64 {
    u64::MAX >> (64 - element.bits()) << (index % element.per_register() * element.bits())
}

/// Collects a matrix from the registers of all lanes, row by row.
fn gather(
    (fragment, sources): &(Fragment, Vec<Src>),
    labels: &WarpLabels,
    frame: FrameSize,
    registers: &Registers<'_>,
) -> Vec<ElementState> {
    let mut matrix = vec![ElementState::default(); fragment.rows * fragment.columns];
    // A factor in shared memory has no registers, and is tracked when it is read.
    for index in 0..if sources.is_empty() { 0 } else { fragment.per_lane() } {
        let source = sources[index / fragment.element.per_register()];
        let bits = bits_of_element(fragment.element, index);
        let label_row = labels.of(frame, source);
        for lane in 0..WARP_SIZE {
            let taint = label_row.and_then(|row| row[lane].taint()).filter(|taint| taint.bits & bits != 0);
            let (row, column) = fragment.position(lane, index);
            matrix[row * fragment.columns + column] = ElementState {
                taint_origin: taint.map(|taint| taint.origin),
                is_known_zero: taint.is_none() && registers.get(source, lane) & bits == 0,
            };
        }
    }
    matrix
}

/// Labels the result of a product that the whole warp is about to compute.
pub fn track_product(product: &MatrixProduct, labels: &mut WarpLabels, frame: FrameSize, registers: &Registers<'_>) {
    let mut sources = product.from.iter().flat_map(|(_, sources)| sources);
    if !sources.any(|&source| labels.of(frame, source).is_some()) {
        return product.to.iter().for_each(|&to| labels.set(frame.row(to), None, Mask::MAX));
    }
    // B is held transposed, so both factors have rows of one length, unless A is sparse.
    let [a_depth, depth] = [0, 1].map(|which| product.from[which].0.columns);
    let accumulates = product.warpgroup.is_none_or(|operands| registers.get(operands.accumulates, 0) & 1 == 1);
    let [a, b, c] = product.from.each_ref().map(|operand| gather(operand, labels, frame, registers));
    // Zero times any integer is zero. That does not hold for floats, since uninitialised bits may be a NaN.
    let zero_cancels =
        product.result.element == MatrixElement::Plain(Type::S32) && !product.is_xor && product.sparsity.is_none();
    let term_origin = |(x, y): (&ElementState, &ElementState)| {
        x.taint_origin.or(y.taint_origin).filter(|_| !(zero_cancels && (x.is_known_zero || y.is_known_zero)))
    };
    let origin_at = |(row, column): (usize, usize)| {
        let mut terms = a[row * a_depth..][..a_depth].iter().cycle().zip(&b[column * depth..][..depth]);
        c[row * product.result.columns + column]
            .taint_origin
            .filter(|_| accumulates)
            .or_else(|| terms.find_map(term_origin))
    };
    let per_register = product.result.element.per_register();
    for (number, &to) in product.to.iter().enumerate() {
        let row: LabelRow = std::array::from_fn(|lane| {
            let taints = (number * per_register..(number + 1) * per_register).filter_map(|index| {
                let origin = origin_at(product.result.position(lane, index))?;
                Some(Taint::computed(origin, bits_of_element(product.result.element, index)))
            });
            taints.reduce(Taint::join).map_or(Label::None, Taint::label)
        });
        labels.set(frame.row(to), Some(&row), Mask::MAX);
    }
}

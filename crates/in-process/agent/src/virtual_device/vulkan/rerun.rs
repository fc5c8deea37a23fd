//! Runs a captured dispatch on the virtual GPU, and compares its results with the driver's.

use super::capture::{CapturedDispatch, Region};
use super::resources::Pipeline;
use crate::interpose::current_call::{self, CallName};
use crate::process::CudaResult;
use crate::virtual_device::state::context::IS_INITIALISED;
use crate::virtual_device::state::copy::{CopyDirection, RowCopy};
use crate::virtual_device::state::host_memory::CopyRows;
use crate::virtual_device::state::launch::LaunchSettings;
use crate::virtual_device::state::registry::{ModuleSource, ModuleSymbol, registry};
use crate::virtual_device::state::thread::CURRENT_DEVICE;
use crate::virtual_device::state::work::Work;
use crate::virtual_device::state::{LockedState, with_state};
use std::sync::atomic::Ordering::Relaxed;
use warpstep_agent_protocol::{AgentRequest, CudaError, DeviceCommand, MemoryKind, Rows};

/// Drivers round otherwise, so two floats count as the same if they differ by no more than this part of the larger, or
/// of 1 if both are smaller.
const TOLERANCE: f32 = 1e-3;

fn with_virtual_gpu(body: impl FnOnce(&mut LockedState<'_>)) {
    current_call::enter(&CallName("vkCmdDispatch"));
    let _ = with_state(|state| {
        body(state);
        Ok(())
    });
}

/// Tells the user of work that is neither debugged nor checked.
pub fn report_gap(text: String) {
    with_virtual_gpu(|state| state.show_once(AgentRequest::Unsupported, text));
}

/// # Safety
/// As for [`CapturedDispatch::contents`].
pub unsafe fn run(dispatch: &CapturedDispatch) {
    if dispatch.workgroups().contains(&0) || dispatch.pipeline.is_refused.load(Relaxed) {
        return;
    }
    with_virtual_gpu(|state| {
        state.report_earlier_call(&dispatch.site);
        let mut addresses = Vec::new();
        let result = launch(state, dispatch, &mut addresses);
        addresses.into_iter().for_each(|address| state.release(address, None));
        let Err(error) = result else { return };
        // A fault has been reported. It belongs to this dispatch alone, but a reset would also lose CUDA's state.
        if state.device().failure.is_some() && !IS_INITIALISED.load(Relaxed) {
            state.command(DeviceCommand::Reset { device: CURRENT_DEVICE.get() });
            *state.device() = Default::default();
            dispatch.pipeline.is_refused.store(error == CudaError::NotSupported, Relaxed);
        } else {
            state.show_once(AgentRequest::Unsupported, format!("the virtual GPU could not run a dispatch: {error:?}"));
        }
    });
}

fn load(state: &mut LockedState<'_>, pipeline: &Pipeline) -> CudaResult<u64> {
    if let Some(&kernel) = pipeline.kernel.get() {
        return Ok(kernel);
    }
    let module =
        registry().add_module(ModuleSource::Images(vec![pipeline.code.to_vec(), pipeline.settings.to_image()]));
    state.load_module(module, |_| pipeline.is_refused.store(true, Relaxed))?;
    let kernel = state.new_handle();
    registry().kernels.insert(kernel, ModuleSymbol { module, name: pipeline.settings.entry_point.clone() });
    Ok(*pipeline.kernel.get_or_init(|| kernel))
}

unsafe fn copy(state: &mut LockedState<'_>, to: u64, from: u64, size: u64) -> CudaResult {
    let [to, from] = [to, from].map(|address| CopyRows::from_program(Rows::single(address, size)));
    state.transfer(Work::Copy(vec![RowCopy { to, from }], CopyDirection::BY_ADDRESS), None)
}

/// `addresses` gets the allocation of each region.
unsafe fn launch(state: &mut LockedState<'_>, dispatch: &CapturedDispatch, addresses: &mut Vec<u64>) -> CudaResult {
    let kernel = load(state, &dispatch.pipeline)?;
    for region in &dispatch.regions {
        let address = *addresses.push_mut(state.allocate(region.size(), MemoryKind::Device)?);
        copy(state, address, dispatch.contents(region, false).as_ptr() as u64, region.size())?;
    }
    let table = dispatch.descriptors.iter().flat_map(|descriptor| {
        descriptor
            .as_ref()
            .map_or([0; 2], |(region, bytes)| [addresses[*region] + bytes.start, bytes.end - bytes.start])
    });
    let arguments: Vec<_> = dispatch.push_constants.iter().copied().chain(table.flat_map(u64::to_le_bytes)).collect();
    let settings = LaunchSettings::new(kernel, dispatch.workgroups(), [1; 3], 0);
    let work = state.prepare_launch(settings, Some(&|_| Ok(arguments.clone())))?;
    state.submit(0, work)?;
    state.wait_for_device()?;
    for (region, &address) in dispatch.regions.iter().zip(&*addresses) {
        let mut own = vec![0u8; region.size() as usize];
        copy(state, own.as_mut_ptr() as u64, address, region.size())?;
        if let Some(text) = difference(region, &own, dispatch.contents(region, true)) {
            state.show_once(AgentRequest::Notice, text);
        }
    }
    Ok(())
}

/// The layer does not know a buffer's types. Small integers look like subnormal floats, and must be equal.
fn is_same_word(own: &[u8], drivers: &[u8]) -> bool {
    let float = |bytes: &[u8]| bytes.try_into().map(f32::from_le_bytes).ok().filter(|value| !value.is_subnormal());
    let is_close = |(a, b): (f32, f32)| {
        (a - b).abs() <= TOLERANCE * a.abs().max(b.abs()).max(1.0) && (a.is_finite() && b.is_finite())
    };
    let is_usual_nan =
        |bytes| float(bytes).is_some_and(|value| matches!(value.to_bits() << 1 >> 1, 0x7FC0_0000 | 0x7FFF_FFFF));
    own == drivers
        || float(own).zip(float(drivers)).is_some_and(is_close)
        || (is_usual_nan(own) && is_usual_nan(drivers))
}

fn difference(region: &Region, own: &[u8], drivers: &[u8]) -> Option<String> {
    let word =
        (own != drivers).then(|| own.chunks(4).zip(drivers.chunks(4)).position(|(a, b)| !is_same_word(a, b)))??;
    let (set, binding) = region.binding;
    Some(format!(
        "a dispatch gives other results than the driver's at set {set}, binding {binding}, from byte {}; a race, the \
         order of atomics, an undefined operation or rounding can cause that",
        4 * word
    ))
}

#[test]
fn floats_may_differ_by_rounding_but_small_integers_may_not() {
    let same = |a: u32, b: u32| is_same_word(&a.to_le_bytes(), &b.to_le_bytes());
    assert!(same(1f32.to_bits(), 1.0001f32.to_bits()) && same(0x7FFF_FFFF, 0xFFC0_0000));
    assert!(!same(1f32.to_bits(), 1.01f32.to_bits()) && !same(0, 1) && !same(-1i32 as u32, -2i32 as u32));
    assert!(!same(f32::INFINITY.to_bits(), 1f32.to_bits()));
}

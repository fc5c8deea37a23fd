//! Creating user objects, and counting the references to them.

use super::memory::require;
use crate::process::{CudaResult, Out};
use crate::virtual_device::state::host_functions::HostCall;
use crate::virtual_device::state::with_device;
use warpstep_agent_protocol::CudaError;

entry_points! {
    cudaUserObjectCreate | cuUserObjectCreate(out: Out<u64>, data: u64, destructor: Option<extern "C" fn(u64)>, count: u32, flags: u32) =>
        with_device(|state| {
            let destructor = HostCall::Function(destructor.ok_or(CudaError::InvalidValue)?, data);
            require(flags == NO_DESTRUCTOR_SYNC).and(out.non_null())?.write(state.create_user_object(destructor, checked(count)?))
        }),
    cudaUserObjectRetain | cuUserObjectRetain(object: u64, count: u32) => with_device(|state| state.user_objects.retain(object, checked(count)?)),
    cudaUserObjectRelease | cuUserObjectRelease(object: u64, count: u32) => with_device(|state| state.release_user_object(object, checked(count)?)),
    cudaGraphRetainUserObject | cuGraphRetainUserObject(graph: u64, object: u64, count: u32, flags: u32) => with_device(|state| {
        require(flags <= MOVE).and(state.graphs.get_mut(graph))?;
        state.user_objects.give_to_graph(graph, object, checked(count)?, flags == MOVE)
    }),
    cudaGraphReleaseUserObject | cuGraphReleaseUserObject(graph: u64, object: u64, count: u32) =>
        with_device(|state| state.take_from_graph(graph, object, checked(count)?)),
}

/// `cudaUserObjectNoDestructorSync`, which CUDA requires, and `cudaGraphUserObjectMove`.
const NO_DESTRUCTOR_SYNC: u32 = 1;
const MOVE: u32 = 1;

fn checked(count: u32) -> CudaResult<u64> {
    require(count as i32 > 0).map(|()| count.into())
}

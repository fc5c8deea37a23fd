//! Sharing memory, pools and events with other processes.

use super::memory::require;
use crate::process::{CudaResult, Out, UserPtr};
use crate::virtual_device::state::sharing::{self, IpcHandle};
use crate::virtual_device::state::virtual_memory::PhysicalOptions;
use crate::virtual_device::state::with_device;
use warpstep_agent_protocol::CudaError;
use warpstep_agent_protocol::sharing::SharedKind;

entry_points! {
    cudaIpcGetMemHandle | cuIpcGetMemHandle(out: Out<IpcHandle>, address: u64) =>
        with_device(|state| out.non_null()?.write(state.export_memory(address, false)?)),
    cudaIpcOpenMemHandle | cuIpcOpenMemHandle(out: Out<u64>, handle: IpcHandle, flags: u32) =>
        with_device(|state| require(flags <= LAZY_PEER_ACCESS).and(out.non_null())?.write(state.import_memory(handle)?)),
    cudaIpcCloseMemHandle | cuIpcCloseMemHandle(address: u64) => with_device(|state| state.close_memory(address)),
    cudaIpcGetEventHandle | cuIpcGetEventHandle(out: Out<IpcHandle>, event: u64) =>
        with_device(|state| out.non_null()?.write(state.export_event(event)?)),
    cudaIpcOpenEventHandle | cuIpcOpenEventHandle(out: Out<u64>, handle: IpcHandle) =>
        with_device(|state| out.non_null()?.write(state.import_event(handle)?)),

    cuMemExportToShareableHandle(out: Out<i32>, handle: u64, kind: i32, flags: u64) => with_device(|state| {
        check_kind(kind, flags).and(out.non_null())?;
        require(state.virtual_memory.describe(handle)?.1.handle_types == kind)?;
        out.write(state.export_physical(handle)?)
    }),
    cuMemImportFromShareableHandle(out: Out<u64>, descriptor: i32, kind: i32) => with_device(|state| {
        let options = PhysicalOptions { handle_types: kind, hints: [0; 2] };
        check_kind(kind, 0).and(out.non_null())?.write(state.import_physical(descriptor, options)?)
    }),

    cudaMemPoolExportToShareableHandle | cuMemPoolExportToShareableHandle(out: Out<i32>, pool: u64, kind: i32, flags: u32) =>
        with_device(|state| {
            let file = state.pool(pool)?.file.as_ref().ok_or(CudaError::InvalidValue)?;
            check_kind(kind, flags.into()).and(out.non_null())?.write(sharing::export(file)?)
        }),
    cudaMemPoolImportFromShareableHandle | cuMemPoolImportFromShareableHandle(out: Out<u64>, descriptor: i32, kind: i32, flags: u32) =>
        with_device(|state| {
            check_kind(kind, flags.into()).and(out.non_null())?;
            let (file, device) = sharing::open(std::process::id(), descriptor, SharedKind::Pool)?;
            let pool = state.add_pool(device);
            state.pool(pool)?.is_imported = true;
            state.pool(pool)?.file = Some(file.into());
            out.write(pool)
        }),
    cudaMemPoolExportPointer | cuMemPoolExportPointer(out: Out<IpcHandle>, address: u64) =>
        with_device(|state| out.non_null()?.write(state.export_memory(address, true)?)),
    cudaMemPoolImportPointer | cuMemPoolImportPointer(out: Out<u64>, pool: u64, handle: UserPtr<IpcHandle>) =>
        with_device(|state| {
            let handle = handle.read()?;
            let pool = state.pool(pool)?;
            require(pool.is_imported && pool.file.as_ref().is_some_and(|file| file.inode == handle.pool))?;
            out.non_null()?.write(state.import_memory(handle)?)
        }),
}

/// `cudaMemHandleTypePosixFileDescriptor`.
pub const POSIX_DESCRIPTOR: i32 = 1;
/// `cudaIpcMemLazyEnablePeerAccess`.
const LAZY_PEER_ACCESS: u32 = 1;

fn check_kind(kind: i32, flags: u64) -> CudaResult {
    require(kind == POSIX_DESCRIPTOR && flags == 0)
}

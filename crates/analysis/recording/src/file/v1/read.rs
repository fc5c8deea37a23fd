//! Converts what version 1 stores into the types that warpstep works with.
//!
//! When one of those types gains a field, this is where an old recording gets a value for it.

use super::convert_all;
use super::schema::*;
use crate::file::{Chunk, MemoryRole, Record, RecordedLaunch, RecordingHeader};
use warpstep_agent_protocol::capture::LaunchShape;
use warpstep_agent_protocol::{self as live, texture};

impl From<HeaderV1> for RecordingHeader {
    fn from(stored: HeaderV1) -> Self {
        let HeaderV1 { warpstep, command, is_from_hardware, is_snapshots, has_results, devices, seed } = stored;
        Self { warpstep, command, is_from_hardware, is_snapshots, has_results, devices, seed }
    }
}

impl From<RecordV1> for Record {
    fn from(stored: RecordV1) -> Self {
        match stored {
            RecordV1::Gpu(name) => Self::Gpu(name),
            RecordV1::Source { path, text } => Self::Source { path, text: convert_all(text) },
            RecordV1::Module { module, images } => {
                Self::Module { module, images: images.into_iter().map(convert_all).collect() }
            }
            RecordV1::Command(command) => Self::Command(command.into()),
            RecordV1::Host(event) => Self::Host(event.into()),
            RecordV1::Memory { role, address, data } => Self::Memory { role: role.into(), address, data: data.into() },
            RecordV1::Constant { module, name, data } => Self::Constant { module, name, data: data.into() },
            RecordV1::Launch(launch) => Self::Launch(launch.into()),
            RecordV1::Note(text) => Self::Note(text),
            RecordV1::Gap(text) => Self::Gap(text),
            RecordV1::Exit(code) => Self::Exit(code),
        }
    }
}

impl From<ChunkV1> for Chunk {
    fn from(stored: ChunkV1) -> Self {
        match stored {
            ChunkV1::Zeros(size) => Self::Zeros(size),
            ChunkV1::Inline(bytes) => Self::Inline(bytes.0.into()),
            ChunkV1::Stored { frame, size } => Self::Stored { frame, size },
        }
    }
}

impl From<MemoryRoleV1> for MemoryRole {
    fn from(stored: MemoryRoleV1) -> Self {
        match stored {
            MemoryRoleV1::Uploaded => Self::Uploaded,
            MemoryRoleV1::StoredByHost => Self::StoredByHost,
            MemoryRoleV1::Input => Self::Input,
            MemoryRoleV1::Update => Self::Update,
            MemoryRoleV1::Result => Self::Result,
        }
    }
}

impl From<RecordedLaunchV1> for RecordedLaunch {
    fn from(stored: RecordedLaunchV1) -> Self {
        let RecordedLaunchV1 { number, kernel, module, device, shape, workspace, arguments, ending, captured } = stored;
        Self {
            number,
            kernel,
            module,
            device,
            shape: shape.into(),
            workspace,
            arguments: arguments.0.into(),
            ending: ending.into(),
            captured,
        }
    }
}

impl From<ShapeV1> for LaunchShape {
    fn from(stored: ShapeV1) -> Self {
        let ShapeV1 { grid, block, cluster, dynamic_shared, is_cooperative } = stored;
        Self { grid, block, cluster, dynamic_shared, is_cooperative }
    }
}

impl From<EndingV1> for live::LaunchEnding {
    fn from(stored: EndingV1) -> Self {
        match stored {
            EndingV1::Finished => Self::Finished,
            EndingV1::Failed(code) => Self::Failed(code),
            EndingV1::Unfinished => Self::Unfinished,
        }
    }
}

impl From<CommandV1> for live::DeviceCommand {
    fn from(stored: CommandV1) -> Self {
        match stored {
            CommandV1::LoadModule { module, fatbins } => {
                Self::LoadModule { module, fatbins: fatbins.into_iter().map(|image| image.0.into()).collect() }
            }
            CommandV1::Instantiate { module, device } => Self::Instantiate { module, device },
            CommandV1::Allocate { address, allocation } => Self::Allocate { address, allocation: allocation.into() },
            CommandV1::Free { address } => Self::Free { address },
            CommandV1::Write { address, bytes } => Self::Write { address, bytes: bytes.0.into() },
            CommandV1::Copy { to, from } => Self::Copy { to: to.into(), from: from.into() },
            CommandV1::Fill { to, value } => Self::Fill { to: to.into(), value },
            CommandV1::Repeat { to, pattern } => Self::Repeat { to: to.into(), pattern: pattern.0.into() },
            CommandV1::Launch(launch) => Self::Launch(launch.into()),
            CommandV1::SetTexture { handle, texture } => {
                Self::SetTexture { handle, texture: texture.map(|texture| Box::new((*texture).into())) }
            }
            CommandV1::SetStackLimit { device, bytes } => Self::SetStackLimit { device, bytes },
            CommandV1::SetHeapLimit { device, bytes } => Self::SetHeapLimit { device, bytes },
            CommandV1::SetPeerAccess { device, peer, enabled } => Self::SetPeerAccess { device, peer, enabled },
            CommandV1::Reset { device } => Self::Reset { device },
            CommandV1::Place { module, variables } => Self::Place {
                module,
                variables: variables.into_iter().map(|(name, rows)| (name, rows.into())).collect(),
            },
            CommandV1::Restore { to, bytes } => Self::Restore { to: to.into(), bytes: bytes.0.into() },
            CommandV1::Recover => Self::Recover,
            CommandV1::Alias { host, address } => Self::Alias { host, address },
        }
    }
}

impl From<AllocationV1> for live::Allocation {
    fn from(stored: AllocationV1) -> Self {
        let AllocationV1 { size, kind, device } = stored;
        Self { size, kind: kind.into(), device }
    }
}

impl From<MemoryKindV1> for live::MemoryKind {
    fn from(stored: MemoryKindV1) -> Self {
        match stored {
            MemoryKindV1::Device => Self::Device,
            MemoryKindV1::Pinned => Self::Pinned,
            MemoryKindV1::Managed => Self::Managed,
        }
    }
}

impl From<RowsV1> for live::Rows {
    fn from(stored: RowsV1) -> Self {
        let RowsV1 { address, width, pitch, count } = stored;
        Self { address, width, pitch, count }
    }
}

impl From<LaunchCommandV1> for live::LaunchCommand {
    fn from(stored: LaunchCommandV1) -> Self {
        let LaunchCommandV1 { module, device, kernel, grid, block, cluster, workspace, dynamic_shared, arguments } =
            stored;
        Self { module, device, kernel, grid, block, cluster, workspace, dynamic_shared, arguments: arguments.0.into() }
    }
}

impl From<TextureV1> for texture::Texture {
    fn from(stored: TextureV1) -> Self {
        let TextureV1 {
            levels,
            format,
            edges,
            border,
            is_normalized,
            reads_fractions,
            is_filtered,
            blends_levels,
            level_bias,
            level_range,
        } = stored;
        Self {
            levels: convert_all(levels),
            format: format.into(),
            edges: edges.map(Into::into),
            border,
            is_normalized,
            reads_fractions,
            is_filtered,
            blends_levels,
            level_bias,
            level_range,
        }
    }
}

impl From<MipLevelV1> for texture::MipLevel {
    fn from(stored: MipLevelV1) -> Self {
        let MipLevelV1 { address, extent, pitch } = stored;
        Self { address, extent, pitch }
    }
}

impl From<TexelFormatV1> for texture::TexelFormat {
    fn from(stored: TexelFormatV1) -> Self {
        let TexelFormatV1 { kind, channels, bytes } = stored;
        Self { kind: kind.into(), channels, bytes }
    }
}

impl From<ChannelV1> for texture::ChannelKind {
    fn from(stored: ChannelV1) -> Self {
        match stored {
            ChannelV1::Signed => Self::Signed,
            ChannelV1::Unsigned => Self::Unsigned,
            ChannelV1::Float => Self::Float,
        }
    }
}

impl From<EdgeV1> for texture::TextureAddressMode {
    fn from(stored: EdgeV1) -> Self {
        match stored {
            EdgeV1::Wrap => Self::Wrap,
            EdgeV1::Clamp => Self::Clamp,
            EdgeV1::Mirror => Self::Mirror,
            EdgeV1::Border => Self::Border,
        }
    }
}

impl From<HostEventV1> for live::HostEvent {
    fn from(stored: HostEventV1) -> Self {
        match stored {
            HostEventV1::NewCall(call) => Self::NewCall(call.into()),
            HostEventV1::Called(site) => Self::Called(site),
            HostEventV1::Enqueue(stream) => Self::Enqueue(stream.into()),
            HostEventV1::Record { event, stream } => Self::Record { event, stream: stream.into() },
            HostEventV1::Wait { stream, event } => Self::Wait { stream: stream.into(), event },
            HostEventV1::Awaited(awaited) => Self::Awaited(awaited.into()),
            HostEventV1::Download(rows) => Self::Download(rows.into()),
            HostEventV1::Upload(rows) => Self::Upload(rows.into()),
            HostEventV1::Failed { status, attempt } => {
                Self::Failed { status: status.into(), attempt: attempt.map(Into::into) }
            }
            HostEventV1::Operation { operands, is_continuation } => {
                Self::Operation(live::ServedOperation { operands: convert_all(operands), is_continuation })
            }
            HostEventV1::Frame(event) => Self::Frame(event),
            HostEventV1::LookedAtError => Self::LookedAtError,
            HostEventV1::Pool(event) => Self::Pool(event.into()),
            HostEventV1::Shared(rows) => Self::Shared(rows.into()),
            HostEventV1::SawValue(rows) => Self::SawValue(rows.into()),
        }
    }
}

impl From<OperandV1> for live::Operand {
    fn from(OperandV1 { usage, rows, axes }: OperandV1) -> Self {
        let usage = match usage {
            OperandUseV1::Read => live::OperandUse::Read,
            OperandUseV1::Move => live::OperandUse::Move,
            OperandUseV1::Write => live::OperandUse::Write,
        };
        Self { usage, rows: rows.into(), axes }
    }
}

impl From<CallV1> for live::ApiCallSite {
    fn from(stored: CallV1) -> Self {
        let CallV1 { name, stack, drops_result } = stored;
        Self { name, stack: convert_all(stack), drops_result }
    }
}

impl From<ReturnAddressV1> for live::ReturnAddress {
    fn from(stored: ReturnAddressV1) -> Self {
        let ReturnAddressV1 { file, address } = stored;
        Self { file, address }
    }
}

impl From<StreamV1> for live::StreamId {
    fn from(stored: StreamV1) -> Self {
        let StreamV1 { device, handle, is_blocking } = stored;
        Self { device, handle, is_blocking }
    }
}

impl From<AwaitedV1> for live::WaitTarget {
    fn from(stored: AwaitedV1) -> Self {
        match stored {
            AwaitedV1::Stream(stream) => Self::Stream(stream.into()),
            AwaitedV1::Event(event) => Self::Event(event),
            AwaitedV1::Device(device) => Self::Device(device),
        }
    }
}

impl From<AttemptV1> for live::FailedOperation {
    fn from(stored: AttemptV1) -> Self {
        match stored {
            AttemptV1::Argument(text) => Self::Argument(text),
            AttemptV1::Free(address) => Self::Free(address),
            AttemptV1::Reach(rows) => Self::Access(rows.into()),
            AttemptV1::Launch { kernel, grid, block, shared } => {
                Self::Launch { kernel, grid, block, shared, reason: None }
            }
        }
    }
}

impl From<PoolEventV1> for live::PoolEvent {
    fn from(stored: PoolEventV1) -> Self {
        match stored {
            PoolEventV1::Begin { pool, size } => Self::Begin { pool, size },
            PoolEventV1::End(pool) => Self::End(pool),
            PoolEventV1::Reset(pool) => Self::Reset(pool),
            PoolEventV1::Region { address, size } => Self::Region { address, size },
            PoolEventV1::Release(address) => Self::Release(address),
        }
    }
}

impl From<StatusV1> for live::CudaError {
    fn from(stored: StatusV1) -> Self {
        match stored {
            StatusV1::InvalidValue => Self::InvalidValue,
            StatusV1::MemoryAllocation => Self::MemoryAllocation,
            StatusV1::InitializationError => Self::InitializationError,
            StatusV1::InvalidConfiguration => Self::InvalidConfiguration,
            StatusV1::InvalidPitchValue => Self::InvalidPitchValue,
            StatusV1::InvalidSymbol => Self::InvalidSymbol,
            StatusV1::InvalidChannelDescriptor => Self::InvalidChannelDescriptor,
            StatusV1::InvalidMemcpyDirection => Self::InvalidMemcpyDirection,
            StatusV1::InvalidFilterSetting => Self::InvalidFilterSetting,
            StatusV1::InvalidNormSetting => Self::InvalidNormSetting,
            StatusV1::DevicesUnavailable => Self::DevicesUnavailable,
            StatusV1::MissingConfiguration => Self::MissingConfiguration,
            StatusV1::InvalidDeviceFunction => Self::InvalidDeviceFunction,
            StatusV1::InvalidDevice => Self::InvalidDevice,
            StatusV1::InvalidKernelImage => Self::InvalidKernelImage,
            StatusV1::InvalidContext => Self::InvalidContext,
            StatusV1::NoKernelImageForDevice => Self::NoKernelImageForDevice,
            StatusV1::UnsupportedLimit => Self::UnsupportedLimit,
            StatusV1::InvalidPtx => Self::InvalidPtx,
            StatusV1::FileNotFound => Self::FileNotFound,
            StatusV1::InvalidResourceHandle => Self::InvalidResourceHandle,
            StatusV1::IllegalState => Self::IllegalState,
            StatusV1::SymbolNotFound => Self::SymbolNotFound,
            StatusV1::IllegalAddress => Self::IllegalAddress,
            StatusV1::LaunchOutOfResources => Self::LaunchOutOfResources,
            StatusV1::LaunchTimeout => Self::LaunchTimeout,
            StatusV1::PeerAccessAlreadyEnabled => Self::PeerAccessAlreadyEnabled,
            StatusV1::PeerAccessNotEnabled => Self::PeerAccessNotEnabled,
            StatusV1::Assert => Self::Assert,
            StatusV1::HostMemoryAlreadyRegistered => Self::HostMemoryAlreadyRegistered,
            StatusV1::HostMemoryNotRegistered => Self::HostMemoryNotRegistered,
            StatusV1::IllegalInstruction => Self::IllegalInstruction,
            StatusV1::MisalignedAddress => Self::MisalignedAddress,
            StatusV1::InvalidAddressSpace => Self::InvalidAddressSpace,
            StatusV1::InvalidPc => Self::InvalidPc,
            StatusV1::LaunchFailure => Self::LaunchFailure,
            StatusV1::CooperativeLaunchTooLarge => Self::CooperativeLaunchTooLarge,
            StatusV1::NotSupported => Self::NotSupported,
            StatusV1::StreamCaptureUnsupported => Self::StreamCaptureUnsupported,
            StatusV1::StreamCaptureInvalidated => Self::StreamCaptureInvalidated,
            StatusV1::StreamCaptureMerge => Self::StreamCaptureMerge,
            StatusV1::StreamCaptureUnmatched => Self::StreamCaptureUnmatched,
            StatusV1::StreamCaptureUnjoined => Self::StreamCaptureUnjoined,
            StatusV1::StreamCaptureIsolation => Self::StreamCaptureIsolation,
            StatusV1::GraphExecUpdateFailure => Self::GraphExecUpdateFailure,
            StatusV1::InvalidClusterSize => Self::InvalidClusterSize,
            StatusV1::NotReady => Self::NotReady,
            StatusV1::ContextIsDestroyed => Self::ContextIsDestroyed,
            StatusV1::NotPermitted => Self::NotPermitted,
            StatusV1::StreamCaptureImplicit => Self::StreamCaptureImplicit,
            StatusV1::MapBufferObjectFailed => Self::MapBufferObjectFailed,
            StatusV1::PeerAccessUnsupported => Self::PeerAccessUnsupported,
            StatusV1::OperatingSystem => Self::OperatingSystem,
            StatusV1::CapturedEvent => Self::CapturedEvent,
            StatusV1::StreamCaptureWrongThread => Self::StreamCaptureWrongThread,
        }
    }
}

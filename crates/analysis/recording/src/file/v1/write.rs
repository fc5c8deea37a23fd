//! Converts the types that warpstep works with into what version 1 stores.
//!
//! Every field and variant is named, so an addition that version 1 cannot hold fails to compile here.

use super::convert_all;
use super::schema::*;
use crate::file::{Chunk, MemoryRole, Record, RecordedLaunch, RecordingHeader};
use warpstep_agent_protocol::capture::LaunchShape;
use warpstep_agent_protocol::{self as live, texture};

impl From<RecordingHeader> for HeaderV1 {
    fn from(value: RecordingHeader) -> Self {
        let RecordingHeader { warpstep, command, is_from_hardware, is_snapshots, has_results, devices, seed } = value;
        Self { warpstep, command, is_from_hardware, is_snapshots, has_results, devices, seed }
    }
}

impl From<Record> for RecordV1 {
    fn from(value: Record) -> Self {
        match value {
            Record::Gpu(name) => Self::Gpu(name),
            Record::Source { path, text } => Self::Source { path, text: convert_all(text) },
            Record::Module { module, images } => {
                Self::Module { module, images: images.into_iter().map(convert_all).collect() }
            }
            Record::Command(command) => Self::Command(command.into()),
            Record::Host(event) => Self::Host(event.into()),
            Record::Memory { role, address, data } => Self::Memory { role: role.into(), address, data: data.into() },
            Record::Constant { module, name, data } => Self::Constant { module, name, data: data.into() },
            Record::Launch(launch) => Self::Launch(launch.into()),
            Record::Note(text) => Self::Note(text),
            Record::Gap(text) => Self::Gap(text),
            Record::Exit(code) => Self::Exit(code),
        }
    }
}

impl From<Chunk> for ChunkV1 {
    fn from(value: Chunk) -> Self {
        match value {
            Chunk::Zeros(size) => Self::Zeros(size),
            Chunk::Inline(bytes) => Self::Inline(Bytes(bytes.into_vec())),
            Chunk::Stored { frame, size } => Self::Stored { frame, size },
        }
    }
}

impl From<MemoryRole> for MemoryRoleV1 {
    fn from(value: MemoryRole) -> Self {
        match value {
            MemoryRole::Uploaded => Self::Uploaded,
            MemoryRole::StoredByHost => Self::StoredByHost,
            MemoryRole::Input => Self::Input,
            MemoryRole::Update => Self::Update,
            MemoryRole::Result => Self::Result,
        }
    }
}

impl From<RecordedLaunch> for RecordedLaunchV1 {
    fn from(value: RecordedLaunch) -> Self {
        let RecordedLaunch { number, kernel, module, device, shape, workspace, arguments, ending, captured } = value;
        Self {
            number,
            kernel,
            module,
            device,
            shape: shape.into(),
            workspace,
            arguments: Bytes(arguments.into_vec()),
            ending: ending.into(),
            captured,
        }
    }
}

impl From<LaunchShape> for ShapeV1 {
    fn from(value: LaunchShape) -> Self {
        let LaunchShape { grid, block, cluster, dynamic_shared, is_cooperative } = value;
        Self { grid, block, cluster, dynamic_shared, is_cooperative }
    }
}

impl From<live::LaunchEnding> for EndingV1 {
    fn from(value: live::LaunchEnding) -> Self {
        match value {
            live::LaunchEnding::Finished => Self::Finished,
            live::LaunchEnding::Failed(code) => Self::Failed(code),
            live::LaunchEnding::Unfinished => Self::Unfinished,
        }
    }
}

impl From<live::DeviceCommand> for CommandV1 {
    fn from(value: live::DeviceCommand) -> Self {
        match value {
            live::DeviceCommand::LoadModule { module, fatbins } => {
                Self::LoadModule { module, fatbins: fatbins.into_iter().map(|image| Bytes(image.into_vec())).collect() }
            }
            live::DeviceCommand::Instantiate { module, device } => Self::Instantiate { module, device },
            live::DeviceCommand::Allocate { address, allocation } => {
                Self::Allocate { address, allocation: allocation.into() }
            }
            live::DeviceCommand::Free { address } => Self::Free { address },
            live::DeviceCommand::Write { address, bytes } => Self::Write { address, bytes: Bytes(bytes.into_vec()) },
            live::DeviceCommand::Copy { to, from } => Self::Copy { to: to.into(), from: from.into() },
            live::DeviceCommand::Fill { to, value } => Self::Fill { to: to.into(), value },
            live::DeviceCommand::Repeat { to, pattern } => {
                Self::Repeat { to: to.into(), pattern: Bytes(pattern.into_vec()) }
            }
            live::DeviceCommand::Launch(launch) => Self::Launch(launch.into()),
            live::DeviceCommand::SetTexture { handle, texture } => {
                Self::SetTexture { handle, texture: texture.map(|texture| Box::new((*texture).into())) }
            }
            live::DeviceCommand::SetStackLimit { device, bytes } => Self::SetStackLimit { device, bytes },
            live::DeviceCommand::SetHeapLimit { device, bytes } => Self::SetHeapLimit { device, bytes },
            live::DeviceCommand::SetPeerAccess { device, peer, enabled } => {
                Self::SetPeerAccess { device, peer, enabled }
            }
            live::DeviceCommand::Reset { device } => Self::Reset { device },
            live::DeviceCommand::Place { module, variables } => Self::Place {
                module,
                variables: variables.into_iter().map(|(name, rows)| (name, rows.into())).collect(),
            },
            live::DeviceCommand::Restore { to, bytes } => {
                Self::Restore { to: to.into(), bytes: Bytes(bytes.into_vec()) }
            }
            live::DeviceCommand::Recover => Self::Recover,
            live::DeviceCommand::Alias { host, address } => Self::Alias { host, address },
        }
    }
}

impl From<live::Allocation> for AllocationV1 {
    fn from(value: live::Allocation) -> Self {
        let live::Allocation { size, kind, device } = value;
        Self { size, kind: kind.into(), device }
    }
}

impl From<live::MemoryKind> for MemoryKindV1 {
    fn from(value: live::MemoryKind) -> Self {
        match value {
            live::MemoryKind::Device => Self::Device,
            live::MemoryKind::Pinned => Self::Pinned,
            live::MemoryKind::Managed => Self::Managed,
        }
    }
}

impl From<live::Rows> for RowsV1 {
    fn from(value: live::Rows) -> Self {
        let live::Rows { address, width, pitch, count } = value;
        Self { address, width, pitch, count }
    }
}

impl From<live::LaunchCommand> for LaunchCommandV1 {
    fn from(value: live::LaunchCommand) -> Self {
        let live::LaunchCommand { module, device, kernel, grid, block, cluster, workspace, dynamic_shared, arguments } =
            value;
        Self {
            module,
            device,
            kernel,
            grid,
            block,
            cluster,
            workspace,
            dynamic_shared,
            arguments: Bytes(arguments.into_vec()),
        }
    }
}

impl From<texture::Texture> for TextureV1 {
    fn from(value: texture::Texture) -> Self {
        let texture::Texture {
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
        } = value;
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

impl From<texture::MipLevel> for MipLevelV1 {
    fn from(value: texture::MipLevel) -> Self {
        let texture::MipLevel { address, extent, pitch } = value;
        Self { address, extent, pitch }
    }
}

impl From<texture::TexelFormat> for TexelFormatV1 {
    fn from(value: texture::TexelFormat) -> Self {
        let texture::TexelFormat { kind, channels, bytes } = value;
        Self { kind: kind.into(), channels, bytes }
    }
}

impl From<texture::ChannelKind> for ChannelV1 {
    fn from(value: texture::ChannelKind) -> Self {
        match value {
            texture::ChannelKind::Signed => Self::Signed,
            texture::ChannelKind::Unsigned => Self::Unsigned,
            texture::ChannelKind::Float => Self::Float,
        }
    }
}

impl From<texture::TextureAddressMode> for EdgeV1 {
    fn from(value: texture::TextureAddressMode) -> Self {
        match value {
            texture::TextureAddressMode::Wrap => Self::Wrap,
            texture::TextureAddressMode::Clamp => Self::Clamp,
            texture::TextureAddressMode::Mirror => Self::Mirror,
            texture::TextureAddressMode::Border => Self::Border,
        }
    }
}

impl From<live::HostEvent> for HostEventV1 {
    fn from(value: live::HostEvent) -> Self {
        match value {
            live::HostEvent::NewCall(call) => Self::NewCall(call.into()),
            live::HostEvent::Called(site) => Self::Called(site),
            live::HostEvent::Enqueue(stream) => Self::Enqueue(stream.into()),
            live::HostEvent::Record { event, stream } => Self::Record { event, stream: stream.into() },
            live::HostEvent::Wait { stream, event } => Self::Wait { stream: stream.into(), event },
            live::HostEvent::Awaited(awaited) => Self::Awaited(awaited.into()),
            live::HostEvent::Download(rows) => Self::Download(rows.into()),
            live::HostEvent::Upload(rows) => Self::Upload(rows.into()),
            live::HostEvent::Failed { status, attempt } => {
                Self::Failed { status: status.into(), attempt: attempt.map(Into::into) }
            }
            live::HostEvent::Operation(live::ServedOperation { operands, is_continuation }) => {
                Self::Operation { operands: convert_all(operands), is_continuation }
            }
            live::HostEvent::Frame(event) => Self::Frame(event),
            live::HostEvent::Test(_) => unreachable!("a replay runs no tests"),
            live::HostEvent::LookedAtError => Self::LookedAtError,
            live::HostEvent::Pool(event) => Self::Pool(event.into()),
            live::HostEvent::Shared(rows) => Self::Shared(rows.into()),
            live::HostEvent::SawValue(rows) => Self::SawValue(rows.into()),
            live::HostEvent::Continues { site, .. } => Self::from(live::HostEvent::Called(site)),
            live::HostEvent::MayStartEarly => unreachable!("a recording keeps launches in the order of their stream"),
        }
    }
}

impl From<live::Operand> for OperandV1 {
    fn from(live::Operand { usage, rows, axes }: live::Operand) -> Self {
        let usage = match usage {
            live::OperandUse::Read => OperandUseV1::Read,
            live::OperandUse::Move => OperandUseV1::Move,
            live::OperandUse::Write => OperandUseV1::Write,
        };
        Self { usage, rows: rows.into(), axes }
    }
}

impl From<live::ApiCallSite> for CallV1 {
    fn from(value: live::ApiCallSite) -> Self {
        let live::ApiCallSite { name, stack, drops_result } = value;
        Self { name, stack: convert_all(stack), drops_result }
    }
}

impl From<live::ReturnAddress> for ReturnAddressV1 {
    fn from(value: live::ReturnAddress) -> Self {
        let live::ReturnAddress { file, address } = value;
        Self { file, address }
    }
}

impl From<live::StreamId> for StreamV1 {
    fn from(value: live::StreamId) -> Self {
        let live::StreamId { device, handle, is_blocking } = value;
        Self { device, handle, is_blocking }
    }
}

impl From<live::WaitTarget> for AwaitedV1 {
    fn from(value: live::WaitTarget) -> Self {
        match value {
            live::WaitTarget::Stream(stream) => Self::Stream(stream.into()),
            live::WaitTarget::Event(event) => Self::Event(event),
            live::WaitTarget::Device(device) => Self::Device(device),
        }
    }
}

impl From<live::FailedOperation> for AttemptV1 {
    fn from(value: live::FailedOperation) -> Self {
        match value {
            live::FailedOperation::Argument(text) => Self::Argument(text),
            live::FailedOperation::Free(address) => Self::Free(address),
            live::FailedOperation::Access(rows) => Self::Reach(rows.into()),
            live::FailedOperation::Launch { kernel, grid, block, shared, .. } => {
                Self::Launch { kernel, grid, block, shared }
            }
        }
    }
}

impl From<live::PoolEvent> for PoolEventV1 {
    fn from(value: live::PoolEvent) -> Self {
        match value {
            live::PoolEvent::Begin { pool, size } => Self::Begin { pool, size },
            live::PoolEvent::End(pool) => Self::End(pool),
            live::PoolEvent::Reset(pool) => Self::Reset(pool),
            live::PoolEvent::Region { address, size } => Self::Region { address, size },
            live::PoolEvent::Release(address) => Self::Release(address),
        }
    }
}

impl From<live::CudaError> for StatusV1 {
    fn from(value: live::CudaError) -> Self {
        match value {
            live::CudaError::InvalidValue => Self::InvalidValue,
            live::CudaError::MemoryAllocation => Self::MemoryAllocation,
            live::CudaError::InitializationError => Self::InitializationError,
            live::CudaError::InvalidConfiguration => Self::InvalidConfiguration,
            live::CudaError::InvalidPitchValue => Self::InvalidPitchValue,
            live::CudaError::InvalidSymbol => Self::InvalidSymbol,
            live::CudaError::InvalidChannelDescriptor => Self::InvalidChannelDescriptor,
            live::CudaError::InvalidMemcpyDirection => Self::InvalidMemcpyDirection,
            live::CudaError::InvalidFilterSetting => Self::InvalidFilterSetting,
            live::CudaError::InvalidNormSetting => Self::InvalidNormSetting,
            live::CudaError::DevicesUnavailable => Self::DevicesUnavailable,
            live::CudaError::MissingConfiguration => Self::MissingConfiguration,
            live::CudaError::InvalidDeviceFunction => Self::InvalidDeviceFunction,
            live::CudaError::InvalidDevice => Self::InvalidDevice,
            live::CudaError::InvalidKernelImage => Self::InvalidKernelImage,
            live::CudaError::InvalidContext => Self::InvalidContext,
            live::CudaError::NoKernelImageForDevice => Self::NoKernelImageForDevice,
            live::CudaError::UnsupportedLimit => Self::UnsupportedLimit,
            live::CudaError::InvalidPtx => Self::InvalidPtx,
            live::CudaError::FileNotFound => Self::FileNotFound,
            live::CudaError::InvalidResourceHandle => Self::InvalidResourceHandle,
            live::CudaError::IllegalState => Self::IllegalState,
            live::CudaError::SymbolNotFound => Self::SymbolNotFound,
            live::CudaError::IllegalAddress => Self::IllegalAddress,
            live::CudaError::LaunchOutOfResources => Self::LaunchOutOfResources,
            live::CudaError::LaunchTimeout => Self::LaunchTimeout,
            live::CudaError::PeerAccessAlreadyEnabled => Self::PeerAccessAlreadyEnabled,
            live::CudaError::PeerAccessNotEnabled => Self::PeerAccessNotEnabled,
            live::CudaError::Assert => Self::Assert,
            live::CudaError::HostMemoryAlreadyRegistered => Self::HostMemoryAlreadyRegistered,
            live::CudaError::HostMemoryNotRegistered => Self::HostMemoryNotRegistered,
            live::CudaError::IllegalInstruction => Self::IllegalInstruction,
            live::CudaError::MisalignedAddress => Self::MisalignedAddress,
            live::CudaError::InvalidAddressSpace => Self::InvalidAddressSpace,
            live::CudaError::InvalidPc => Self::InvalidPc,
            live::CudaError::LaunchFailure => Self::LaunchFailure,
            live::CudaError::CooperativeLaunchTooLarge => Self::CooperativeLaunchTooLarge,
            live::CudaError::NotSupported => Self::NotSupported,
            live::CudaError::StreamCaptureUnsupported => Self::StreamCaptureUnsupported,
            live::CudaError::StreamCaptureInvalidated => Self::StreamCaptureInvalidated,
            live::CudaError::StreamCaptureMerge => Self::StreamCaptureMerge,
            live::CudaError::StreamCaptureUnmatched => Self::StreamCaptureUnmatched,
            live::CudaError::StreamCaptureUnjoined => Self::StreamCaptureUnjoined,
            live::CudaError::StreamCaptureIsolation => Self::StreamCaptureIsolation,
            live::CudaError::GraphExecUpdateFailure => Self::GraphExecUpdateFailure,
            live::CudaError::InvalidClusterSize => Self::InvalidClusterSize,
            live::CudaError::NotReady => Self::NotReady,
            live::CudaError::ContextIsDestroyed => Self::ContextIsDestroyed,
            live::CudaError::NotPermitted => Self::NotPermitted,
            live::CudaError::StreamCaptureImplicit => Self::StreamCaptureImplicit,
            live::CudaError::MapBufferObjectFailed => Self::MapBufferObjectFailed,
            live::CudaError::PeerAccessUnsupported => Self::PeerAccessUnsupported,
            live::CudaError::OperatingSystem => Self::OperatingSystem,
            live::CudaError::CapturedEvent => Self::CapturedEvent,
            live::CudaError::StreamCaptureWrongThread => Self::StreamCaptureWrongThread,
        }
    }
}

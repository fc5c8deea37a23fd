//! Converts the types that warpstep works with into what version 1 stores.
//!
//! Every field and variant is named, so an addition that version 1 cannot hold fails to compile here.

use super::convert_all;
use super::schema::*;
use crate::file::{Chunk, Header, Launch, MemoryRole, Record};
use warpstep_agent_protocol::capture::Shape;
use warpstep_agent_protocol::{self as live, texture};

impl From<Header> for HeaderV1 {
    fn from(value: Header) -> Self {
        let Header { warpstep, command, is_from_hardware, is_snapshots, has_results, devices, seed } = value;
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

impl From<Launch> for RecordedLaunchV1 {
    fn from(value: Launch) -> Self {
        let Launch { number, kernel, module, device, shape, workspace, arguments, ending, captured } = value;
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

impl From<Shape> for ShapeV1 {
    fn from(value: Shape) -> Self {
        let Shape { grid, block, cluster, dynamic_shared, is_cooperative } = value;
        Self { grid, block, cluster, dynamic_shared, is_cooperative }
    }
}

impl From<live::Ending> for EndingV1 {
    fn from(value: live::Ending) -> Self {
        match value {
            live::Ending::Finished => Self::Finished,
            live::Ending::Failed(code) => Self::Failed(code),
            live::Ending::Unfinished => Self::Unfinished,
        }
    }
}

impl From<live::Command> for CommandV1 {
    fn from(value: live::Command) -> Self {
        match value {
            live::Command::LoadModule { module, fatbins } => {
                Self::LoadModule { module, fatbins: fatbins.into_iter().map(|image| Bytes(image.into_vec())).collect() }
            }
            live::Command::Instantiate { module, device } => Self::Instantiate { module, device },
            live::Command::Allocate { address, allocation } => {
                Self::Allocate { address, allocation: allocation.into() }
            }
            live::Command::Free { address } => Self::Free { address },
            live::Command::Write { address, bytes } => Self::Write { address, bytes: Bytes(bytes.into_vec()) },
            live::Command::Copy { to, from } => Self::Copy { to: to.into(), from: from.into() },
            live::Command::Fill { to, value } => Self::Fill { to: to.into(), value },
            live::Command::Repeat { to, pattern } => Self::Repeat { to: to.into(), pattern: Bytes(pattern.into_vec()) },
            live::Command::Launch(launch) => Self::Launch(launch.into()),
            live::Command::SetTexture { handle, texture } => {
                Self::SetTexture { handle, texture: texture.map(|texture| Box::new((*texture).into())) }
            }
            live::Command::SetStackLimit { device, bytes } => Self::SetStackLimit { device, bytes },
            live::Command::SetHeapLimit { device, bytes } => Self::SetHeapLimit { device, bytes },
            live::Command::SetPeerAccess { device, peer, enabled } => Self::SetPeerAccess { device, peer, enabled },
            live::Command::Reset { device } => Self::Reset { device },
            live::Command::Place { module, variables } => Self::Place {
                module,
                variables: variables.into_iter().map(|(name, rows)| (name, rows.into())).collect(),
            },
            live::Command::Restore { to, bytes } => Self::Restore { to: to.into(), bytes: Bytes(bytes.into_vec()) },
            live::Command::Recover => Self::Recover,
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

impl From<live::Launch> for LaunchCommandV1 {
    fn from(value: live::Launch) -> Self {
        let live::Launch { module, device, kernel, grid, block, cluster, workspace, dynamic_shared, arguments } = value;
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

impl From<texture::Image> for MipLevelV1 {
    fn from(value: texture::Image) -> Self {
        let texture::Image { address, extent, pitch } = value;
        Self { address, extent, pitch }
    }
}

impl From<texture::Format> for TexelFormatV1 {
    fn from(value: texture::Format) -> Self {
        let texture::Format { kind, channels, bytes } = value;
        Self { kind: kind.into(), channels, bytes }
    }
}

impl From<texture::Channel> for ChannelV1 {
    fn from(value: texture::Channel) -> Self {
        match value {
            texture::Channel::Signed => Self::Signed,
            texture::Channel::Unsigned => Self::Unsigned,
            texture::Channel::Float => Self::Float,
        }
    }
}

impl From<texture::Edge> for EdgeV1 {
    fn from(value: texture::Edge) -> Self {
        match value {
            texture::Edge::Wrap => Self::Wrap,
            texture::Edge::Clamp => Self::Clamp,
            texture::Edge::Mirror => Self::Mirror,
            texture::Edge::Border => Self::Border,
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
            live::HostEvent::LookedAtError => Self::LookedAtError,
            live::HostEvent::Pool(event) => Self::Pool(event.into()),
        }
    }
}

impl From<live::Call> for CallV1 {
    fn from(value: live::Call) -> Self {
        let live::Call { name, stack, drops_result } = value;
        Self { name, stack: convert_all(stack), drops_result }
    }
}

impl From<live::ReturnAddress> for ReturnAddressV1 {
    fn from(value: live::ReturnAddress) -> Self {
        let live::ReturnAddress { file, address } = value;
        Self { file, address }
    }
}

impl From<live::Stream> for StreamV1 {
    fn from(value: live::Stream) -> Self {
        let live::Stream { device, handle, is_blocking } = value;
        Self { device, handle, is_blocking }
    }
}

impl From<live::Awaited> for AwaitedV1 {
    fn from(value: live::Awaited) -> Self {
        match value {
            live::Awaited::Stream(stream) => Self::Stream(stream.into()),
            live::Awaited::Event(event) => Self::Event(event),
            live::Awaited::Device(device) => Self::Device(device),
        }
    }
}

impl From<live::Attempt> for AttemptV1 {
    fn from(value: live::Attempt) -> Self {
        match value {
            live::Attempt::Free(address) => Self::Free(address),
            live::Attempt::Reach(rows) => Self::Reach(rows.into()),
            live::Attempt::Launch { kernel, grid, block, shared } => Self::Launch { kernel, grid, block, shared },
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

impl From<live::Status> for StatusV1 {
    fn from(value: live::Status) -> Self {
        match value {
            live::Status::InvalidValue => Self::InvalidValue,
            live::Status::MemoryAllocation => Self::MemoryAllocation,
            live::Status::InitializationError => Self::InitializationError,
            live::Status::InvalidConfiguration => Self::InvalidConfiguration,
            live::Status::InvalidPitchValue => Self::InvalidPitchValue,
            live::Status::InvalidSymbol => Self::InvalidSymbol,
            live::Status::InvalidChannelDescriptor => Self::InvalidChannelDescriptor,
            live::Status::InvalidMemcpyDirection => Self::InvalidMemcpyDirection,
            live::Status::InvalidFilterSetting => Self::InvalidFilterSetting,
            live::Status::InvalidNormSetting => Self::InvalidNormSetting,
            live::Status::DevicesUnavailable => Self::DevicesUnavailable,
            live::Status::MissingConfiguration => Self::MissingConfiguration,
            live::Status::InvalidDeviceFunction => Self::InvalidDeviceFunction,
            live::Status::InvalidDevice => Self::InvalidDevice,
            live::Status::InvalidKernelImage => Self::InvalidKernelImage,
            live::Status::InvalidContext => Self::InvalidContext,
            live::Status::NoKernelImageForDevice => Self::NoKernelImageForDevice,
            live::Status::UnsupportedLimit => Self::UnsupportedLimit,
            live::Status::InvalidPtx => Self::InvalidPtx,
            live::Status::FileNotFound => Self::FileNotFound,
            live::Status::InvalidResourceHandle => Self::InvalidResourceHandle,
            live::Status::IllegalState => Self::IllegalState,
            live::Status::SymbolNotFound => Self::SymbolNotFound,
            live::Status::IllegalAddress => Self::IllegalAddress,
            live::Status::LaunchOutOfResources => Self::LaunchOutOfResources,
            live::Status::LaunchTimeout => Self::LaunchTimeout,
            live::Status::PeerAccessAlreadyEnabled => Self::PeerAccessAlreadyEnabled,
            live::Status::PeerAccessNotEnabled => Self::PeerAccessNotEnabled,
            live::Status::Assert => Self::Assert,
            live::Status::HostMemoryAlreadyRegistered => Self::HostMemoryAlreadyRegistered,
            live::Status::HostMemoryNotRegistered => Self::HostMemoryNotRegistered,
            live::Status::IllegalInstruction => Self::IllegalInstruction,
            live::Status::MisalignedAddress => Self::MisalignedAddress,
            live::Status::InvalidAddressSpace => Self::InvalidAddressSpace,
            live::Status::InvalidPc => Self::InvalidPc,
            live::Status::LaunchFailure => Self::LaunchFailure,
            live::Status::CooperativeLaunchTooLarge => Self::CooperativeLaunchTooLarge,
            live::Status::NotSupported => Self::NotSupported,
            live::Status::StreamCaptureUnsupported => Self::StreamCaptureUnsupported,
            live::Status::StreamCaptureInvalidated => Self::StreamCaptureInvalidated,
            live::Status::StreamCaptureMerge => Self::StreamCaptureMerge,
            live::Status::StreamCaptureUnmatched => Self::StreamCaptureUnmatched,
            live::Status::StreamCaptureUnjoined => Self::StreamCaptureUnjoined,
            live::Status::StreamCaptureIsolation => Self::StreamCaptureIsolation,
            live::Status::GraphExecUpdateFailure => Self::GraphExecUpdateFailure,
            live::Status::InvalidClusterSize => Self::InvalidClusterSize,
        }
    }
}

//! Plays the host program. It turns each `// host:` directive into the commands and events that the agent would send.

use crate::file::{Directive, TestFile, number};
use anyhow::{Context, Result, anyhow, bail};
use std::collections::HashMap;
use warpstep_agent_protocol::texture::{ChannelKind, MipLevel, TexelFormat, Texture};
use warpstep_agent_protocol::{
    Allocation, ApiCallSite, CudaError, DeviceCommand, FailedOperation, HostEvent, LaunchCommand, MemoryKind, Rows,
    StreamId, WaitTarget, arena,
};
use warpstep_gpu_interface::FaultCause;
use warpstep_interpreter::{LaunchStop, Observer, OtherWriters};
use warpstep_ir::Pc;
use warpstep_virtual_gpu::{AdvanceOptions, ExecutionOptions, Machine};

/// Allocations lie this far apart, so that an overrun of one does not reach the next.
const SPACING: u64 = 1 << 20;

pub struct Host {
    machine: Machine,
    /// The addresses of allocations and the handles of textures, by name.
    names: HashMap<String, u64>,
    stream: StreamId,
    calls: u32,
    /// Whether launches are screened, which is right only if all work is in one stream.
    pub screens: bool,
}

impl Host {
    pub const CODE_BASE: Pc = Pc(1 << 45);

    pub fn new(ptx: String, is_checked: bool, observer: Option<Box<dyn Observer>>) -> Result<Host> {
        let mut machine = Machine::new(
            1,
            Host::CODE_BASE,
            ExecutionOptions { threads: 1, is_checked, ..ExecutionOptions::default() },
        )?;
        machine.observer = observer;
        machine.apply(&DeviceCommand::LoadModule { module: 0, fatbins: vec![ptx.into_bytes().into()] })?;
        machine.apply(&DeviceCommand::Instantiate { module: 0, device: 0 })?;
        Ok(Host { machine, names: HashMap::new(), stream: StreamId::default(), calls: 0, screens: false })
    }

    /// Returns the cause, if the directive is a launch that faults.
    pub fn run(&mut self, file: &TestFile, directive: &Directive) -> Result<Option<FaultCause>> {
        let words: Vec<_> = directive.text.split_whitespace().collect();
        self.call(file, &words).with_context(|| format!("line {}", directive.line))?;
        if self.screens && self.machine.can_screen() {
            self.machine.begin_screening();
        }
        while self.machine.is_running() {
            if let Some(LaunchStop::Fault(fault)) =
                self.machine.advance(AdvanceOptions { other_writers: OtherWriters::NONE, ..AdvanceOptions::default() })
            {
                self.machine.fail(&fault.cause);
                self.machine.apply(&DeviceCommand::Recover)?;
                return Ok(Some(fault.cause));
            }
        }
        Ok(None)
    }

    pub fn exit(&mut self) {
        self.machine.observer.iter_mut().for_each(|observer| observer.process_ended());
    }

    pub fn variable(&self, name: &str) -> Result<Vec<u8>> {
        let rows = self.machine.describe_variable(0, 0, name).map_err(|status| anyhow!("{name}: {status:?}"))?;
        let mut bytes = vec![0; rows.width as usize];
        self.machine.memory.read(rows.address, &mut bytes);
        Ok(bytes)
    }

    fn call(&mut self, file: &TestFile, words: &[&str]) -> Result<()> {
        match *words {
            ["alloc", name, size] => {
                self.begin_call("cudaMalloc");
                let address = self.define(name);
                let allocation = Allocation { size: number(size, 8)?, kind: MemoryKind::Device, device: 0 };
                self.machine.apply(&DeviceCommand::Allocate { address, allocation })?;
            }
            ["free", name] => {
                self.begin_call("cudaFree");
                self.notify(HostEvent::Awaited(WaitTarget::Device(0)));
                self.machine.apply(&DeviceCommand::Free { address: self.value(name, 8)? })?;
            }
            ["write", name, ref words @ ..] => {
                let words: Result<Vec<_>> =
                    words.iter().map(|word| Ok((number(word, 4)? as u32).to_le_bytes())).collect();
                self.enqueue(
                    "cudaMemcpyAsync",
                    DeviceCommand::Write { address: self.value(name, 8)?, bytes: words?.concat().into() },
                )?;
            }
            ["texture", name, memory, width] => {
                let handle = self.define(name);
                let width = number(width, 8)?;
                let texture = Texture {
                    levels: vec![MipLevel { address: self.value(memory, 8)?, extent: [width, 1, 1], pitch: 4 * width }],
                    format: TexelFormat { kind: ChannelKind::Unsigned, channels: 1, bytes: 4 },
                    ..Texture::default()
                };
                self.machine.apply(&DeviceCommand::SetTexture { handle, texture: Some(texture.into()) })?;
            }
            ["stream", handle] => self.stream.handle = number(handle, 8)?,
            ["launch", name, blocks, threads, ref values @ ..] => {
                let kernel = file.module.functions.iter().position(|function| function.name == name);
                let kernel = kernel.with_context(|| format!("there is no kernel {name}"))?;
                let function = &file.module.functions[kernel];
                let mut arguments = Vec::new();
                for ((parameter, offset), value) in
                    function.parameters.iter().zip(function.parameter_layout().0).zip(values)
                {
                    arguments.resize(offset as usize, 0);
                    arguments
                        .extend(&self.value(value, parameter.size as u32)?.to_le_bytes()[..parameter.size as usize]);
                }
                let launch = LaunchCommand {
                    module: 0,
                    device: 0,
                    kernel: kernel as u32,
                    grid: [blocks.parse()?, 1, 1],
                    block: [threads.parse()?, 1, 1],
                    cluster: function.cluster,
                    workspace: 0,
                    dynamic_shared: 0,
                    arguments: arguments.into(),
                };
                self.enqueue("cudaLaunchKernel", DeviceCommand::Launch(launch))?;
            }
            ["failed", "free", name] => self.fail("cudaFree", Some(FailedOperation::Free(self.value(name, 8)?))),
            ["failed", "copy", name, size] => {
                let rows = Rows::single(self.value(name, 8)?, number(size, 8)?);
                self.fail("cudaMemcpy", Some(FailedOperation::Access(rows)));
            }
            ["failed", call] => self.fail(call, None),
            _ => bail!("`{}` is not a host directive", words.join(" ")),
        }
        Ok(())
    }

    fn define(&mut self, name: &str) -> u64 {
        let address = arena::DEVICE.start + self.names.len() as u64 * SPACING;
        *self.names.entry(name.into()).or_insert(address)
    }

    fn value(&self, word: &str, size: u32) -> Result<u64> {
        self.names.get(word).copied().map_or_else(|| number(word, size), Ok)
    }

    fn notify(&mut self, event: HostEvent) {
        self.machine.observer.iter_mut().for_each(|observer| observer.host_event(&event, &self.machine.memory));
    }

    fn begin_call(&mut self, name: &str) {
        self.notify(HostEvent::NewCall(ApiCallSite { name: name.into(), stack: Vec::new(), drops_result: true }));
        self.notify(HostEvent::Called(self.calls));
        self.calls += 1;
    }

    fn enqueue(&mut self, call: &str, command: DeviceCommand) -> Result<()> {
        self.begin_call(call);
        self.notify(HostEvent::Enqueue(self.stream));
        Ok(self.machine.apply(&command)?)
    }

    fn fail(&mut self, call: &str, attempt: Option<FailedOperation>) {
        self.begin_call(call);
        self.notify(HostEvent::Failed { status: CudaError::InvalidValue, attempt });
    }
}

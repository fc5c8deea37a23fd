//! Checks what the host does: copies, frees, failed calls and leaks.

use crate::Checker;
use crate::alarm::Party;
use crate::heap::{Life, kind_name};
use crate::host_code::{drops_result, find_in_sources};
use crate::kinds::Kind;
use crate::overflow::Spill;
use crate::report::Draft;
use crate::shadow::{MAX_ACTOR, Record, Settled, Use};
use crate::streams::Operation;
use warpstep_agent_protocol::{Attempt, Command, HostEvent, Rows, Status, arena, limits};
use warpstep_gpu_interface::{BadAccess, Dim3, Direction, Side, Space};
use warpstep_symbols::words::{counted, describe_position};
use warpstep_symbols::{Symbols, plain_name};
use warpstep_virtual_gpu::{Memory, ir};

pub const STREAM_ADVICE: &str =
    "neither waits for the other: use one stream, cudaStreamWaitEvent, or cudaStreamSynchronize between them";

fn position(address: u64, memory: &Memory) -> (String, Option<u64>) {
    let nearest = memory.nearest(address, !0);
    let start = nearest.as_ref().map(|extent| extent.start);
    (
        describe_position(&BadAccess { direction: Direction::Read, space: Space::Global, address, size: 1, nearest }),
        start,
    )
}

fn launch_problem(grid: Dim3, block: Dim3, shared: u64) -> String {
    let shape =
        format!("the grid is {grid} and each block {block}, with {} of dynamic shared memory", counted(shared, "byte"));
    match block.count() {
        threads if threads > limits::THREADS_PER_BLOCK.into() => {
            format!("{shape}; a block may have {} threads, not {threads}", limits::THREADS_PER_BLOCK)
        }
        _ if shared > limits::SHARED_PER_BLOCK => format!("{shape}; more than 48 KiB needs cudaFuncSetAttribute"),
        _ => shape,
    }
}

impl Checker {
    pub(crate) fn hear(&mut self, event: &HostEvent, memory: &Memory) {
        match *event {
            HostEvent::NewCall(ref call) => self.calls.push(call.clone()),
            HostEvent::Called(call) => {
                (self.call, self.is_enqueued) = (Some(call).filter(|&call| (call as usize) < self.calls.len()), false)
            }
            HostEvent::Enqueue(stream) => {
                self.streams.enqueue(stream);
                self.is_enqueued = true;
            }
            HostEvent::Record { event, stream } => self.streams.record(event, stream),
            HostEvent::Wait { stream, event } => self.streams.wait(stream, event),
            HostEvent::Awaited(awaited) => self.streams.awaited(awaited),
            HostEvent::Upload(to) => self.transfer(Some(to), None, memory),
            HostEvent::Download(from) => self.transfer(None, Some(from), memory),
            HostEvent::Failed { status, ref attempt } => self.failed(status, attempt.as_ref(), memory),
            HostEvent::LookedAtError => self.unheeded.clear(),
            HostEvent::Pool(event) => {
                let fresh = self
                    .heap
                    .change_pool(event)
                    .filter(|bytes| arena::DEVICE.contains(&bytes.start) && !bytes.is_empty());
                fresh.into_iter().for_each(|bytes| self.global.set_written(bytes, false));
            }
        }
    }

    pub(crate) fn obey(&mut self, command: &Command, memory: &Memory) {
        match *command {
            Command::Allocate { address, allocation } => {
                _ = self.heap.live.insert(address, Life { allocation, made_by: self.call, freed_by: None })
            }
            Command::Free { address } => {
                let Some(life) = self.heap.free(address, self.call) else { return };
                self.note_shadow_size();
                if self.is_enqueued {
                    let operation = self.begin_operation(None);
                    self.touch(&operation, Rows::single(address, life.allocation.size), "free", memory);
                } else if self.call_name(self.call).contains("Reset") {
                    self.leak(life);
                }
                self.vacate(address, memory);
            }
            _ if let (Some(to), from) = command.reach() => self.transfer(Some(to), from, memory),
            _ => {}
        }
    }

    pub(crate) fn call_name(&self, call: Option<u32>) -> &str {
        call.map_or("a call", |call| &self.calls[call as usize].name)
    }

    fn transfer(&mut self, to: Option<Rows>, from: Option<Rows>, memory: &Memory) {
        let operation = self.begin_operation(None);
        from.into_iter().for_each(|from| self.touch(&operation, from, "read", memory));
        to.into_iter().for_each(|to| self.touch(&operation, to, "write", memory));
        match (to, from) {
            (Some(to), Some(from)) if !arena::HOST_VISIBLE.contains(&to.address) => {
                to.starts()
                    .zip(from.starts())
                    .for_each(|(target, source)| self.global.copy_written(target, source..source + to.width));
            }
            (Some(to), None) => to.starts().for_each(|row| self.global.set_written(row..row + to.width, true)),
            (_, Some(from)) if !self.has_failed => self.check_download(from, memory),
            _ => {}
        }
    }

    /// Copying back a buffer that is partly filled is common, and harmless. One whose bits have only been set, or only
    /// been cleared, was meant to be given a value first.
    fn check_download(&mut self, from: Rows, memory: &Memory) {
        let cases = [
            (None, "nothing has written any of"),
            (Some(ir::Operation::Or), "only atomicOr has written any of"),
            (Some(ir::Operation::And), "only atomicAnd has written any of"),
        ];
        let is_unwritten = |by| from.starts().all(|row| self.global.is_unwritten(row..row + from.width, by));
        let Some((_, what)) = cases.into_iter().find(|&(by, _)| is_unwritten(by)) else { return };
        let (place, start) = position(from.address, memory);
        let details =
            vec![format!("{what} the {} at {:#x}: {place}", counted(from.width * from.count, "byte"), from.address)];
        self.file_call(
            Kind::Uninitialised,
            "copy of uninitialised memory to the host".into(),
            self.call,
            start,
            details,
        );
    }

    fn touch(&mut self, operation: &Operation, rows: Rows, noun: &str, memory: &Memory) {
        let record = Record::new(operation.first_actor, 1, 0, if noun == "read" { Use::Read } else { Use::Write }, 0);
        let follows =
            |old: Record| old.actor() < self.streams.safe_below || self.streams.unordered(old.actor()).is_none();
        let rows_checked = rows.starts().filter(|_| operation.first_actor < MAX_ACTOR);
        let settled = Settled::below(self.streams.safe_below);
        let over = Settled::below(self.streams.finished_below);
        let mut spill = Spill { overflow: &mut self.overflow, budget: &mut self.copies_budget, over };
        let rivals = rows_checked.filter_map(|row| {
            self.global.touch_all(row..row + rows.width, record, noun == "free", settled, &mut spill, follows)
        });
        let Some((address, old)) = rivals.reduce(|first, _| first) else { return };
        let Some(earlier) = self.streams.unordered(old.actor()).cloned() else { return };
        let own = self.side(operation, Party { actor: 0, site: 0 }, noun.into());
        let other =
            self.side(&earlier, Party { actor: old.actor(), site: old.site }, format!("earlier {}", old.kind().noun()));
        let places = [own.1, other.1];
        let mut sides = vec![own.0, other.0];
        sides.extend(self.launch_sides([operation, &earlier]));
        let details =
            vec![format!("global memory at {address:#x}: {}", position(address, memory).0), STREAM_ADVICE.into()];
        let kernel = earlier.launch.map(|launch| launch.name.clone());
        self.file_once(
            Draft { kind: Kind::StreamRace, title: "race between streams".into(), kernel, sides, details },
            &places,
        );
    }

    fn failed(&mut self, status: Status, attempt: Option<&Attempt>, memory: &Memory) {
        let name = self.call_name(self.call).to_string();
        match attempt {
            Some(&Attempt::Free(address)) => {
                let (place, start) = position(address, memory);
                let what = match self.heap.life(address) {
                    Some(Life { freed_by: Some(_), .. }) => "memory that is already free".into(),
                    Some(Life { allocation, .. }) => format!("a {}", kind_name(allocation.kind)),
                    None => "an address at which no allocation begins".into(),
                };
                self.file_call(
                    Kind::BadFree,
                    format!("{name} of {what}"),
                    self.call,
                    start,
                    vec![format!("{address:#x}: {place}")],
                );
            }
            Some(&Attempt::Reach(rows)) => {
                let (place, start) = position(rows.address, memory);
                let details = vec![format!(
                    "it covers {} from {:#x}: {place}",
                    counted(rows.span().unwrap_or(u64::MAX), "byte"),
                    rows.address
                )];
                self.file_call(
                    Kind::BadCopy,
                    format!("{name} reaches outside device memory or an allocation"),
                    self.call,
                    start,
                    details,
                );
            }
            // The program has been told of what the virtual GPU lacks.
            _ if status == Status::NotSupported => {}
            _ if let Some(call) = self.call.filter(|&call| {
                *self.drops.entry(call).or_insert_with(|| drops_result(&self.calls[call as usize]))
            }) =>
            {
                self.unheeded.entry(call).or_insert((status, attempt.cloned(), 0)).2 += 1;
                // What the launch should have written is then no finding of its own.
                self.has_failed |= attempt.is_some();
            }
            _ => {}
        }
    }

    fn leak(&mut self, Life { allocation, made_by, .. }: Life) {
        // The runtime allocates for itself in other calls.
        let is_programs = self.call_name(made_by).to_lowercase().contains("alloc");
        if self.report.borrow().options.finds_leaks && is_programs && !self.has_faulted {
            let details = vec![format!("the first is a {}-byte {}", allocation.size, kind_name(allocation.kind))];
            self.file_call(Kind::Leak, "memory that is never freed".into(), made_by, None, details);
        }
    }

    pub(crate) fn end(&mut self) {
        self.note_shadow_size();
        for (call, (status, attempt, count)) in std::mem::take(&mut self.unheeded) {
            let mut what = self.call_name(Some(call)).to_string();
            let mut kernel = None;
            let mut details = Vec::new();
            if let Some(Attempt::Launch { kernel: name, grid, block, shared }) = attempt {
                (what, kernel) = ("a launch".into(), Some(plain_name(&name)));
                details = vec![
                    launch_problem(Dim3(grid), Dim3(block), shared),
                    "the kernel never ran; call cudaGetLastError() after each launch".into(),
                ];
            }
            let sides = vec![self.call_side(Some(call), format!("fails with cudaError{status:?}"), kernel.as_deref())];
            let draft = Draft {
                kind: Kind::IgnoredError,
                title: format!("{what} fails, and the program never looks at the error"),
                kernel,
                sides,
                details,
            };
            if draft.kernel.as_ref().is_none_or(|kernel| self.report.borrow().options.wants(kernel))
                && let Some(index) = self.file(draft, &[call.into()], None)
            {
                self.report.borrow_mut().findings[index].count += count;
            }
        }
        std::mem::take(&mut self.heap.live).into_values().for_each(|life| self.leak(life));
    }

    fn file_once(&mut self, draft: Draft, places: &[u64]) {
        self.file(draft, places, None)
            .into_iter()
            .for_each(|index| self.report.borrow_mut().findings[index].count += 1);
    }

    /// `allocation` is the start of the one that it concerns.
    fn file_call(
        &mut self,
        kind: Kind,
        title: String,
        call: Option<u32>,
        allocation: Option<u64>,
        details: Vec<String>,
    ) {
        let mut sides = vec![self.call_side(call, self.call_name(call).into(), None)];
        sides.extend(allocation.map(|start| self.life_of(start)).unwrap_or_default());
        self.file_once(Draft { kind, title, kernel: None, sides, details }, &[call.map_or(0, u64::from)]);
    }

    pub(crate) fn life_of(&mut self, start: u64) -> Vec<Side> {
        let calls =
            self.heap.life(start).into_iter().flat_map(|life| [(life.freed_by, "freed"), (life.made_by, "allocated")]);
        calls.filter(|(call, _)| call.is_some()).map(|(call, what)| self.host_side(call, what.into())).collect()
    }

    pub(crate) fn launch_sides(&mut self, operations: [&Operation; 2]) -> Vec<Side> {
        let launches =
            operations.into_iter().filter_map(|operation| Some((operation.call, operation.launch.as_ref()?)));
        launches
            .map(|(call, launch)| {
                self.call_side(call, format!("launch {} is made", launch.kernel.launch.number), Some(&launch.name))
            })
            .collect()
    }

    pub(crate) fn host_side(&mut self, call: Option<u32>, what: String) -> Side {
        self.call_side(call, format!("{what} by {}", self.call_name(call)), None)
    }

    fn call_side(&mut self, call: Option<u32>, mut what: String, kernel: Option<&str>) -> Side {
        let mut stack =
            call.map(|call| self.host_code.stack(self.calls[call as usize].returns(), kernel)).unwrap_or_default();
        if let Some(top) = stack.first_mut().filter(|top| top.line.is_none()) {
            let mut files: Vec<_> = self
                .modules
                .iter()
                .flat_map(Symbols::files)
                .map(|line| line.file.to_string())
                .filter(|file| !file.contains("/include/"))
                .collect();
            files.sort();
            files.dedup();
            let found = match kernel.and_then(|kernel| kernel.split('<').next()?.rsplit("::").next()) {
                Some(name) => find_in_sources(&files, name, r"(<[^;]*>\s*)?<<<"),
                None => find_in_sources(&files, self.call_name(call), r"\("),
            };
            what += if found.is_some() { " (found by its name)" } else { "" };
            (top.file, top.line) = found.unzip();
        }
        Side { what, launch: None, thread: None, stack }
    }
}

//! Answers the agent's questions about the host's accesses to memory that the GPU may use.
//!
//! An access is judged against work that has run. So work that could have come before it is run first, along with the
//! host functions that hold it up. Work that still cannot start is waiting for the host, and so follows the access.

use super::client::ClientProcess;
use super::queues::{ApiCall, QueuedWork};
use rustc_hash::FxHashSet;
use std::time::{Duration, Instant};
use warpstep_agent_protocol::protection::{HostAccess, HostVerdict, PageRun, ProtectedPages, host_pages};
use warpstep_agent_protocol::{DeviceCommand, LaunchCommand, Rows, StreamWork, arena};

/// A host function that takes longer than this is taken to wait for the host.
const FUNCTION_PATIENCE: Duration = Duration::from_secs(3);
/// Each launch that waits gets this many turns to notice what the host has stored.
const TURNS_EACH: usize = 3;
/// Only this many of a stream's latest items are looked at.
const MAX_LOOKED_AT: usize = 256;

struct Question {
    ticket: u64,
    /// Without an access, the question is which pages to protect.
    access: Option<HostAccess>,
    turns_left: usize,
}

#[derive(Default)]
pub struct HostAccesses {
    questions: Vec<Question>,
    /// The call that queued the running host function, and when that began.
    function: Option<(ApiCall, Instant)>,
    /// The call sites of the host functions that wait for the host.
    waiting_functions: FxHashSet<u32>,
}

impl HostAccesses {
    pub fn needs_functions(&self) -> bool {
        self.questions.iter().any(|question| question.access.is_some())
    }

    pub fn note_turn(&mut self) {
        self.questions.iter_mut().for_each(|question| question.turns_left = question.turns_left.saturating_sub(1));
    }
}

impl ClientProcess {
    /// A kernel is expected to use the allocations that its arguments point into, and the managed variables.
    fn pages_of_launch(&self, launch: &LaunchCommand) -> Vec<PageRun> {
        let words = launch.arguments.as_chunks().0.iter().copied().map(u64::from_le_bytes);
        let memory = &self.timeline.machine.memory;
        let allocations = words.filter_map(|word| memory.find(memory.resolve_alias(word), !0));
        let pages = allocations.filter_map(|(start, size)| host_pages(Rows::single(start, size)));
        pages.chain([arena::MANAGED_VARIABLES]).map(|pages| (pages, true)).collect()
    }

    /// The pages that work which has yet to start may use.
    fn queued_pages(&self) -> Vec<PageRun> {
        let items = self.queues.iter().flat_map(|(_, queue)| queue.iter().rev().take(MAX_LOOKED_AT));
        let mut runs = Vec::new();
        for item in items.filter(|item| !item.has_started) {
            let (to, from) = match &item.work {
                QueuedWork::Plain(
                    StreamWork::Command(DeviceCommand::Launch(launch)) | StreamWork::EarlyLaunch(launch),
                ) => {
                    runs.extend(self.pages_of_launch(launch));
                    continue;
                }
                QueuedWork::Plain(StreamWork::Command(command)) => command.written_and_read(),
                QueuedWork::Transfer(_, transfer) => {
                    let on_host = transfer.registered.map(|end| end.rows);
                    (transfer.to.or(on_host), transfer.from.or(on_host))
                }
                _ => continue,
            };
            runs.extend(
                [(to, true), (from, false)].into_iter().filter_map(|(rows, is)| Some((host_pages(rows?)?, is))),
            );
        }
        runs.sort_unstable_by_key(|(pages, is_written)| (pages.start, pages.end, *is_written));
        runs.dedup();
        runs
    }

    fn put_off(&mut self, ticket: u64, access: Option<HostAccess>) {
        let launches = self.timeline.machine.grids().count();
        if launches > 0 {
            self.take_in_host_writes();
        }
        self.host_accesses.questions.push(Question { ticket, access, turns_left: TURNS_EACH * launches });
    }

    pub fn ask_for_pages(&mut self, ticket: u64) {
        match self.timeline.machine.is_running() && !self.queued_pages().is_empty() {
            true => self.put_off(ticket, None),
            false => self.reply_with_pages(ticket),
        }
    }

    fn reply_with_pages(&mut self, ticket: u64) {
        let observer = self.timeline.machine.observer.as_mut();
        let mut pages = observer.map(|observer| observer.pages_to_protect()).unwrap_or_default();
        // A host function may hand the pages of later work to a system call, which protection would fail.
        let queued = if self.waits.runs_function() { Vec::new() } else { self.queued_pages() };
        let words = self.queues.iter().flat_map(|(_, queue)| queue.iter().take(MAX_LOOKED_AT));
        pages.polled.extend(words.filter_map(|item| match item.work {
            QueuedWork::Plain(StreamWork::WaitValue(wait)) => host_pages(wait.word),
            _ => None,
        }));
        pages.polled.retain(|_| !queued.is_empty());
        self.reply(ticket, &ProtectedPages { queued, is_busy: self.queues.len() > 0, ..pages });
    }

    fn judge(&mut self, access: &HostAccess) -> HostVerdict {
        let machine = &mut self.timeline.machine;
        machine.observer.as_mut().map(|observer| observer.host_accessed(access, &machine.memory)).unwrap_or_default()
    }

    pub fn ask_about_access(&mut self, ticket: u64, access: HostAccess) {
        let verdict = self.judge(&access);
        let may_conflict = |(pages, is_written): &PageRun| {
            (*is_written || access.is_write) && pages.start < access.bytes.end && access.bytes.start < pages.end
        };
        match !verdict.races && !self.waits.runs_function() && self.queued_pages().iter().any(may_conflict) {
            true => self.put_off(ticket, Some(access)),
            false => self.reply(ticket, &verdict),
        }
    }

    /// Call this before a host function starts, since the host counts as having waited from then on.
    pub fn judge_before_function(&mut self, call: ApiCall) {
        self.host_accesses.function = Some((call, Instant::now()));
        for question in std::mem::take(&mut self.host_accesses.questions) {
            match question.access.as_ref().map(|access| self.judge(access)).filter(|verdict| verdict.races) {
                Some(verdict) => self.reply(question.ticket, &verdict),
                None => self.host_accesses.questions.push(question),
            }
        }
    }

    fn is_answerable(&self, question: &Question) -> bool {
        let accesses = &self.host_accesses;
        let waits_for_function = match accesses.function.filter(|_| self.waits.runs_function()) {
            Some((call, since)) => {
                since.elapsed() < FUNCTION_PATIENCE && !accesses.waiting_functions.contains(&call.site)
            }
            None => self.has_function_due(),
        };
        (question.turns_left == 0 || self.timeline.machine.grids().next().is_none())
            && !(question.access.is_some() && waits_for_function)
    }

    pub fn has_answer_for_host(&self) -> bool {
        self.host_accesses.questions.iter().any(|question| self.is_answerable(question))
    }

    /// Call this when no more work can start.
    pub fn answer_host_accesses(&mut self) {
        while let Some(index) = self.host_accesses.questions.iter().position(|question| self.is_answerable(question)) {
            let Question { ticket, access, .. } = self.host_accesses.questions.remove(index);
            let Some(access) = access else {
                self.reply_with_pages(ticket);
                continue;
            };
            let running = self.host_accesses.function.filter(|_| self.waits.runs_function());
            self.host_accesses.waiting_functions.extend(running.map(|(call, _)| call.site));
            let verdict = self.judge(&access);
            self.reply(ticket, &HostVerdict { is_outdated: true, ..verdict });
        }
    }
}

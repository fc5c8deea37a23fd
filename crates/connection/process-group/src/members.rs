//! The connections to the sessions of the other processes, and the state that their reading threads share.

use std::collections::BTreeMap;
use std::io::{BufReader, Read, Write};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use warpstep_protocol::{
    Connection, Error, FIRST_INFERIOR, FrontEndMessage, GpuProcess, Interrupt, InterruptFlags, Motion, ProgramExit,
    Reply, Request, Result, SessionEvent, SessionMessage, SharedState, Stop, StopReason, framing,
};

/// How often a wait looks for an interrupt, or repeats its own.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Takes the events of every process, from any thread.
pub type EventSink = Arc<Mutex<Box<dyn FnMut(SessionEvent) + Send>>>;

/// Lets other threads add processes to a group.
#[derive(Clone)]
pub struct GroupEntrance(pub(crate) Arc<Members>);

#[derive(Clone, Copy, PartialEq)]
pub enum Activity {
    /// The process waits for its session to start.
    New,
    Running,
    /// It has been interrupted because another has stopped.
    Paused,
    /// It is at a stop of its own.
    Stopped,
}

pub struct Member {
    pub process: GpuProcess,
    pub machine: Option<String>,
    writer: Box<dyn Write + Send>,
    pub activity: Activity,
    pub unreported_stop: Option<Stop>,
    reply: Option<Result<Reply>>,
    /// The version of the shared state that it has.
    version: u64,
}

#[derive(Default)]
pub struct Roster {
    pub by_number: BTreeMap<u32, Member>,
    joined: u32,
    pub state: SharedState,
    pub version: u64,
    /// This is set while some process runs.
    pub run: Option<crate::running::Run>,
    pub has_skipped_kernels: bool,
    /// The notices of lost links. They wait for a request, since only then does a front end take events.
    pub lost: Vec<String>,
    /// Whether the last long wait for all ranks was in vain.
    pub are_ranks_apart: bool,
    has_timer: bool,
}

pub struct Members {
    roster: Mutex<Roster>,
    changed: Condvar,
    pub flags: InterruptFlags,
    events: EventSink,
}

impl Member {
    /// A failure means that the connection is lost, which its reader finds.
    fn send(&mut self, message: &FrontEndMessage) {
        let _ = framing::write(&mut self.writer, message);
    }

    fn request(&mut self, request: Request) {
        self.send(&FrontEndMessage::Request { request, prefetch: None, interrupt: None });
    }

    pub fn interrupt(&mut self, is_transparent: bool) {
        self.send(&FrontEndMessage::Interrupt(Interrupt { is_transparent }));
    }

    fn name(&self) -> String {
        let machine = self.machine.as_ref().map(|machine| format!(", on {machine}")).unwrap_or_default();
        format!("{}{machine}", self.process)
    }
}

impl Roster {
    /// Sends a request, after the shared state if the member's is out of date.
    pub fn request(&mut self, number: u32, request: Request) {
        let Some(member) = self.by_number.get_mut(&number) else { return };
        if std::mem::replace(&mut member.version, self.version) != self.version {
            member.request(Request::Synchronise { state: self.state.clone() });
        }
        if matches!(request, Request::Start { .. } | Request::Proceed { .. }) {
            member.activity = Activity::Running;
            member.unreported_stop = None;
        }
        member.request(request);
    }

    /// Lets the members with these activities run freely, unless they have a stop to report.
    pub fn release(&mut self, activities: &[Activity]) {
        let is_held = |member: &Member| activities.contains(&member.activity) && member.unreported_stop.is_none();
        let held = self.by_number.iter().filter(|(_, member)| is_held(member));
        for (number, activity) in held.map(|(&number, member)| (number, member.activity)).collect::<Vec<_>>() {
            let request = match activity {
                Activity::New => Request::Start { arguments: None },
                _ => Request::Proceed { motion: Motion::Continue },
            };
            self.request(number, request);
        }
    }

    pub fn is_any_running(&self) -> bool {
        self.by_number.values().any(|member| member.activity == Activity::Running)
    }

    /// Records what the selected process has, and returns the version of that.
    pub fn set_state(&mut self, state: SharedState, source: u32) -> u64 {
        if self.state != state {
            self.state = state;
            self.version += 1;
        }
        self.by_number.entry(source).and_modify(|member| member.version = self.version);
        self.version
    }

    pub fn forget_members(&mut self) {
        self.by_number.clear();
        self.joined = 0;
        self.are_ranks_apart = false;
        self.has_skipped_kernels = false;
    }

    /// Handles the end of a member's motion, and returns a notice for the user if there is one.
    fn end_motion(&mut self, number: u32, result: Result<Stop>) -> Option<String> {
        let member = self.by_number.get_mut(&number)?;
        let name = member.name();
        let is_stepper = self.run.as_ref().is_some_and(|run| run.stepper == Some(number));
        member.activity = Activity::Stopped;
        match result {
            Ok(Stop { reason: StopReason::Exited { exit, ran_all_kernels }, .. }) => {
                self.by_number.remove(&number);
                self.has_skipped_kernels |= !ran_all_kernels;
                return match exit {
                    ProgramExit::Code(0) => None,
                    ProgramExit::Code(code) => Some(format!("{name}, has exited with code {code}")),
                    ProgramExit::Signal(signal) => Some(format!("{name}, was killed by signal {signal}")),
                    ProgramExit::Unknown => Some(format!("{name}, has ended; only its parent knows how")),
                };
            }
            result if is_stepper => member.reply = Some(Ok(Reply::Proceed(result))),
            Ok(Stop { reason: StopReason::TransparentInterrupt | StopReason::Interrupted, .. }) => {
                member.activity = Activity::Paused
            }
            Ok(stop) => {
                let has_rank = member.process.rank.is_some();
                member.unreported_stop = Some(stop);
                self.run.iter_mut().for_each(|run| run.note_stop(has_rank));
            }
            Err(error) => {
                self.by_number.remove(&number);
                self.has_skipped_kernels = true;
                return Some(format!("{name}, cannot be debugged, and is ended: {error}"));
            }
        }
        None
    }

    pub fn take_reply(&mut self, number: u32) -> Option<Result<Reply>> {
        match self.by_number.get_mut(&number) {
            Some(member) => member.reply.take(),
            None => Some(Err(Error("That process has ended.".into()))),
        }
    }

    pub fn has_reply(&self, number: u32) -> bool {
        self.by_number.get(&number).is_none_or(|member| member.reply.is_some())
    }
}

impl Members {
    pub fn new(flags: InterruptFlags, events: EventSink) -> Members {
        Members { roster: Mutex::default(), changed: Condvar::new(), flags, events }
    }

    pub fn lock(&self) -> MutexGuard<'_, Roster> {
        self.roster.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns at the next change, or after a moment.
    pub fn wait<'a>(&self, roster: MutexGuard<'a, Roster>) -> MutexGuard<'a, Roster> {
        self.changed.wait_timeout(roster, POLL_INTERVAL).unwrap_or_else(PoisonError::into_inner).0
    }

    fn send_event(&self, event: SessionEvent) {
        self.events.lock().unwrap_or_else(PoisonError::into_inner)(event);
    }

    pub fn notice(&self, text: String) {
        self.send_event(SessionEvent::Notice(text));
    }

    /// The members whose sessions have started.
    pub fn numbers(&self) -> Vec<u32> {
        let roster = self.lock();
        roster.by_number.iter().filter(|(_, member)| member.activity != Activity::New).map(|(&it, _)| it).collect()
    }

    /// Takes the user's interrupt, and tells whether it is transparent. That of a crash is left for the root.
    pub fn take_interrupt(&self) -> Option<bool> {
        let is_users = !self.flags.crash.load(SeqCst) && self.flags.interrupt.swap(false, SeqCst);
        is_users.then(|| self.flags.transparent.swap(false, SeqCst))
    }

    /// Makes a request of several members at once. It must not be one that runs them.
    pub fn ask(&self, numbers: &[u32], request: &Request) -> Vec<Result<Reply>> {
        let mut roster = self.lock();
        numbers.iter().for_each(|&number| roster.request(number, request.clone()));
        let mut replies = Vec::new();
        for &number in numbers {
            let began = Instant::now();
            while !roster.has_reply(number) {
                roster = self.wait(roster);
                // A quick request leaves the interrupt for the next, as in one process.
                if began.elapsed() > POLL_INTERVAL && self.take_interrupt().is_some() {
                    roster.by_number.entry(number).and_modify(|member| member.interrupt(false));
                }
            }
            replies.extend(roster.take_reply(number));
        }
        replies
    }

    /// Interrupts the members that run, and waits until they have stopped.
    pub fn pause_all(&self) {
        let mut roster = self.lock();
        roster.run = None;
        let mut last_interrupt: Option<Instant> = None;
        while roster.is_any_running() {
            // A session may take an interrupt for a stop of its host that then turns out to be none.
            if last_interrupt.is_none_or(|time| time.elapsed() > 10 * POLL_INTERVAL) {
                last_interrupt = Some(Instant::now());
                let running = roster.by_number.values_mut().filter(|member| member.activity == Activity::Running);
                running.for_each(|member| member.interrupt(true));
            }
            roster = self.wait(roster);
        }
    }

    fn read_messages(&self, number: u32, process: GpuProcess, reader: Box<dyn Read + Send>) {
        let mut reader = BufReader::new(reader);
        // Numbers start again with each run of the program.
        let is_own = |roster: &Roster| roster.by_number.get(&number).is_some_and(|member| member.process == process);
        while let Ok(message) = framing::read(&mut reader) {
            let reply = match message {
                SessionMessage::Event(event) => {
                    self.send_event(event);
                    continue;
                }
                SessionMessage::Reply { reply, .. } => *reply,
            };
            let mut roster = self.lock();
            match reply {
                _ if !is_own(&roster) => return,
                Ok(Reply::Opened(_) | Reply::Synchronise(_)) => {}
                // The lock is held, so the notice comes before the request that is being served returns.
                Ok(Reply::Start(result) | Reply::Proceed(result)) => {
                    roster.end_motion(number, result).into_iter().for_each(|text| self.notice(text))
                }
                reply => _ = roster.by_number.entry(number).and_modify(|member| member.reply = Some(reply)),
            }
            self.changed.notify_all();
        }
        let mut roster = self.lock();
        if is_own(&roster)
            && let Some(member) = roster.by_number.remove(&number)
        {
            roster.lost.push(format!("the link to {}, is lost", member.name()));
            self.changed.notify_all();
        }
    }
}

impl GroupEntrance {
    /// Adds the session of a process that waits to be started. `machine` is set if it is on another.
    pub fn add(&self, Connection { reader, writer }: Connection, process: GpuProcess, machine: Option<String>) {
        let mut roster = self.0.lock();
        roster.joined += 1;
        let number = FIRST_INFERIOR + roster.joined;
        tracing::debug!(number, %process, "a process has joined");
        let activity = Activity::New;
        let member = Member { process, machine, writer, activity, unreported_stop: None, reply: None, version: 0 };
        roster.by_number.insert(number, member);
        if let Some(run) = &mut roster.run {
            run.note_arrival();
            roster.release(&[Activity::New]);
        }
        let members = self.0.clone();
        std::thread::spawn(move || members.read_messages(number, process, reader));
        if !std::mem::replace(&mut roster.has_timer, true) {
            let members = Arc::downgrade(&self.0);
            std::thread::spawn(move || {
                while let Some(members) = members.upgrade() {
                    members.tick();
                    std::thread::sleep(POLL_INTERVAL);
                }
            });
        }
    }
}

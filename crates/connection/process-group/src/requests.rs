//! Routes each request: most go to the selected process, and a few concern them all.

use crate::Group;
use warpstep_protocol::{
    Breakpoint, BreakpointChange, Error, FIRST_INFERIOR, InferiorInfo, Reply, Request, Result, dispatch,
};

impl Group {
    pub(crate) fn serve(&mut self, request: Request) -> Result<Reply> {
        self.leave_ended_process();
        Ok(match request {
            Request::Start { arguments } => Reply::Start(self.start(arguments)),
            Request::Proceed { motion } => Reply::Proceed(self.proceed(motion)),
            Request::Kill {} => Reply::Kill(self.kill()),
            _ if self.members.numbers().is_empty() => return self.ask(request),
            Request::IsRunning {} => Reply::IsRunning(true),
            Request::Terminate {} if self.root.is_running() => Reply::Terminate(self.root.terminate()),
            Request::Inferiors {} => Reply::Inferiors(Ok(self.describe(&self.all()))),
            Request::SelectInferior { number, attaches } => Reply::SelectInferior(self.select(number, attaches)),
            Request::EvaluateInRanks { text, letter } => Reply::EvaluateInRanks(self.evaluate_in_ranks(text, letter)),
            Request::Breakpoints {} => Reply::Breakpoints(self.breakpoints()),
            // Each process counts its own hits.
            Request::ChangeBreakpoint { change: BreakpointChange::Ignore(_), .. } => {
                self.share_state()?;
                return self.ask_each(&self.all(), &request).swap_remove(0);
            }
            _ => return self.ask(request),
        })
    }

    pub(crate) fn leave_ended_process(&mut self) {
        if !self.all().contains(&self.selected) {
            self.selected = FIRST_INFERIOR;
            self.is_past = false;
        }
    }

    fn all(&self) -> Vec<u32> {
        [FIRST_INFERIOR].into_iter().chain(self.members.numbers()).collect()
    }

    /// Makes a request of the selected process.
    pub(crate) fn ask(&mut self, request: Request) -> Result<Reply> {
        self.ask_each(&[self.selected], &request).swap_remove(0)
    }

    /// Returns a reply for each number. That of the root must come first, if at all.
    fn ask_each(&mut self, numbers: &[u32], request: &Request) -> Vec<Result<Reply>> {
        let Some(members) = numbers.strip_prefix(&[FIRST_INFERIOR]) else { return self.members.ask(numbers, request) };
        self.synchronise_root();
        let own = dispatch(&mut *self.root, request);
        [Ok(own)].into_iter().chain(self.members.ask(members, request)).collect()
    }

    pub(crate) fn synchronise_root(&mut self) {
        let roster = self.members.lock();
        if std::mem::replace(&mut self.root_version, roster.version) != roster.version {
            let state = roster.state.clone();
            drop(roster);
            let _ = self.root.synchronise(state);
        }
    }

    /// Makes what the user has set up in the selected process the state that the others take over.
    pub(crate) fn share_state(&mut self) -> Result {
        let Reply::SharedState(state) = self.ask(Request::SharedState {})? else { return Ok(()) };
        let version = self.members.lock().set_state(state?, self.selected);
        if self.selected == FIRST_INFERIOR {
            self.root_version = version;
        }
        Ok(())
    }

    pub(crate) fn describe(&mut self, numbers: &[u32]) -> Vec<InferiorInfo> {
        let replies = self.ask_each(numbers, &Request::Inferiors {});
        let roster = self.members.lock();
        let describe = |(&number, reply): (&u32, Result<Reply>)| {
            let Ok(Reply::Inferiors(Ok(mut own))) = reply else { return None };
            let machine = roster.by_number.get(&number).and_then(|member| member.machine.clone());
            Some(InferiorInfo { number, machine, is_selected: number == self.selected, ..own.pop()? })
        };
        numbers.iter().zip(replies).filter_map(describe).collect()
    }

    /// Has each process select a thread if it has none and can, and describes them all.
    pub(crate) fn settle_all(&mut self) -> Vec<InferiorInfo> {
        let all = self.all();
        self.ask_each(&all, &Request::SelectInferior { number: FIRST_INFERIOR, attaches: false });
        self.describe(&all)
    }

    pub(crate) fn select(&mut self, number: u32, attaches: bool) -> Result {
        if !self.all().contains(&number) {
            return Err(Error(format!("There is no inferior {number}; `info inferiors` lists them.")));
        }
        if number != self.selected {
            self.share_state()?;
            self.selected = number;
            self.is_past = self.describe(&[number]).iter().any(|info| info.is_past);
        }
        self.ask(Request::SelectInferior { number: FIRST_INFERIOR, attaches }).map(drop)
    }

    pub(crate) fn is_on_host(&mut self) -> bool {
        let is_selected = |info: &InferiorInfo| info.host_threads.iter().any(|thread| thread.is_selected);
        !self.members.numbers().is_empty() && self.describe(&[self.selected]).iter().any(is_selected)
    }

    fn evaluate_in_ranks(&mut self, text: String, letter: Option<char>) -> Result<Vec<(InferiorInfo, Result<String>)>> {
        self.share_state()?;
        let mut ranks = self.settle_all();
        let has_ranks = ranks.iter().any(|info| info.rank().is_some());
        ranks.retain(|info| if has_ranks { info.rank().is_some() } else { info.site.is_some() });
        let numbers: Vec<_> = ranks.iter().map(|info| info.number).collect();
        let value = |reply: Result<Reply>| match reply? {
            Reply::Evaluate(value) => value,
            _ => Err(Error::other_build()),
        };
        let values = self.ask_each(&numbers, &Request::Evaluate { text, letter }).into_iter().map(value);
        Ok(ranks.into_iter().zip(values).collect())
    }

    /// Adds up the hits of all processes. A breakpoint that is pending in the selected one shows the places of another.
    fn breakpoints(&mut self) -> Vec<Breakpoint> {
        let _ = self.share_state();
        let mut merged = self.members.lock().state.setup.breakpoints.clone();
        merged.iter_mut().for_each(|breakpoint| breakpoint.hits = 0);
        for reply in self.ask_each(&self.all(), &Request::Breakpoints {}) {
            let Ok(Reply::Breakpoints(list)) = reply else { continue };
            for other in list {
                let Ok(index) = merged.binary_search_by_key(&other.number, |it| it.number) else { continue };
                let own = &mut merged[index];
                own.hits += other.hits;
                if own.sites.is_empty() && own.host_sites.is_empty() {
                    (own.sites, own.host_sites) = (other.sites, other.host_sites);
                }
            }
        }
        merged
    }

    /// Kills the members, and selects the root.
    pub(crate) fn end_members(&mut self) {
        self.members.ask(&self.members.numbers(), &Request::Kill {});
        self.members.lock().forget_members();
        self.selected = FIRST_INFERIOR;
        self.root_stop = None;
        self.is_past = false;
    }

    pub(crate) fn kill(&mut self) -> Result {
        let has_members = !self.members.numbers().is_empty();
        self.share_state()?;
        // The root goes first, so that a launcher does not complain of its ranks.
        let result = self.root.kill();
        self.end_members();
        if has_members { Ok(()) } else { result }
    }
}

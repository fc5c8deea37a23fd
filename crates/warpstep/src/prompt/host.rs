//! Commands on the host's threads.

use super::{Prompt, syntax};
use crate::render::{self, say};
use anyhow::Result;
use warpstep_engine::data::HostThread;

impl Prompt {
    pub fn start(&mut self, arguments: &str) -> Result<()> {
        self.add_breakpoint("main", true)?;
        self.run(arguments)
    }

    pub fn list_threads(&mut self) -> Result<()> {
        let threads = self.session.host_threads(true)?;
        let mut rows = vec![["", "Id", "Name", "Where"].map(String::from).to_vec()];
        let mark = |is_selected: bool| if is_selected { "*" } else { "" }.to_string();
        if let Ok(focus) = self.session.focus() {
            let is_selected = threads.iter().all(|thread| !thread.is_selected);
            rows.push(vec![
                mark(is_selected),
                "gpu".into(),
                format!("kernel {}", focus.launch.number),
                focus.thread.to_string(),
            ]);
        }
        let row = |HostThread { number, name, site, is_selected }| {
            vec![mark(is_selected), number.to_string(), name, site.to_string()]
        };
        rows.extend(threads.into_iter().map(row));
        say(render::table(&rows));
        Ok(())
    }

    pub fn thread(&mut self, text: &str) -> Result<()> {
        if text.is_empty() {
            return self.list_threads();
        }
        let frame = self.session.select_thread((text != "gpu").then(|| syntax::number(text)).transpose()?)?;
        self.show_frame(&frame, Some(&format!("#{:<2} ", frame.index)));
        self.next_listed = None;
        Ok(())
    }

    pub fn gdb(&mut self, command: &str) -> Result<()> {
        say(self.session.ask_gdb(command)?.trim_end());
        Ok(())
    }
}

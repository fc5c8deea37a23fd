//! Delivers messages to the front end while the program runs.

use warpstep_protocol::SessionEvent;

pub struct FrontEndListener(pub Box<dyn FnMut(SessionEvent)>);

impl FrontEndListener {
    /// Returns a listener that discards every message.
    pub fn silent() -> FrontEndListener {
        FrontEndListener(Box::new(drop))
    }

    pub fn send(&mut self, message: SessionEvent) {
        (self.0)(message);
    }

    pub fn notice(&mut self, text: impl Into<String>) {
        self.send(SessionEvent::Notice(text.into()));
    }
}

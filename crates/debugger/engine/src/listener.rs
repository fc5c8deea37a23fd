//! Delivers messages to the front end while the program runs.

use warpstep_protocol::Message;

pub struct FrontEndListener(pub Box<dyn FnMut(Message)>);

impl FrontEndListener {
    /// Returns a listener that discards every message.
    pub fn silent() -> FrontEndListener {
        FrontEndListener(Box::new(drop))
    }

    pub fn send(&mut self, message: Message) {
        (self.0)(message);
    }

    pub fn notice(&mut self, text: impl Into<String>) {
        self.send(Message::Notice(text.into()));
    }
}

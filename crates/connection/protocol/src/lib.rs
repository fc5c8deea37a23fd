//! The requests, replies and events of a debugging session.

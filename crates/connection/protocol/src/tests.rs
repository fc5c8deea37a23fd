//! Tests of the protocol, against a session that gives fixed replies.

//! What an editor's views need to know about values.

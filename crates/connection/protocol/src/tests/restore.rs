//! Tests of carrying settings and breakpoints to a new session.

use super::*;

#[test]
fn breakpoints_keep_their_numbers_across_deleted_and_refused_ones() {
    let at_line = |number| BreakpointRequest::at(LocationSpec::Line { file: None, number });
    let mut old = FakeSession::default();
    for line in 1..=5 {
        old.add_breakpoint(at_line(line)).unwrap();
    }
    let mut setup = SavedSetup::default();
    setup.update(old.settings(), old.breakpoints());
    old.change_breakpoint(1, BreakpointChange::Delete).unwrap();
    old.breakpoints.borrow_mut()[0].request.location = LocationSpec::Here;
    old.change_breakpoint(3, BreakpointChange::Enable(false)).unwrap();
    old.change_breakpoint(4, BreakpointChange::Ignore(7)).unwrap();
    old.change_breakpoint(5, BreakpointChange::Delete).unwrap();
    setup.update(Settings { history_limit: 1, ..Settings::default() }, old.breakpoints());

    let mut new = FakeSession::default();
    let refused = setup.restore(&mut new);
    assert_eq!(refused, [(old.breakpoints()[0].clone(), Error("No frame is selected.".into()))]);
    assert_eq!(new.breakpoints(), old.breakpoints()[1..]);
    assert_eq!(new.settings().history_limit, 1);
    assert_eq!(new.add_breakpoint(at_line(6)).unwrap().number, 6);
}

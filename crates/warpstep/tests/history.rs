//! Tests reverse execution: an earlier state must be what the live run showed, by whatever commands it is reached.

mod support;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use support::text;

const SEPARATOR: &str = "-- state --";
const BREAKPOINT: &str = "break 19 if i == 2500";
/// Commands that print every resident thread's location, this block's registers, and shared, global and managed memory.
const WHOLE_STATE: &[&str] = &[
    "info cuda threads",
    "info registers",
    "print -block value",
    "x/128x tile",
    "x/4096x in",
    "x/4096x out",
    "x/x gain",
    "x/x hits",
];

/// Runs commands, in which "state" stands for [`WHOLE_STATE`]. Returns each state that was printed, and the whole
/// output.
fn states(commands: &[&str]) -> (Vec<String>, String) {
    let separator = format!("echo {SEPARATOR}\\n");
    let dump_state = [&[&*separator], WHOLE_STATE, &[&*separator]].concat();
    let commands: Vec<&str> = commands
        .iter()
        .flat_map(|&command| if command == "state" { dump_state.clone() } else { vec![command] })
        .collect();
    let output = support::debug(&support::program("tests/programs/heat.cu", "-G"), &commands).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let all = text(&output);
    (all.split(SEPARATOR).skip(1).step_by(2).map(String::from).collect(), all)
}

fn motions() -> impl Strategy<Value = Vec<&'static str>> {
    let all =
        ["reverse-next", "reverse-step", "reverse-stepi 7", "reverse-continue", "reverse-continue 3", "why *gain"];
    prop::collection::vec(prop::sample::select(all.to_vec()), 1..8)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 3, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn back_and_forward_again_gives_the_same_state(motions in motions(), steps in 1..200u32) {
        let back = format!("reverse-stepi {steps}");
        let forward = format!("stepi {steps}");
        // No motion goes back more than three launches, so one stop always remains.
        let launches = motions.iter().filter(|motion| motion.starts_with("reverse-continue")).count();
        let motions: Vec<_> = motions.into_iter().map(|motion| if launches > 3 { motion.trim_end_matches(" 3") } else { motion }).collect();
        let commands = [
            &[BREAKPOINT, "run", "continue 11", "state"][..],
            &motions,
            &["reverse-stepi", "state", &back, &forward, "state", "delete", "continue", "state", "continue"],
        ];
        let (states, output) = states(&commands.concat());
        prop_assert!(states[1] == states[2] && states[0] == states[3] && states[0] != states[1]);
        prop_assert_eq!(output.matches("49152 hits").count(), 1);
    }
}

#[test]
fn each_earlier_launch_is_as_it_was_seen() {
    let forwards = ["stepi", "state", "stepi", "continue"].repeat(11);
    let backwards = ["reverse-continue", "stepi", "state", "reverse-stepi"].repeat(11);
    let (states, _) = states(&[&[BREAKPOINT, "run"][..], &forwards, &backwards].concat());
    let (live, replayed) = states.split_at(11);
    assert!(live.iter().eq(replayed.iter().rev()) && live[0] != live[1]);
}

#[test]
fn a_change_by_the_user_is_part_of_the_past() {
    let change = ["set var value = 7", "set var tile[3] = 8", "stepi", "state", "stepi"];
    let (states, _) =
        states(&[&[BREAKPOINT, "run"][..], &change, &["continue 2", "reverse-continue 2", "stepi", "state"]].concat());
    assert!(states[0] == states[1] && states[0].contains("0x00000008"));
}

#[test]
fn a_small_limit_keeps_the_recent_past() {
    let commands = [
        "set history_limit 8M",
        BREAKPOINT,
        "run",
        "continue 11",
        "state",
        "reverse-continue 12",
        "delete",
        "continue",
        "state",
    ];
    let (states, output) = states(&commands);
    assert!(states[0] == states[1] && output.contains("`history_limit` has dropped what came before"));
}

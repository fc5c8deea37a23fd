//! Lets `warpstep debug` take options as gdb spells them, such as `-ex` and `-batch`.

use std::ffi::OsString;

/// Rewrites gdb's options as clap's. `-ex` and `-x` both become `--ex`, so that they keep their order. The program's
/// own arguments stay as they are.
pub fn respell(mut arguments: impl Iterator<Item = OsString>, takes_value: fn(&str) -> bool) -> Vec<OsString> {
    let mut respelled: Vec<_> = arguments.by_ref().take(2).collect();
    while respelled.get(1).is_some_and(|action| action == "debug")
        && let Some(argument) = arguments.next()
    {
        match argument.to_str().unwrap_or_default() {
            "-ex" | "--ex" => respelled.extend(["--ex".into()].into_iter().chain(arguments.next())),
            "-x" => respelled.extend(
                ["--ex".into()]
                    .into_iter()
                    .chain(arguments.next().map(|file| format!("source {}", file.display()).into())),
            ),
            "-batch" => respelled.push("--batch".into()),
            "--args" | "-q" | "--quiet" | "-nx" => {}
            option if takes_value(option) => respelled.extend([argument].into_iter().chain(arguments.next())),
            option if option.starts_with('-') && option != "--" => respelled.push(argument),
            _ => {
                respelled.push(argument);
                break;
            }
        }
    }
    respelled.extend(arguments);
    respelled
}

#[cfg(test)]
mod tests {
    fn respelled(line: &str) -> String {
        let words = super::respell(line.split(' ').map(Into::into), |option| option == "--seed");
        words.iter().map(|word| word.to_str().unwrap()).collect::<Vec<_>>().join("|")
    }

    #[test]
    fn gdb_options_are_respelled_in_order_up_to_the_program() {
        assert_eq!(
            respelled("warpstep debug -q -x setup --seed 3 -ex run -batch ./app -ex -q"),
            "warpstep|debug|--ex|source setup|--seed|3|--ex|run|--batch|./app|-ex|-q"
        );
        assert_eq!(respelled("warpstep run -ex -q"), "warpstep|run|-ex|-q");
    }
}

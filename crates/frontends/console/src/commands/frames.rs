//! Commands for a Vulkan program's frame: its rows, its images and its pixels.

use super::{ConsoleCommand, ProgramControl};
use crate::console::CommandContext;
use crate::{render, syntax};
use anyhow::{Result, bail};
use warpstep_protocol::{FragmentChoice, FrameRow, ImageChoice, Motion};
use warpstep_user_files::OutputFile;

pub const COMMANDS: &[ConsoleCommand] = &[
    ConsoleCommand::new(
        &["draws"],
        "[ROW]",
        "List the passes, draws and dispatches of a Vulkan program's frame, or what one of them has bound.",
        list,
    ),
    ConsoleCommand::new(
        &["image"],
        "FILE [ROW [SLOT [LAYER]]]",
        "Save an attachment or a texture as a PNG, as it is after a row of `draws`.",
        save_image,
    ),
    ConsoleCommand::new(
        &["pixel"],
        "X Y [ROW [SLOT [LAYER]]]",
        "Show all that has touched a pixel in the frame.",
        pixel_history,
    ),
    ConsoleCommand::new(
        &["fragment"],
        "N",
        "Go back into the shader of a fragment that `pixel` has listed.",
        enter_fragment,
    )
    .control(ProgramControl::Resumes),
];

fn title(row: &FrameRow) -> String {
    let labels =
        if row.labels.is_empty() { String::new() } else { format!("  [{}]", row.labels.join(" > ").escape_debug()) };
    format!("{}{labels}", row.command)
}

fn list(cx: &mut CommandContext, text: &str) -> Result<()> {
    let listing = cx.session.frame_listing()?;
    if !text.is_empty() {
        let Some(row) = listing.rows.get(syntax::number::<usize>(text)?) else {
            bail!("The frame has the rows 0 to {}.", listing.rows.len() - 1)
        };
        let resources: Vec<_> =
            row.resources.iter().map(|it| vec![format!("  {}", it.slot), it.description.clone()]).collect();
        cx.say(format!("{}\n{}", title(row), render::table(&resources)).trim_end());
        return Ok(());
    }
    cx.say(format_args!("Frame {}{}:", listing.frame, if listing.is_complete { "" } else { ", so far" }));
    for (number, row) in listing.rows.iter().enumerate() {
        let verdict = row.verdict.as_ref().map(|verdict| format!(": {verdict}")).unwrap_or_default();
        cx.say(format_args!("{number:4}  {}{}{verdict}", if row.is_in_pass { "  " } else { "" }, title(row)));
    }
    Ok(())
}

fn image_choice(words: &[&str]) -> Result<ImageChoice> {
    if words.len() > 3 {
        bail!("An image is chosen by ROW, SLOT and LAYER, and by nothing more.");
    }
    Ok(ImageChoice {
        row: words.first().map(|row| syntax::number(row)).transpose()?,
        slot: words.get(1).map(|&slot| slot.into()),
        layer: words.get(2).map(|layer| syntax::number(layer)).transpose()?,
    })
}

fn save_image(cx: &mut CommandContext, text: &str) -> Result<()> {
    let [path, ref rest @ ..] = syntax::words(text)[..] else { bail!("Write image FILE [ROW [SLOT [LAYER]]].") };
    let output = OutputFile::new(syntax::path(path))?;
    let picture = cx.session.picture(image_choice(rest)?)?;
    output.write(&picture.bytes)?;
    let [width, height] = picture.size;
    cx.say(format_args!("Saved {} after row {}, of {width} x {height} pixels.", picture.slot, picture.row));
    Ok(())
}

fn pixel_history(cx: &mut CommandContext, text: &str) -> Result<()> {
    let words: Vec<_> = text.split([' ', '\t', ',', '(', ')']).filter(|word| !word.is_empty()).collect();
    let [x, y, ref rest @ ..] = words[..] else { bail!("Write pixel X Y [ROW [SLOT [LAYER]]].") };
    let (image, pixel) = (image_choice(rest)?, [syntax::number(x)?, syntax::number(y)?]);
    let (events, listing) = (cx.session.pixel_history(image.clone(), pixel)?, cx.session.frame_listing()?);
    let rows = events.iter().enumerate().map(|(number, event)| {
        let what = event.fragment.as_ref().map_or_else(|| listing.rows[event.row].command.clone(), ToString::to_string);
        vec![number.to_string(), event.row.to_string(), what, event.value.clone()]
    });
    let heading = ["N", "Row", "Event", "Value after it"].map(String::from).into();
    cx.say(render::table(&std::iter::once(heading).chain(rows).collect::<Vec<_>>()));
    cx.console.listed_pixel = Some((image, pixel));
    Ok(())
}

fn enter_fragment(cx: &mut CommandContext, text: &str) -> Result<()> {
    let Some((image, pixel)) = cx.console.listed_pixel.clone() else {
        bail!("List a pixel's fragments first, with `pixel X Y`.")
    };
    let choice = FragmentChoice { image, pixel, event: syntax::number(text)? };
    let stop = cx.session.proceed(Motion::Reverse(Motion::Fragment(choice).into()))?;
    cx.show_stop(&stop, false);
    Ok(())
}

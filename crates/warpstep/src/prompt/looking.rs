//! Commands that show frames, values, memory and code.

use super::{Prompt, syntax};
use crate::render::{self, NAME, say};
use anyhow::{Context, Result, bail};
use warpstep_engine::data::{
    Derivation, Instruction, Language, Location, Pc, Printed, SourceLine, ThreadRange, Variable,
};

pub const TOPICS: &[&str] = &["args", "breakpoints", "cuda", "display", "locals", "registers", "threads"];
const LINES_LISTED: u32 = 10;

/// With both languages, the PTX stands above the machine code that it became.
fn instruction_line(Instruction { pc, ptx, sass, is_current, .. }: &Instruction) -> String {
    let above =
        ptx.as_ref().filter(|_| sass.is_some()).map(|ptx| format!("   {NAME}{ptx}{NAME:#}\n")).unwrap_or_default();
    format!(
        "{above}{} {pc}:  {}",
        if *is_current { "=>" } else { "  " },
        sass.as_ref().or(ptx.as_ref()).map_or("", String::as_str)
    )
}

impl Prompt {
    pub fn why(&mut self, text: &str) -> Result<()> {
        for Derivation { depth, name, value, origin, line } in self.session.why(text)? {
            let indent = "  ".repeat(depth);
            let colon = if origin.is_empty() { "" } else { ": " };
            say(format_args!("{indent}{NAME}{name}{NAME:#} = {value}{colon}{origin}"));
            if let Some(line) = line {
                let shown = self.sources.line(&*self.session, &line);
                say(format_args!("{indent}| {}", shown.split_once('\t').map_or("", |(_, text)| text.trim())));
            }
        }
        Ok(())
    }

    pub fn info(&mut self, text: &str) -> Result<()> {
        let (topic, rest) = syntax::first_word(text);
        match syntax::choose(topic, TOPICS, "info topic")? {
            "breakpoints" => self.list_breakpoints(rest),
            "cuda" => self.cuda_listing(rest),
            "registers" => self.registers(rest),
            "threads" => self.list_threads(),
            "display" => {
                self.displays.iter().for_each(|(number, (_, expression))| say(format_args!("{number}: {expression}")));
                Ok(())
            }
            topic => self.variables(topic == "args", ""),
        }
    }

    fn variables(&self, parameters: bool, indent: &str) -> Result<()> {
        let variables = self.session.variables(parameters)?;
        if variables.is_empty() {
            say(format_args!("{indent}No {}.", if parameters { "arguments" } else { "locals" }));
        }
        variables
            .iter()
            .for_each(|Variable { name, value }| say(format_args!("{indent}{NAME}{name}{NAME:#} = {value}")));
        Ok(())
    }

    fn registers(&self, wanted: &str) -> Result<()> {
        let mut names: Vec<String> = wanted.split_whitespace().map(String::from).collect();
        if names.is_empty() {
            names = ["pc".into()].into_iter().chain(self.session.register_names()?).collect();
        }
        let row = |name: &String| {
            let expression = format!("${}", name.trim_start_matches(['%', '$']));
            Ok(vec![
                name.clone(),
                self.session.evaluate(&expression, Some('x'))?,
                self.session.evaluate(&expression, None)?,
            ])
        };
        say(render::table(&names.iter().map(row).collect::<Result<Vec<_>>>()?));
        Ok(())
    }

    pub fn backtrace(&mut self, text: &str) -> Result<()> {
        let limit = text.replace("-full", "").replace("full", "");
        let count = self.session.frame_count()?;
        let selected = self.session.frame()?.index;
        let limit: isize = syntax::number_or(limit.trim(), isize::MAX)?;
        let range =
            if limit < 0 { count.saturating_sub(limit.unsigned_abs())..count } else { 0..count.min(limit as usize) };
        for frame in self.session.backtrace(range.clone())? {
            say(format_args!("#{:<2} {}", frame.index, render::frame(&frame)));
            if text.contains("full") {
                self.session.select_frame(frame.index)?;
                self.variables(false, "        ").unwrap_or_else(|error| say(format_args!("        {error}")));
            }
        }
        if range.end < count {
            say("(More stack frames follow...)");
        } else if limit > count as isize && self.session.host_threads(false)?.iter().all(|thread| !thread.is_selected) {
            for (place, index) in self.session.launch_stack()?.iter().zip(count..) {
                say(format_args!("#{index:<2} {place} [host, at the launch]"));
            }
        }
        Ok(self.session.select_frame(selected).map(drop)?)
    }

    pub fn frame(&mut self, index: &str) -> Result<()> {
        self.select_frame(syntax::number_or(index, self.session.frame()?.index)?)
    }

    pub fn shift_frame(&mut self, count: &str, direction: isize) -> Result<()> {
        let now = self.session.frame()?.index;
        let outermost = self.session.frame_count()? - 1;
        let index = now.saturating_add_signed(direction.saturating_mul(syntax::number_or(count, 1)?)).min(outermost);
        if index == now {
            bail!("The {} frame is selected already.", if direction > 0 { "outermost" } else { "innermost" });
        }
        self.select_frame(index)
    }

    fn select_frame(&mut self, index: usize) -> Result<()> {
        let frame = self.session.select_frame(index)?;
        self.show_frame(&frame, Some(&format!("#{index:<2} ")));
        self.next_listed = None;
        Ok(())
    }

    pub fn print(&mut self, text: &str) -> Result<()> {
        let (early_format, text) = syntax::slash_format(text);
        // `print -warp` alone would be the negated variable `warp`.
        let across = text.split_once(' ').filter(|(option, _)| ["-warp", "-block"].contains(option));
        let (format, text) = syntax::slash_format(across.map_or(text, |(_, rest)| rest.trim()));
        let letter = syntax::format_letter(&[early_format, format].concat())?;
        let text = text.strip_prefix("-- ").unwrap_or(text);
        let Some((option, _)) = across else {
            let Printed { number, value } = self.session.print(if text.is_empty() { "$" } else { text }, letter)?;
            say(format_args!("${number} = {value}"));
            return Ok(());
        };
        for ThreadRange { first, last, count, has_focus, what } in
            self.session.evaluate_across(text, letter, option == "-block")?
        {
            let threads = if count == 1 {
                format!("thread {}", first.thread)
            } else {
                format!("threads {}-{}", first.thread, last.thread)
            };
            let elsewhere = what.elsewhere.map(|line| format!(" (at {line})")).unwrap_or_default();
            say(format_args!("{} {threads}: {}{elsewhere}", if has_focus { '*' } else { ' ' }, what.value));
        }
        Ok(())
    }

    pub fn printf(&mut self, text: &str) -> Result<()> {
        let (format, values) = syntax::format_and_values(text)?;
        render::write(self.session.format(&format, &values)?);
        Ok(())
    }

    pub fn show_type(&mut self, text: &str, with_members: bool) -> Result<()> {
        say(format_args!("type = {}", self.session.type_of(text, with_members)?));
        Ok(())
    }

    pub fn display(&mut self, text: &str) -> Result<()> {
        let (format, expression) = syntax::slash_format(text);
        if expression.is_empty() {
            self.show_displays();
            return Ok(());
        }
        let letter = syntax::format_letter(format)?;
        warpstep_symbols::check_syntax(expression)?;
        let line = self
            .session
            .frame()
            .is_ok()
            .then(|| self.display_line(self.last_display + 1, letter, expression))
            .transpose()?;
        self.last_display += 1;
        self.displays.insert(self.last_display, (letter, expression.into()));
        line.into_iter().for_each(say);
        Ok(())
    }

    fn display_line(&self, number: u32, letter: Option<char>, expression: &str) -> Result<String> {
        if letter == Some('i') {
            return Ok(format!(
                "{number}: x/i {expression}\n{}",
                self.instructions(self.session.address(expression)?, 1)?.0
            ));
        }
        let format = letter.map(|letter| format!("/{letter} ")).unwrap_or_default();
        Ok(format!("{number}: {format}{expression} = {}", self.session.evaluate(expression, letter)?))
    }

    /// As in gdb, those that mean nothing here are left out.
    pub fn show_displays(&self) {
        self.displays
            .iter()
            .filter_map(|(&number, (letter, text))| self.display_line(number, *letter, text).ok())
            .for_each(say);
    }

    pub fn undisplay(&mut self, list: &str) -> Result<()> {
        let numbers = syntax::numbers(list, self.displays.keys().copied(), "display")?;
        self.displays.retain(|number, _| !numbers.contains(number));
        Ok(())
    }

    pub fn examine(&mut self, text: &str) -> Result<()> {
        let (format, expression) = syntax::slash_format(text);
        let (next, mut units) = self.next_examined;
        let letters = format.trim_start_matches(|character: char| character.is_ascii_digit());
        if !text.is_empty() {
            units.count = syntax::number_or(&format[..format.len() - letters.len()], 1)?;
        }
        let size = letters.chars().find_map(|letter| "bhwg".find(letter)).map(|power| 1 << power);
        units.letter = letters.chars().rfind(|&letter| !"bhwg".contains(letter)).unwrap_or(units.letter);
        units.size = size.unwrap_or(match units.letter {
            'c' => 1,
            'a' => 8,
            'f' => units.size.max(4),
            _ => units.size,
        });
        let address =
            if expression.is_empty() { next.context("Give an address.")? } else { self.session.address(expression)? };
        if !expression.is_empty() && (units.letter, units.size) == ('f', 2) {
            let element = self.session.type_of(&format!("*({expression})"), true);
            units.is_bfloat = element.is_ok_and(|ty| ty.contains("bfloat16"));
        }
        if units.letter == 'i' {
            let (lines, end) = self.instructions(address, units.count as usize)?;
            say(lines);
            self.next_examined = (Some(end), units);
            return Ok(());
        }
        let (values, end) = self.session.examine(address, units)?;
        for row in values.chunks(if units.letter == 's' { 1 } else { usize::from(16 / units.size).min(8) }) {
            say(format_args!(
                "{:#x}:\t{}",
                row[0].0,
                row.iter().map(|(_, text)| text.as_str()).collect::<Vec<_>>().join("\t")
            ));
        }
        self.next_examined = (Some(end), units);
        if (values.len() as u64) < units.count {
            bail!("cannot access memory at address {end:#x}");
        }
        Ok(())
    }

    /// The lines, and the address after them.
    fn instructions(&self, address: u64, count: usize) -> Result<(String, u64)> {
        let all = self.session.disassemble(Location::Address(Pc(address)), Language::Native)?;
        let lines: Vec<_> =
            all.iter().skip_while(|instruction| instruction.pc.0 < address).take(count).map(instruction_line).collect();
        Ok((lines.join("\n"), Pc(address).plus(lines.len() as u32).0))
    }

    pub fn show_current_instruction(&self) {
        self.session
            .frame()
            .into_iter()
            .filter_map(|frame| self.instructions(frame.site.pc.0, 1).ok())
            .for_each(|(line, _)| say(line));
    }

    pub fn disassemble(&mut self, text: &str) -> Result<()> {
        let (_, text) = syntax::slash_format(text);
        let (language, text) = match syntax::first_word(text) {
            (option, rest) if option.starts_with('-') => {
                match syntax::choose(option, &["-sass", "-ptx", "-both"], "option")? {
                    "-sass" => (Language::Sass, rest),
                    "-ptx" => (Language::Ptx, rest),
                    _ => (Language::Both, rest),
                }
            }
            _ => (Language::Native, text),
        };
        let is_address = text.starts_with('$') || text.starts_with("0x");
        let location =
            if is_address { Location::Address(Pc(self.session.address(text)?)) } else { self.location(text)? };
        let mut shown_line = None;
        for instruction in self.session.disassemble(location, language)? {
            if let Some(line) = instruction.line.as_ref().filter(|&line| shown_line.as_ref() != Some(line)) {
                if shown_line.replace(line.clone()).is_none_or(|before| before.file != line.file) {
                    say(format_args!("{}:", line.file_name()));
                }
                say(self.sources.line(&*self.session, line));
            }
            instruction.labels.iter().for_each(|label| say(format_args!("   {label}:")));
            say(instruction_line(&instruction));
        }
        Ok(())
    }

    pub fn list(&mut self, text: &str) -> Result<()> {
        let around = |line: SourceLine| SourceLine { number: line.number.saturating_sub(LINES_LISTED / 2), ..line };
        let find = |text| Ok::<_, anyhow::Error>(self.session.find_line(self.location(text)?)?);
        let range = text.rsplit_once(',').filter(|(_, last)| last.trim().chars().all(|digit| digit.is_ascii_digit()));
        let first = match (range, &self.next_listed) {
            (Some((first, _)), _) => find(first)?,
            (None, Some(next)) if text.is_empty() => next.clone(),
            _ if text.is_empty() => around(self.session.current_line()?),
            _ => around(find(text)?),
        };
        let start = first.number.max(1);
        let last =
            syntax::number_or(range.map_or("", |(_, last)| last.trim()), start.saturating_add(LINES_LISTED - 1))?;
        let lines = self.sources.file(&*self.session, &first.file).map_err(|error| anyhow::anyhow!("{error}"))?;
        if start as usize > lines.len() {
            bail!("Line number {start} out of range; \"{}\" has {} lines.", first.file_name(), lines.len());
        }
        lines
            .iter()
            .zip(1..=last)
            .skip(start as usize - 1)
            .for_each(|(line, number)| say(format_args!("{number}\t{line}")));
        self.next_listed = Some(SourceLine { number: last.saturating_add(1), ..first });
        Ok(())
    }
}

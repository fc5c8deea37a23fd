//! Keeps the rows of a Vulkan program's newest frame with their moments, and reads its images from the history.

use super::client::ClientProcess;
use bytemuck::Pod;
use warpstep_agent_protocol::vulkan::{
    BoundResource, Format, FragmentLaunch, FragmentOutcome, FragmentResult, FrameEvent, FrameItem, ImageLevel,
    ItemKind, LOCATIONS, Numbers, Quad, TEXEL_BYTES, THREADS, Texel, Triangle, UNDEFINED, to_srgb,
};
use warpstep_gpu_interface::*;

/// A program that never ends a frame has this many rows listed at a time.
const MAX_ROWS: usize = 1 << 18;

struct ShadedQuads {
    launch: FragmentLaunch,
    entry: Option<Pc>,
    start: Moment,
    end: Option<Moment>,
}

struct Row {
    item: FrameItem,
    start: Moment,
    /// This is `None` while the row is running.
    end: Option<Moment>,
    fragments: Vec<ShadedQuads>,
    verdict: Option<String>,
}

#[derive(Default)]
pub struct FrameLog {
    rows: Vec<Row>,
    is_complete: bool,
}

impl FrameLog {
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn add(&mut self, event: &FrameEvent, now: Moment) {
        match (event, self.rows.last_mut()) {
            (FrameEvent::Begin(item), last) => {
                if last.is_some_and(|last| last.item.frame != item.frame) || self.rows.len() == MAX_ROWS {
                    *self = FrameLog::default();
                }
                self.rows.push(Row { item: item.clone(), start: now, end: None, fragments: Vec::new(), verdict: None });
            }
            (&FrameEvent::Fragments(launch), Some(row)) => {
                row.fragments.push(ShadedQuads { launch, entry: None, start: now, end: None })
            }
            (FrameEvent::Ran, Some(row)) => match row.fragments.last_mut().filter(|last| last.end.is_none()) {
                Some(launch) => launch.end = Some(now),
                None => row.end = Some(now),
            },
            (FrameEvent::Compared(verdict), _) => {
                let pass = self.rows.iter_mut().rfind(|row| row.item.kind == ItemKind::Pass);
                pass.into_iter().for_each(|pass| pass.verdict = Some(verdict.clone()));
            }
            (&FrameEvent::End(frame), Some(row)) => self.is_complete = row.item.frame == frame,
            (FrameEvent::Exposed { .. }, _) | (_, None) => {}
        }
    }

    pub fn note_launch(&mut self, entry: Pc) {
        let last = self.rows.last_mut().and_then(|row| row.fragments.last_mut());
        last.into_iter().for_each(|launch| _ = launch.entry.get_or_insert(entry));
    }

    /// Returns the row, the slot and the one layer that are chosen.
    fn choose(&self, choice: &ImageChoice) -> Result<(usize, String, ImageLevel, Format), String> {
        let is_wanted = |it: &&BoundResource| {
            it.image.is_some() && choice.slot.as_ref().is_none_or(|slot| it.slot.eq_ignore_ascii_case(slot))
        };
        let latest = || self.rows.iter().rposition(|row| row.item.resources.iter().any(|it| is_wanted(&it)));
        let number = choice.row.or_else(latest).unwrap_or(self.rows.len() - 1);
        let row =
            self.rows.get(number).ok_or_else(|| format!("The frame has the rows 0 to {}.", self.rows.len() - 1))?;
        let found = row.item.resources.iter().find(is_wanted).and_then(|it| Some((it.slot.clone(), it.image?)));
        let Some((slot, (level, format))) = found else {
            let slots: Vec<_> =
                row.item.resources.iter().filter(|it| it.image.is_some()).map(|it| it.slot.as_str()).collect();
            return Err(match slots.is_empty() {
                true => format!("Row {number} has no image."),
                false => format!("Row {number} has images only at {}.", slots.join(", ")),
            });
        };
        let [width, height, layers] = level.extent;
        let address = level
            .locate([0, 0, choice.layer.unwrap_or(0).into()])
            .ok_or_else(|| format!("The image has the layers 0 to {}.", layers.max(1) - 1))?;
        Ok((number, slot, ImageLevel { address, extent: [width, height, 1] }, format))
    }
}

/// A depth or a stencil is grey, and is stretched over the values that occur. Undefined texels are transparent.
fn to_bytes(texels: &[Texel], format: Format, is_stretched: bool) -> Vec<u8> {
    let number = |word: u32| match format.numbers {
        Numbers::Uint => word as f32 / 255.0,
        Numbers::Sint => word as i32 as f32 / 255.0,
        _ => f32::from_bits(word),
    };
    let reds = texels.iter().filter(|texel| texel[0] != UNDEFINED).map(|texel| number(texel[0]));
    let [low, high] = reds.fold([f32::INFINITY, f32::NEG_INFINITY], |[low, high], red| [low.min(red), high.max(red)]);
    let pixel = |texel: &Texel| {
        let [red, green, blue, alpha] = texel.map(number);
        let alpha = if format.bits[3] == 0 { 1.0 } else { alpha };
        let channels = match format.numbers {
            _ if texel[0] == UNDEFINED => [0.0; 4],
            _ if is_stretched => [0, 1, 2, 3].map(|it| {
                if it == 3 {
                    1.0
                } else if high > low {
                    (red - low) / (high - low)
                } else {
                    red
                }
            }),
            Numbers::Srgb => [to_srgb(red), to_srgb(green), to_srgb(blue), alpha],
            _ => [red, green, blue, alpha],
        };
        channels.map(|channel| (channel * 255.0).round() as u8)
    };
    texels.iter().flat_map(pixel).collect()
}

fn fate_of(outcome: u32) -> FragmentFate {
    match FragmentOutcome::from_word(outcome) {
        Some(FragmentOutcome::Passed) => FragmentFate::Passed,
        Some(FragmentOutcome::Discarded) => FragmentFate::Discarded,
        Some(FragmentOutcome::FailedBounds) => FragmentFate::FailedBounds,
        Some(FragmentOutcome::FailedStencil) => FragmentFate::FailedStencil,
        Some(FragmentOutcome::FailedDepth) => FragmentFate::FailedDepth,
        Some(FragmentOutcome::Unfinished) | None => FragmentFate::Unfinished,
    }
}

/// One pixel of one image.
#[derive(Clone, Copy)]
struct Pixel {
    place: [u32; 2],
    address: u64,
    format: Format,
}

type PixelHistory = Vec<(PixelEvent, Option<FragmentThread>)>;

impl ClientProcess {
    /// `None` stands for the present.
    fn go_to(&mut self, moment: Option<Moment>) -> Result<Moment, String> {
        let moment = moment.unwrap_or_else(|| self.timeline.present());
        if moment < self.timeline.oldest() {
            return Err("That is older than the history; `set history_limit` keeps more.".into());
        }
        self.timeline.seek(moment).map(|()| moment).map_err(|error| error.to_string())
    }

    fn and_back<T>(&mut self, look: impl FnOnce(&mut Self) -> Result<T, String>) -> Result<T, String> {
        let now = self.timeline.now();
        let result = look(self);
        self.go_to(Some(now)).and(result)
    }

    /// A recording is not trusted, so the addresses are checked.
    fn read_array<T: Pod>(&self, first: u64, index: u64, count: u64) -> Result<Vec<T>, String> {
        let (size, memory) = (size_of::<T>() as u64, &self.timeline.machine.memory);
        let address = first.wrapping_add(index.wrapping_mul(size));
        let holder =
            memory.find(address, !0).filter(|(start, all)| count.saturating_mul(size) <= start + all - address);
        holder.ok_or("The frame refers to memory that is not there.")?;
        let mut values = bytemuck::zeroed_vec(count as usize);
        memory.read(address, bytemuck::cast_slice_mut(&mut values));
        Ok(values)
    }

    fn value_of(&self, pixel: Pixel) -> Result<String, String> {
        Ok(pixel.format.text(self.read_array(pixel.address, 0, 1)?[0]))
    }

    /// Finds a launch's fragment at a pixel. There is one at most.
    fn fragment_at(&mut self, row: usize, index: usize, pixel: Pixel) -> Result<PixelHistory, String> {
        let ([x, y], own) = (pixel.place, &self.frame.rows[row]);
        let ShadedQuads { launch, entry, start, end } = own.fragments[index];
        let depth = own
            .item
            .resources
            .iter()
            .find(|it| it.slot == "depth")
            .and_then(|it| it.image?.0.locate([x.into(), y.into(), 0]));
        if !(0..2).all(|axis| (launch.bounds[axis][0]..=launch.bounds[axis][1]).contains(&pixel.place[axis])) {
            return Ok(Vec::new());
        }
        self.go_to(Some(start))?;
        let (corner, quads) = (x % 2 + y % 2 * 2, self.read_array::<Quad>(launch.quads, 0, launch.count.into())?);
        let Some(number) =
            quads.iter().position(|it| (it.x, it.y) == (x & !1, y & !1) && it.coverage >> corner & 1 == 1)
        else {
            return Ok(Vec::new());
        };
        let stored = depth.map(|address| self.read_array::<f32>(address, 0, 1)).transpose()?;
        let (moments, thread) = ([start, self.go_to(end)?], 4 * number as u32 + corner);
        let primitive = self.read_array::<Triangle>(launch.triangles, quads[number].triangle.into(), 1)?[0].primitive;
        let result = self.read_array::<FragmentResult>(launch.results, thread.into(), 1)?[0];
        let fate = fate_of(result.outcome);
        let depths = stored
            .filter(|_| matches!(fate, FragmentFate::Passed | FragmentFate::FailedDepth))
            .map(|stored| [result.depth, stored[0]]);
        let thread =
            ThreadCoordinates { block: Dim3([thread / THREADS, 0, 0]), thread: Dim3([thread % THREADS, 0, 0]) };
        let event =
            PixelEvent { row, fragment: Some(Fragment { primitive, fate, depths }), value: self.value_of(pixel)? };
        Ok(vec![(event, entry.map(|entry| FragmentThread { moments, entry, thread }))])
    }

    fn history_of(&mut self, pixel: Pixel, level: ImageLevel) -> Result<PixelHistory, String> {
        let mut events = PixelHistory::new();
        for number in 0..self.frame.rows.len() {
            let row = &self.frame.rows[number];
            let holds =
                |own: &ImageLevel| level.address.wrapping_sub(own.address) < own.texels().saturating_mul(TEXEL_BYTES);
            let Some(resource) = row.item.resources.iter().find(|it| it.image.is_some_and(|(own, _)| holds(&own)))
            else {
                continue;
            };
            // Fragments go to the first layer of an attachment.
            let is_target =
                resource.is_attachment && resource.image.is_some_and(|(own, _)| own.address == level.address);
            let (kind, end) = (row.item.kind, row.end);
            let is_shown = !row.item.runs || (kind == ItemKind::Pass && events.is_empty());
            if kind == ItemKind::Draw && is_target && !is_shown {
                for index in 0..row.fragments.len() {
                    events.extend(self.fragment_at(number, index, pixel)?);
                }
                continue;
            }
            let is_unknown = !row.item.runs;
            self.go_to(end)?;
            let value =
                if is_unknown { "not known, since this row does not run".into() } else { self.value_of(pixel)? };
            if is_shown || events.last().is_none_or(|(last, _)| last.value != value) {
                events.push((PixelEvent { row: number, fragment: None, value }, None));
            }
        }
        Ok(events)
    }
}

impl Frames for ClientProcess {
    fn listing(&self) -> FrameListing {
        let resource = |it: &BoundResource| FrameResource {
            slot: it.slot.clone(),
            description: it.description.clone(),
            is_image: it.image.is_some(),
        };
        let row = |Row { item, verdict, .. }: &Row| FrameRow {
            is_in_pass: matches!(item.kind, ItemKind::Clear | ItemKind::Draw),
            command: item.text.clone(),
            labels: item.labels.clone(),
            resources: item.resources.iter().map(resource).collect(),
            verdict: verdict.clone(),
        };
        let FrameLog { rows, is_complete } = &self.frame;
        FrameListing { frame: rows[0].item.frame, is_complete: *is_complete, rows: rows.iter().map(row).collect() }
    }

    fn picture(&mut self, choice: &ImageChoice) -> Result<Picture, String> {
        let (row, slot, level, format) = self.frame.choose(choice)?;
        let texels = self.and_back(|this| {
            this.go_to(this.frame.rows[row].end)?;
            this.read_array(level.address, 0, level.texels())
        })?;
        // An attachment's alpha is seldom meant as transparency, and a window ignores it.
        let alpha = if slot.starts_with("color") { 0 } else { format.bits[3] };
        let format = Format { bits: [format.bits[0], format.bits[1], format.bits[2], alpha], ..format };
        let bytes = to_bytes(&texels, format, slot == "depth" || slot == "stencil");
        Ok(Picture { row, slot, size: [level.extent[0], level.extent[1]], bytes })
    }

    fn pixel_history(&mut self, choice: &ImageChoice, place: [u32; 2]) -> Result<PixelHistory, String> {
        let (_, _, level, format) = self.frame.choose(choice)?;
        let outside = || format!("The image has only {} x {} pixels.", level.extent[0], level.extent[1]);
        let address = level.locate([place[0].into(), place[1].into(), 0]).ok_or_else(outside)?;
        self.and_back(|this| this.history_of(Pixel { place, address, format }, level))
    }

    fn memory(&self, address: u64, when: Moment) -> Option<FrameMemory> {
        let rows = &self.frame.rows;
        let row = &rows[rows.partition_point(|row| row.start <= when).checked_sub(1)?];
        let in_image = |resource: &BoundResource| {
            let (level, _) = resource.image?;
            let offset = address.checked_sub(level.address).filter(|offset| offset / TEXEL_BYTES < level.texels())?;
            let [x, y, layer] = Dim3(level.extent).index(offset / TEXEL_BYTES).0;
            let layer = if level.extent[2] > 1 { format!(", {layer}") } else { String::new() };
            let channel = ["red", "green", "blue", "alpha"][offset as usize / 4 % 4];
            Some(FrameMemory::Named(format!("{channel} of texel ({x}, {y}{layer}) of {}", resource.description)))
        };
        let in_draw = || {
            let launch = row.fragments.iter().rfind(|it| it.start <= when)?.launch;
            let (start, _) = self.timeline.machine.memory.find(address, !0)?;
            let (word, vertices) = ((address - start) / 4, u64::from(launch.vertices).max(1));
            let output = || {
                format!(
                    "output {}.{} of a vertex",
                    word / 4 / vertices % LOCATIONS as u64,
                    ["x", "y", "z", "w"][word as usize % 4]
                )
            };
            match [launch.quads, launch.triangles].contains(&start) {
                true => Some(FrameMemory::Plumbing),
                false => (start == launch.varyings).then(|| FrameMemory::Named(output())),
            }
        };
        row.item.resources.iter().find_map(in_image).or_else(in_draw)
    }
}

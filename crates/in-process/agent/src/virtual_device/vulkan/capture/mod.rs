//! Records a command buffer again, with copies of what each pass and dispatch reads before it, and of what it writes
//! after it. Nothing can be copied within a pass, so its draws share one set of copies.

mod bindings;
mod exposure;
mod pass;
mod resources;
pub mod staging;
pub mod work;

use super::commands::{Command, CommandLists};
use super::objects::Objects;
use super::{Device, Refusal, text};
use ash::vk::{self, Handle};
use bindings::Bindings;
use resources::Resources;
use staging::{Staged, Staging, record_copies};
use std::sync::Arc;
use warpstep_agent_protocol::vulkan::ItemKind;
use work::{Action, Attachments, Step, Work};

/// Secondary command buffers nest no deeper than this.
const MAX_NESTING: u32 = 32;

pub struct Capture {
    /// The driver gets this in place of the program's command buffer.
    pub commands: vk::CommandBuffer,
    pub works: Vec<Work>,
    pub has_ended: Staged,
    pub is_speculative: bool,
}

/// A pool of the layer's own, which goes with its command buffers.
pub struct Pool(pub ash::Device, pub vk::CommandPool);

impl Drop for Pool {
    fn drop(&mut self) {
        // SAFETY: its submission has ended, or was never made.
        unsafe { self.0.destroy_command_pool(self.1, None) }
    }
}

/// Lists the commands of a command buffer, with those of its secondary ones in their places.
unsafe fn flatten<'a>(
    lists: &'a CommandLists,
    handle: vk::CommandBuffer,
    depth: u32,
    all: &mut Vec<&'a Command>,
) -> Result<(), Refusal> {
    let list = lists.lists.get(&handle).filter(|_| depth < MAX_NESTING).ok_or("a command buffer that is not known")?;
    list.refusal.clone().map_or(Ok(()), Err)?;
    for command in &list.commands {
        match command.call.name() {
            "CmdExecuteCommands" => {
                command.call.array(1, 2).iter().try_for_each(|&it| flatten(lists, it, depth + 1, all))?
            }
            _ => all.push(command),
        }
    }
    Ok(())
}

pub struct Capturer<'a> {
    pub device: &'a Device,
    pub objects: &'a Objects,
    pub staging: Staging,
    /// The debug labels that are open.
    pub labels: Vec<String>,
    pub pools: Vec<Pool>,
    /// The next step's [`Step::group`].
    pub group: u64,
}

impl Capturer<'_> {
    fn follow_barrier(&mut self, command: &Command) {
        if exposure::is_barrier(command.call.name()) {
            self.group = exposure::new_group();
        }
    }

    unsafe fn follow(&mut self, bindings: &mut Bindings, command: &Command) {
        match command.call.name() {
            "CmdBeginDebugUtilsLabel" => {
                self.labels.push(text(command.call.get::<vk::DebugUtilsLabelEXT<'_>>(1).p_label_name))
            }
            "CmdEndDebugUtilsLabel" => drop(self.labels.pop()),
            _ => bindings.follow(self.objects, &command.call),
        }
    }

    fn step(
        &self,
        kind: ItemKind,
        command: &Command,
        detail: String,
        attachments: &Arc<Attachments>,
        action: Result<Action, Refusal>,
    ) -> Step {
        Step {
            group: self.group,
            kind,
            text: format!("vk{}{detail}", command.call.name()).trim_end().into(),
            labels: self.labels.clone(),
            site: command.site.clone(),
            attachments: attachments.clone(),
            action: action.unwrap_or_else(Action::Refused),
        }
    }

    /// Returns the arguments of a draw or a dispatch, and its pipeline's name.
    fn detail(&self, bindings: &Bindings, command: &Command) -> String {
        let call = &command.call;
        let count = [("CmdDispatch", 3), ("CmdDraw", 4), ("CmdDrawIndexed", 5)]
            .iter()
            .find(|it| it.0 == call.name())
            .map_or(0, |it| it.1);
        let arguments: Vec<_> = (1..=count).map(|index| (call.number(index) as i32).to_string()).collect();
        let arguments = if count > 0 { format!("({})", arguments.join(", ")) } else { String::new() };
        format!("{arguments} {}", self.objects.name_of(bindings.pipeline_for(call)))
    }

    /// Reads a dispatch, or a pass from its first command to its last.
    unsafe fn read_steps(
        &mut self,
        bindings: &mut Bindings,
        resources: &mut Resources<'_>,
        commands: &[&Command],
    ) -> Vec<Step> {
        let (first, objects) = (commands[0], self.objects);
        self.follow_barrier(first);
        let start = match first.call.name() {
            "CmdBeginRendering" => pass::begin_rendering(objects, resources, first.call.get(1)),
            "CmdBeginRenderPass" | "CmdBeginRenderPass2" => {
                pass::begin_render_pass(objects, resources, first.call.get(1))
            }
            _ => {
                let action = bindings.action(objects, resources, &mut self.staging, &first.call);
                return vec![self.step(
                    ItemKind::Dispatch,
                    first,
                    self.detail(bindings, first),
                    &Arc::default(),
                    action,
                )];
            }
        };
        let (mut subpasses, action) = match start {
            Ok(start) => (start.subpasses.into_iter(), Ok(Action::Clear(start.clears))),
            Err(refusal) => (Vec::new().into_iter(), Err(refusal)),
        };
        let is_refused = action.is_err();
        let mut attachments = subpasses.next().unwrap_or_default();
        let mut steps = vec![self.step(ItemKind::Pass, first, String::new(), &attachments, action)];
        for command in &commands[1..] {
            self.follow_barrier(command);
            let (kind, detail, action) = match command.call.name() {
                "CmdNextSubpass" | "CmdNextSubpass2" if !is_refused => {
                    attachments = subpasses.next().unwrap_or_default();
                    (ItemKind::Pass, String::new(), Ok(Action::Clear(Vec::new())))
                }
                "CmdClearAttachments" if !is_refused => {
                    (ItemKind::Clear, String::new(), Ok(Action::Clear(pass::clears(&attachments, &command.call))))
                }
                name if name.starts_with("CmdDraw") && !is_refused => (
                    ItemKind::Draw,
                    self.detail(bindings, command),
                    bindings.action(objects, resources, &mut self.staging, &command.call),
                ),
                _ => {
                    self.follow(bindings, command);
                    continue;
                }
            };
            steps.push(self.step(kind, command, detail, &attachments, action));
        }
        steps
    }

    unsafe fn begin(&mut self, like: vk::CommandBuffer, family: u32) -> Result<vk::CommandBuffer, vk::Result> {
        let next = &self.device.next;
        let pool = next.create_command_pool(&vk::CommandPoolCreateInfo::default().queue_family_index(family), None)?;
        self.pools.push(Pool(next.clone(), pool));
        let own = next.allocate_command_buffers(
            &vk::CommandBufferAllocateInfo::default().command_pool(pool).command_buffer_count(1),
        )?[0];
        // The loader marks the program's command buffers as the device's, and the layers below rely on that mark.
        *(own.as_raw() as *mut usize) = super::dispatch_key(like);
        next.begin_command_buffer(
            own,
            &vk::CommandBufferBeginInfo::default().flags(vk::CommandBufferUsageFlags::ONE_TIME_SUBMIT),
        )?;
        Ok(own)
    }

    pub unsafe fn capture(&mut self, lists: &CommandLists, handle: vk::CommandBuffer) -> Result<Capture, Refusal> {
        let mut commands = Vec::new();
        flatten(lists, handle, 0, &mut commands)?;
        let family = self.objects.families.get(&lists.lists[&handle].pool).ok_or("a command pool that is not known")?;
        let failure = |error| format!("commands that get {error:?} when they are recorded again");
        let (next, own) = (&self.device.next, self.begin(handle, **family).map_err(failure)?);
        let record = |commands: &[&Command]| commands.iter().for_each(|it| _ = it.call.with(0, own.as_raw()).pass_on());
        let mut capture = Capture {
            commands: own,
            works: Vec::new(),
            has_ended: self.staging.take(self.device, 4)?,
            is_speculative: false,
        };
        self.group = exposure::new_group();
        let (mut rest, mut bindings) = (&commands[..], Bindings::new());
        while let Some(first) = rest.first() {
            let name = first.call.name();
            let is_pass = name.starts_with("CmdBeginRender");
            let last =
                if is_pass { rest.iter().position(|it| it.call.name().starts_with("CmdEndRender")) } else { Some(0) };
            let own_commands = last.and_then(|last| rest.split_off(..=last)).ok_or("a pass that does not end")?;
            if !is_pass && !name.starts_with("CmdDispatch") {
                self.follow_barrier(first);
                self.follow(&mut bindings, first);
                record(own_commands);
                continue;
            }
            let mut resources = Resources::new(self.device, self.objects);
            let mut steps = self.read_steps(&mut bindings, &mut resources, own_commands);
            if let Err(refusal) = resources.check_aliases() {
                steps.truncate(1);
                steps[0].attachments = Arc::default();
                steps[0].action = Action::Refused(refusal);
            }
            // Where a pass is suspended, not even a barrier may be recorded.
            if matches!(steps[0].action, Action::Refused(_)) {
                capture.works.push(Work { steps, ..Work::default() });
                record(own_commands);
                continue;
            }
            capture.is_speculative |= resources.is_speculative;
            let (work, [before, after]) = resources.finish(&mut self.staging, steps)?;
            record_copies(next, own, &before);
            record(own_commands);
            record_copies(next, own, &after);
            capture.works.push(work);
        }
        exposure::expose(&mut capture.works);
        capture.has_ended.record_flag(next, own);
        next.end_command_buffer(own).map_err(failure)?;
        Ok(capture)
    }
}

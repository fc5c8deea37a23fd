//! Puts the program's NVTX ranges and marks on the timeline. The types are those of `nvToolsExt.h` and `nvtxTypes.h`.
//!
//! Invariant: the handle of a domain or of a registered string is the address of a `String` that is never freed.
#![allow(unsafe_code)]

use super::{add, add_with, is_enabled, this_thread};
use crate::process::{Out, UserPtr, UserString};
use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use warpstep_agent_protocol::activity::{ActivityLabel, ActivityRecord, now};

/// The default domain is `None`.
type Domain = Option<&'static String>;

/// One of the forms in which NVTX passes the text of a range.
trait Message: Copy {
    fn text(self) -> String;
}

/// A `const wchar_t*`, which is null or points to a NUL-terminated string.
#[repr(transparent)]
#[derive(Clone, Copy)]
struct WideString(UserPtr<u32>);

/// `nvtxEventAttributes_t`.
#[repr(C)]
#[derive(Clone, Copy)]
struct EventAttributes {
    version: u16,
    size: u16,
    category_colour_and_payload: [u32; 7],
    message_kind: u32,
    message: MessageValue,
}

/// `nvtxMessageValue_t`.
#[repr(C)]
#[derive(Clone, Copy)]
union MessageValue {
    narrow: UserString,
    wide: WideString,
    registered: Option<&'static String>,
}

type Attributes = UserPtr<EventAttributes>;

impl Message for UserString {
    fn text(self) -> String {
        self.read().unwrap_or_default()
    }
}

impl Message for WideString {
    fn text(self) -> String {
        // SAFETY: the type's invariant.
        let codes = unsafe { self.0.read_until(|&code| code == 0) };
        codes.into_iter().map(|code| char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
    }
}

impl Message for Attributes {
    fn text(self) -> String {
        let Ok(EventAttributes { message_kind, message, .. }) = self.read() else { return String::new() };
        // SAFETY: the `nvtxMessageType_t` tells which field is set.
        unsafe {
            match message_kind {
                1 => message.narrow.text(),
                2 => message.wide.text(),
                3 => message.registered.cloned().unwrap_or_default(),
                _ => String::new(),
            }
        }
    }
}

thread_local! {
    /// The ranges that this thread has pushed, in all domains. Destructors may push and pop after it is destroyed.
    static PUSHED: RefCell<Vec<(Domain, u64)>> = const { RefCell::new(Vec::new()) };
}

fn label(domain: Domain, text: String) -> ActivityLabel {
    ActivityLabel::Range(domain.map(|domain| format!("{domain}: {text}")).unwrap_or(text))
}

extern "C" fn mark_in<M: Message>(domain: Domain, message: M) {
    add_with(|batch| batch.add(label(domain, message.text()), this_thread(), [now(); 2], 0));
}

fn open_range(label: ActivityLabel) -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    let range = NEXT.fetch_add(1, Relaxed);
    add_with(|batch| {
        let span = batch.span(label, this_thread(), [now(), 0], 0);
        batch.records.push(ActivityRecord::Opened { range, span });
    });
    range
}

extern "C" fn start_in<M: Message>(domain: Domain, message: M) -> u64 {
    open_range(label(domain, message.text()))
}

extern "C" fn end_in(_: Domain, range: u64) {
    add(ActivityRecord::Closed { range, end: now() });
}

fn depth(pushed: &[(Domain, u64)], domain: Domain) -> i32 {
    pushed.iter().filter(|(other, _)| *other == domain).count() as i32
}

extern "C" fn push_in<M: Message>(domain: Domain, message: M) -> i32 {
    let push = |pushed: &RefCell<Vec<_>>| {
        pushed.borrow_mut().push((domain, start_in(domain, message)));
        depth(&pushed.borrow(), domain) - 1
    };
    PUSHED.try_with(push).unwrap_or(-1)
}

extern "C" fn pop_in(domain: Domain) -> i32 {
    let pop = |pushed: &RefCell<Vec<(Domain, u64)>>| {
        let mut pushed = pushed.borrow_mut();
        let last = pushed.iter().rposition(|(other, _)| *other == domain)?;
        end_in(domain, pushed.remove(last).1);
        Some(depth(&pushed, domain))
    };
    PUSHED.try_with(pop).ok().flatten().unwrap_or(-1)
}

extern "C" fn register_string<M: Message>(_: Domain, message: M) -> &'static String {
    Box::leak(message.text().into())
}

extern "C" fn create_domain<M: Message>(name: M) -> &'static String {
    register_string(None, name)
}

extern "C" fn mark<M: Message>(message: M) {
    mark_in(None, message);
}

extern "C" fn start<M: Message>(message: M) -> u64 {
    start_in(None, message)
}

extern "C" fn end(range: u64) {
    end_in(None, range);
}

extern "C" fn push<M: Message>(message: M) -> i32 {
    push_in(None, message)
}

extern "C" fn pop() -> i32 {
    pop_in(None)
}

/// `NvtxCallbackModule`.
const CORE: u32 = 1;
const CORE_WITH_DOMAINS: u32 = 5;

/// Each row has an NVTX module, the id of a function in it, and the handlers for that function and the following ones.
const HANDLERS: [(u32, u32, &[*const ()]); 6] = [
    (CORE, 1, &[mark::<Attributes> as _, mark::<UserString> as _, mark::<WideString> as _]),
    (CORE, 4, &[start::<Attributes> as _, start::<UserString> as _, start::<WideString> as _, end as _]),
    (CORE, 8, &[push::<Attributes> as _, push::<UserString> as _, push::<WideString> as _, pop as _]),
    (
        CORE_WITH_DOMAINS,
        1,
        &[
            mark_in::<Attributes> as _,
            start_in::<Attributes> as _,
            end_in as _,
            push_in::<Attributes> as _,
            pop_in as _,
        ],
    ),
    (CORE_WITH_DOMAINS, 10, &[register_string::<UserString> as _, register_string::<WideString> as _]),
    (CORE_WITH_DOMAINS, 12, &[create_domain::<UserString> as _, create_domain::<WideString> as _]),
];

/// `NvtxExportTableCallbacks`. Each entry of a module's table points to the place for one handler.
#[repr(C)]
struct ExportTable {
    size: usize,
    get_module_table: extern "C" fn(module: u32, table: &mut UserPtr<Out<*const ()>>, size: &mut u32) -> i32,
}

/// NVTX calls this in the library that `NVTX_INJECTION64_PATH` names, once for each copy of itself.
#[unsafe(export_name = "InitializeInjectionNvtx2")]
extern "C" fn initialize(get_export_table: extern "C" fn(u32) -> Option<&'static ExportTable>) -> i32 {
    const CALLBACKS_TABLE: u32 = 1;
    let Some(exports) = get_export_table(CALLBACKS_TABLE).filter(|_| is_enabled()) else { return 0 };
    for (module, first, handlers) in HANDLERS {
        let mut table = UserPtr::NULL;
        let mut size = 0;
        if (exports.get_module_table)(module, &mut table, &mut size) != 0 {
            // SAFETY: NVTX has given the table with its size.
            let places = unsafe { table.read_array(size.into()) }.unwrap_or_default();
            for (place, &handler) in places.into_iter().skip(first as usize).zip(handlers) {
                place.write_optional(handler);
            }
        }
    }
    1
}

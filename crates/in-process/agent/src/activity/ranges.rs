//! NVTX's ranges and marks, from `nvToolsExt.h` and `nvtxTypes.h`. A domain's handle and a registered string's are the
//! address of a `String` that is never freed.
#![allow(unsafe_code)]

use super::{PATH, note, this_thread};
use crate::foreign;
use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use warpstep_agent_protocol::activity::{Label, Record, now};

const CALLBACKS_TABLE: u32 = 1;
const CORE: u32 = 1;
const CORE_WITH_DOMAINS: u32 = 5;
const NARROW: u32 = 1;
const WIDE: u32 = 2;
const REGISTERED: u32 = 3;

/// `None` is the default domain.
type Domain = Option<&'static String>;

/// `NvtxExportTableCallbacks`. Each entry of a module's table is the address of a function pointer.
#[repr(C)]
struct Callbacks {
    size: usize,
    module_table: extern "C" fn(module: u32, table: &mut u64, size: &mut u32) -> i32,
}

/// `nvtxEventAttributes_t`.
#[repr(C)]
struct Attributes {
    version: u16,
    size: u16,
    category_colour_and_payload: [u32; 7],
    message_kind: u32,
    message: u64,
}

thread_local! {
    /// The ranges that have been pushed, in all domains.
    static PUSHED: RefCell<Vec<(Domain, u64)>> = const { RefCell::new(Vec::new()) };
}

/// An `ATTRIBUTES` message is the address of an [`Attributes`].
const ATTRIBUTES: u32 = u32::MAX;

fn text(kind: u32, address: u64) -> String {
    let wide = || (address..).step_by(4).map(foreign::read::<u32>).take_while(|&code| code != 0);
    match kind {
        _ if address == 0 => String::new(),
        NARROW => foreign::text(address),
        WIDE => wide().map(|code| char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER)).collect(),
        // SAFETY: NVTX allows only a handle that `register` gave.
        REGISTERED => unsafe { &*(address as *const String) }.clone(),
        // SAFETY: NVTX requires the address of such a structure.
        ATTRIBUTES => match unsafe { &*(address as *const Attributes) } {
            attributes if attributes.message_kind == ATTRIBUTES => String::new(),
            attributes => text(attributes.message_kind, attributes.message),
        },
        _ => String::new(),
    }
}

fn label(domain: Domain, text: String) -> Label {
    Label::Range(domain.map(|domain| format!("{domain}: {text}")).unwrap_or(text))
}

extern "C" fn mark_in<const KIND: u32>(domain: Domain, message: u64) {
    note(|batch| batch.add(label(domain, text(KIND, message)), this_thread(), [now(); 2], 0));
}

extern "C" fn start_in<const KIND: u32>(domain: Domain, message: u64) -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    let range = NEXT.fetch_add(1, Relaxed);
    note(|batch| {
        let span = batch.span(label(domain, text(KIND, message)), this_thread(), [now(), 0], 0);
        batch.records.push(Record::Opened { range, span });
    });
    range
}

extern "C" fn end_in(_: Domain, range: u64) {
    let end = now();
    note(|batch| batch.records.push(Record::Closed { range, end }));
}

fn depth(pushed: &[(Domain, u64)], domain: Domain) -> i32 {
    pushed.iter().filter(|(own, _)| *own == domain).count() as i32
}

/// This and `pop_in` may be called by destructors, after the thread's own storage has gone.
extern "C" fn push_in<const KIND: u32>(domain: Domain, message: u64) -> i32 {
    let push = |pushed: &RefCell<Vec<_>>| {
        pushed.borrow_mut().push((domain, start_in::<KIND>(domain, message)));
        depth(&pushed.borrow(), domain) - 1
    };
    PUSHED.try_with(push).unwrap_or(-1)
}

extern "C" fn pop_in(domain: Domain) -> i32 {
    let pop = |pushed: &RefCell<Vec<(Domain, u64)>>| {
        let mut pushed = pushed.borrow_mut();
        let last = pushed.iter().rposition(|(own, _)| *own == domain)?;
        end_in(domain, pushed.remove(last).1);
        Some(depth(&pushed, domain))
    };
    PUSHED.try_with(pop).ok().flatten().unwrap_or(-1)
}

extern "C" fn register<const KIND: u32>(_: Domain, message: u64) -> &'static String {
    Box::leak(text(KIND, message).into())
}

extern "C" fn create_domain<const KIND: u32>(name: u64) -> &'static String {
    register::<KIND>(None, name)
}

extern "C" fn mark<const KIND: u32>(message: u64) {
    mark_in::<KIND>(None, message);
}

extern "C" fn start<const KIND: u32>(message: u64) -> u64 {
    start_in::<KIND>(None, message)
}

extern "C" fn end(range: u64) {
    end_in(None, range);
}

extern "C" fn push<const KIND: u32>(message: u64) -> i32 {
    push_in::<KIND>(None, message)
}

extern "C" fn pop() -> i32 {
    pop_in(None)
}

/// NVTX calls this in the library that `NVTX_INJECTION64_PATH` names, once for each copy of itself.
#[unsafe(export_name = "InitializeInjectionNvtx2")]
extern "C" fn initialize(export_table: extern "C" fn(u32) -> Option<&'static Callbacks>) -> i32 {
    let Some(callbacks) = export_table(CALLBACKS_TABLE).filter(|_| PATH.is_some()) else { return 0 };
    let functions: [(u32, u32, &[*const ()]); 4] = [
        (CORE, 1, &[mark::<ATTRIBUTES> as _, mark::<NARROW> as _, mark::<WIDE> as _]),
        (
            CORE,
            4,
            &[
                start::<ATTRIBUTES> as _,
                start::<NARROW> as _,
                start::<WIDE> as _,
                end as _,
                push::<ATTRIBUTES> as _,
                push::<NARROW> as _,
                push::<WIDE> as _,
                pop as _,
            ],
        ),
        (
            CORE_WITH_DOMAINS,
            1,
            &[
                mark_in::<ATTRIBUTES> as _,
                start_in::<ATTRIBUTES> as _,
                end_in as _,
                push_in::<ATTRIBUTES> as _,
                pop_in as _,
            ],
        ),
        (
            CORE_WITH_DOMAINS,
            10,
            &[register::<NARROW> as _, register::<WIDE> as _, create_domain::<NARROW> as _, create_domain::<WIDE> as _],
        ),
    ];
    for (module, first, functions) in functions {
        let mut table = 0;
        let mut size = 0;
        if (callbacks.module_table)(module, &mut table, &mut size) != 0 {
            for (number, &function) in (first..size).zip(functions) {
                foreign::write(foreign::read(table + 8 * u64::from(number)), function);
            }
        }
    }
    1
}

//! Tests of the cubin reader, on small ELF files that are built here.

use crate::{Cubin, Error, InstructionKind, MachineRegister, RegisterBank, RegisterStorage, SavedRegister};

/// The address of the one kernel, which is named `k`.
const ENTRY: u64 = 1 << 40;

// These encodings are from `nvdisasm -hex`.
const NOP: u128 = 0x000fc000_00000000_00000000_00007918;
const EXIT: u128 = 0x000fea00_03800000_00000000_0000794d;
const EXIT_IF_P0: u128 = 0x000fea00_03800000_00000000_0000094d;
const BAR_SYNC_0: u128 = 0x0033de00_00000000_00000000_00007b1d;
const BRANCH_TO_ITSELF_SM75: u128 = 0x000fc000_0383ffff_fffffff0_00007947;
const BRANCH_TO_ITSELF_SM90: u128 = 0x000fc000_0383ffff_fffffffc_00fc7947;

fn words(values: &[u32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

fn with_length(body: &[u8]) -> Vec<u8> {
    [&words(&[body.len() as u32]), body].concat()
}

/// Builds an ELF file with the kernel's code and the given sections.
fn image(arch: u32, entry: u64, code: &[u128], extra: &[(&str, Vec<u8>)]) -> Vec<u8> {
    const PROGBITS: u32 = 1;
    const SYMTAB: u32 = 2;
    const STRTAB: u32 = 3;
    // The symbol has name 1, is a global function and a kernel, and is in section 3.
    let kernel = [&words(&[1])[..], &[0x12, 0x10, 3, 0], &entry.to_le_bytes(), &[0; 8]].concat();
    let mut sections = vec![
        ("", 0, Vec::new()),
        (".strtab", STRTAB, b"\0k\0".to_vec()),
        (".symtab", SYMTAB, [vec![0; 24], kernel].concat()),
        (".text.k", PROGBITS, code.iter().flat_map(|encoding| encoding.to_le_bytes()).collect()),
    ];
    sections.extend(extra.iter().map(|(name, contents)| (*name, PROGBITS, contents.clone())));
    let names: String = sections.iter().map(|(name, ..)| format!("{name}\0")).collect();
    let mut name_offset = sections[1].2.len();
    sections[1].2.extend(names.bytes());

    let mut body = Vec::new();
    let mut headers = Vec::new();
    for (name, kind, contents) in &sections {
        let offset = 64 + body.len() as u32;
        let link = u32::from(*kind == SYMTAB);
        headers.extend(words(&[name_offset as u32, *kind, 0, 0, 0, 0, offset, 0, contents.len() as u32, 0, link]));
        headers.extend([0; 20]);
        name_offset += name.len() + 1;
        body.extend(contents);
        body.resize(body.len().next_multiple_of(16), 0);
    }
    let identity = b"\x7fELF\x02\x01\x01\x33\x07\0\0\0\0\0\0\0".to_vec();
    let sizes = [64, 0, 0, 64, sections.len() as u16, 1].iter().flat_map(|size| size.to_le_bytes()).collect();
    let fields = words(&[190 << 16 | 2, 1, 0, 0, 0, 0, 64 + body.len() as u32, 0, arch]);
    [identity, fields, sizes, body, headers].concat()
}

fn cubin(code: &[u128], extra: &[(&str, Vec<u8>)]) -> Cubin {
    Cubin::from_loaded_image(image(75, ENTRY, code, extra)).unwrap()
}

fn general(number: u32) -> MachineRegister {
    MachineRegister(RegisterBank::General, number)
}

#[test]
fn only_the_start_of_an_instruction_is_found() {
    let cubin = cubin(&[NOP, EXIT], &[]);
    assert!(cubin.functions[0].is_kernel);
    let found = [ENTRY - 16, ENTRY, ENTRY + 8, ENTRY + 16, ENTRY + 32].map(|address| cubin.find(address));
    assert_eq!(found, [None, Some((0, 0)), None, Some((0, 1)), None]);
}

#[test]
fn a_function_has_no_address_until_it_is_loaded_or_placed() {
    let compiled = image(75, 0, &[EXIT], &[]);
    assert!(Cubin::from_loaded_image(compiled.clone()).unwrap().functions.is_empty());
    let placed = Cubin::from_compiled_image(compiled.clone(), ENTRY).unwrap();
    let offset = (placed.functions[0].address - ENTRY) as usize;
    assert_eq!(compiled[offset..][..16], EXIT.to_le_bytes());
}

#[test]
fn old_and_truncated_images_are_refused() {
    assert_eq!(Cubin::from_loaded_image(image(61, ENTRY, &[EXIT], &[])).unwrap_err(), Error::TooOld(61));
    let whole = image(75, ENTRY, &[EXIT], &[]);
    for length in 0..whole.len() {
        assert!(matches!(Cubin::from_loaded_image(whole[..length].to_vec()), Err(Error::Damaged(_))), "{length}");
    }
}

#[test]
fn control_falls_through_all_but_unconditional_transfers() {
    for (arch, branch) in [(75, BRANCH_TO_ITSELF_SM75), (90, BRANCH_TO_ITSELF_SM90)] {
        let cubin =
            Cubin::from_loaded_image(image(arch, ENTRY, &[BAR_SYNC_0, EXIT_IF_P0, EXIT, branch, NOP], &[])).unwrap();
        assert_eq!(cubin.instruction_kind(0, 0), InstructionKind::Barrier(Some(0)));
        assert_eq!(cubin.instruction_kind(0, 3), InstructionKind::Branch(ENTRY + 48));
        let successors: Vec<_> = cubin.flow(0).iter().map(|flow| &flow.successors[..]).collect();
        assert_eq!(successors, [&[1][..], &[2], &[], &[3], &[]]);
        assert!(cubin.flow(0)[3].is_jump);
    }
}

fn attribute(kind: u8, value: &[u32]) -> Vec<u8> {
    [vec![4, kind, 4 * value.len() as u8, 0], words(value)].concat()
}

#[test]
fn a_damaged_register_count_is_limited_to_what_hardware_has() {
    assert_eq!(cubin(&[EXIT], &[(".nv.info", attribute(0x2f, &[1, u32::MAX]))]).register_count(), Some(255));
}

#[test]
fn parameters_and_register_counts_come_from_attributes() {
    // The compiler lists the last parameter first.
    let of_kernel = [
        attribute(0x0a, &[0, 12 << 16 | 0x160]),
        attribute(0x17, &[0, 8 << 16 | 1, 4 << 18]),
        attribute(0x17, &[0, 0, 8 << 18]),
    ];
    let cubin = cubin(&[EXIT], &[(".nv.info.k", of_kernel.concat()), (".nv.info", attribute(0x2f, &[1, 24]))]);
    let parameters: Vec<_> = cubin.parameters(0).iter().map(|parameter| (parameter.address, parameter.size)).collect();
    assert_eq!(parameters, [(0x160, 8), (0x168, 4)]);
    assert_eq!([cubin.register_count(), cubin.registers_of("k"), cubin.registers_of("j")], [Some(24), Some(24), None]);
}

/// Builds a DWARF 2 line program for `/src/a.cu` that sets the address to the kernel's, runs `body`, and ends.
fn line_program(body: &[u8]) -> Vec<u8> {
    // The version, an unused header length, then a line base of -5, a line range of 14 and an opcode base of 10.
    let header = b"\x02\0\0\0\0\0\x01\x01\xfb\x0e\x0a\0\x01\x01\x01\x01\0\0\0\x01/src\0\0a.cu\0\x01\0\0\0";
    with_length(&[&header[..], &[0, 9, 2], &ENTRY.to_le_bytes(), body, &[0, 1, 1]].concat())
}

#[test]
fn line_programs_give_lines_a_prologue_and_inlined_calls() {
    let special = |address: u8, line: u8| line + 5 + 14 * address + 10;
    let inlined_at_row_2 = [0, 3, 0x90, 2, 2];
    let body = [&[3, 9, 1, special(16, 2)][..], &inlined_at_row_2, &[special(16, 8), 2, 32]].concat();
    let cubin = cubin(&[NOP; 5], &[(".debug_line", line_program(&body)), (".debug_str", b"f\0g\0".to_vec())]);
    assert_eq!(cubin.units()[0].files[&1], "/src/a.cu");
    let lines = cubin.lines(0);
    let location = |index: usize| lines.location_indexes[index].map(|found| &lines.locations[found as usize]);
    let found = [0, 1, 2, 3, 4].map(|index| location(index).map(|location| (location.line, location.column)));
    assert_eq!(found, [Some((10, 0)), Some((12, 1)), Some((20, 1)), Some((20, 1)), None]);
    let call = location(2).unwrap().inlined.as_ref().unwrap();
    assert_eq!((&*call.name.0, lines.locations[call.at as usize].line), ("g", 12));
}

#[test]
fn a_damaged_line_table_is_reported_and_leaves_the_code_readable() {
    let cubin = cubin(&[EXIT], &[(".debug_line", line_program(&[1])[..20].to_vec())]);
    assert!(cubin.line_problem().is_some());
    assert!(cubin.lines(0).location_indexes.is_empty());
    assert_eq!(cubin.instruction_kind(0, 0), InstructionKind::Exit);
}

#[test]
fn unwind_rules_change_as_the_prologue_runs() {
    // This is the ULEB128 form of register class 5, which holds the general registers.
    let register = |number: u8| [0x80 | number, 0x80, 0x80, 0x28];
    let [def_cfa, same_value, offset_extended, advance_loc4] = [[0x0c], [0x08], [0x05], [0x04]];
    // The code unit is 4 and the data unit is -4.
    let common = [&[0xff, 0xff, 0xff, 0xff, 3, 0, 4, 0x7c, 0][..], &same_value, &register(16)].concat();
    let range = [ENTRY, 32].map(u64::to_le_bytes).concat();
    let after_prologue = [&def_cfa[..], &register(1), &[24], &offset_extended, &register(16), &[2]].concat();
    let description = [&[0; 4][..], &range, &advance_loc4, &words(&[4]), &after_prologue].concat();
    let cubin = cubin(&[NOP, EXIT], &[(".debug_frame", [with_length(&common), with_length(&description)].concat())]);
    let rules = |address| cubin.unwind_rules(address).map(|rules| (rules.base, rules.saved[&general(16)]));
    assert_eq!(rules(ENTRY), Some(((general(1), 0), SavedRegister::In(general(16)))));
    assert_eq!(rules(ENTRY + 16), Some(((general(1), 24), SavedRegister::At(-8))));
    assert_eq!(rules(ENTRY + 32), None);
}

#[test]
fn a_register_holds_its_value_only_after_the_instruction_that_writes_it() {
    let range = |word: u32, storage: u32| [words(&[word]), b"%rd1\0".to_vec(), words(&[storage, 16, 48])].concat();
    let map = [b"k\0".to_vec(), words(&[2]), range(0, 5 << 24 | 4), range(1, 7 << 24 | 1 << 16 | 8)].concat();
    let cubin = cubin(&[NOP; 5], &[(".nv_debug_info_reg_sass", map)]);
    let stored = [[RegisterStorage::Whole(general(4))], [RegisterStorage::Spilled(Some(general(1)), 8)]];
    assert_eq!(
        [0, 1, 2, 3, 4].map(|index| cubin.storage(0, index, "%rd1") == stored),
        [false, false, true, true, false]
    );
    assert!(cubin.storage(0, 2, "%r1").is_empty());
}

#[test]
fn register_names_give_their_bank() {
    assert_eq!(MachineRegister::named("R12"), Some(general(12)));
    assert_eq!(MachineRegister::named("UP3"), Some(MachineRegister(RegisterBank::UniformPredicate, 3)));
    assert_eq!(["R", "%r1", "RZ"].map(MachineRegister::named), [None; 3]);
}

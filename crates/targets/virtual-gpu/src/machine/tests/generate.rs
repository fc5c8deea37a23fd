//! Writes random kernels in PTX, with loops, divergent branches, calls, barriers, and accesses that sometimes fault.

use proptest::prelude::Rng;
use proptest::test_runner::TestRng;
use std::fmt::Write;

/// The bytes of the buffer that a kernel gets.
pub const BUFFER: u64 = 1 << 15;

/// In a template, a letter in angle brackets is an operand of that class, and a capital is the result. `a|b` picks one.
const OPERATIONS: &[&str] = &[
    "add|sub|mul.lo|min|max|div|rem|mul.hi .s32|.u32 <R>, <r>, <r>",
    "add|sub|mul.lo|min|max|div|rem .s32|.u32 <R>, <r>, <k>",
    "add.s32 <R>, <r>, <r>",
    "mad.lo.s32 <R>, <r>, <k>, <r>",
    "and|or|xor|shl .b32 <R>, <r>, <k>|<k>|<r>",
    "shr .s32|.u32 <R>, <r>, <k>|<k>|<r>",
    "neg.s32|not.b32|abs.s32|mov.b32|popc.b32|clz.b32|brev.b32 <R>, <r>",
    "lop3.b32 <R>, <r>, <r>, <r>, 0x96|0xE8|0x1B|0xCA",
    "shf .l|.r .wrap|.clamp .b32 <R>, <r>, <r>, <k>|<r>",
    "prmt.b32|bfe.u32|bfe.s32 <R>, <r>, <r>, <k>|<r>",
    "mov.u32 <R>, %tid.x|%tid.y|%laneid|%ctaid.x|%ntid.x|%nctaid.x|%clock|%warpid|<k>",
    "selp.b32 <R>, <r>, <r>|<k>, <p>",
    "selp.b64 <L>, <l>, <l>, <p>",
    "selp.f32 <F>, <f>, <f>, <p>",
    "setp .lt|.le|.gt|.ge|.eq|.ne .s32|.u32 <P>, <r>, <r>|<k>",
    "setp .lt|.le|.gt|.ge|.eq|.ne .s64|.u64 <P>, <l>, <l>|<k>",
    "setp .lt|.ge|.eq .s16|.u16 <P>, <h>, <h>",
    "setp .lt|.le|.gt|.ge|.eq|.ne|.ltu|.geu|.neu|.equ|.nan|.num .f32 <P>, <f>, <f>",
    "setp .lt|.geu|.ne .f64 <P>, <d>, <d>",
    "and|or|xor .pred <P>, <p>, <p>",
    "not.pred|mov.pred <P>, <p>",
    "mul.wide .s32|.u32 <L>, <r>, <k>|<r>",
    "mad.wide .s32|.u32 <L>, <r>, <k>|<r>, <l>",
    "cvt.s64.s32|cvt.u64.u32 <L>, <r>",
    "cvt.u32.u64 <R>, <l>",
    "add|sub|mul.lo|min|max|div|rem .s64|.u64 <L>, <l>, <l>|<k>",
    "and|or|xor .b64 <L>, <l>, <l>|<k>",
    "shl.b64|shr.s64|shr.u64 <L>, <l>, <k>|<r>",
    "mov.b64 <L>, {<r>, <r>}",
    "mov.b64 {<R>,_}|{_,<R>}, <l>",
    "cvt.u16.u32 <H>, <r>",
    "cvt.s32.s16|cvt.u32.u16|cvt.s32.s8 <R>, <h>",
    "add.s16|mul.lo.s16|xor.b16 <H>, <h>, <h>",
    "shr.s16|shr.u16 <H>, <h>, <k>",
    "mov.b32 <R>, {<h>, <h>}",
    "mov.b32 <F>, <r>",
    "mov.b32 <R>, <f>",
    "cvt.rn.f32.s32|cvt.rn.f32.u32|cvt.rz.f32.s32 <F>, <r>",
    "cvt .rzi|.rni|.rmi|.rpi .s32|.u32 .f32 <R>, <f>",
    "add|sub|mul|min|max|copysign|div.rn|add.sat|mul.ftz|add.rm .f32 <F>, <f>, <f>",
    "fma.rn.f32 <F>, <f>, <f>, <f>",
    "neg|abs|sqrt.rn|rcp.rn|ex2.approx|cvt.sat.f32|cvt.rni.f32|cvt.rmi.f32|mov .f32 <F>, <f>",
    "cvt.rn.f16.f32 <H>, <f>",
    "cvt.rn.f64.s32|cvt.rn.f64.u32 <D>, <r>",
    "cvt.f64.f32 <D>, <f>",
    "cvt.rn.f32.f64 <F>, <d>",
    "add|sub|mul|div.rn|min .f64 <D>, <d>, <d>",
    "fma.rn.f64 <D>, <d>, <d>, <d>",
    "neg|abs|sqrt.rn .f64 <D>, <d>",
];
/// These have an address where the `@` is, which is a multiple of the size.
const ACCESSES: &[(u32, &str)] = &[
    (4, "ld# .u32 <R>, @"),
    (4, "ld# .f32 <F>, @"),
    (4, "ld# .s32|.u32 <L>, @"),
    (8, "ld# .u64 <L>, @"),
    (1, "ld# .s8|.u8 <R>, @"),
    (2, "ld# .s16|.u16 <R>, @"),
    (8, "ld# .v2.u32 {<R>, <R>}, @"),
    (16, "ld# .v4.u32 {<R>, <R>, <R>, <R>}, @"),
    (16, "ld# .v2.u64 {<L>, <L>}, @"),
    (4, "st# .u32 @, <r>|<k>"),
    (4, "st# .f32 @, <f>"),
    (8, "st# .u64 @, <l>"),
    (1, "st# .u8 @, <r>"),
    (2, "st# .u16 @, <h>"),
    (16, "st# .v4.u32 @, {<r>, <r>, <r>, <r>}"),
    (4, "atom# .add.u32 <R>, @, 1|<r>"),
];
const CLASSES: [(char, &str); 6] =
    [('r', "b32"), ('l', "b64"), ('f', "f32"), ('d', "f64"), ('h', "b16"), ('p', "pred")];
const CONSTANTS: &[i64] = &[0, 1, 1, 2, 3, 4, 5, 7, 8, 16, 31, 32, 40, 64, 255, 1000, -1, -4, -32, 0x7FFF_FFF0];

struct Writer<'a> {
    random: &'a mut TestRng,
    body: String,
    /// How many registers of each class have been written.
    counts: [u32; 6],
    labels: u32,
    /// The function may call those with a lower number. The kernel is number 2.
    number: u32,
    has_calls: bool,
}

pub fn module(random: &mut TestRng, has_calls: bool) -> String {
    let mut text = String::from(".version 8.0\n.target sm_80\n.address_size 64\n.shared .align 16 .b8 tile[4096];\n");
    for number in 0..3 {
        let mut writer = Writer { random, body: String::new(), counts: [0; 6], labels: 0, number, has_calls };
        writer.body += "ld.param.u64 %buffer, [buffer];\nmov.u64 %frame, depot;\nmov.u32 %thread, %tid.x;\n";
        for first in
            ["ld.param.u32 <R>, [number]", "mov.u32 <R>, %tid.x", "setp.lt.u32 <P>, <r>, <k>", "cvt.u64.u32 <L>, <r>"]
        {
            writer.emit(first);
        }
        for first in ["cvt.rn.f32.u32 <F>, <r>", "cvt.rn.f64.u32 <D>, <r>", "cvt.u16.u32 <H>, <r>"] {
            writer.emit(first);
        }
        writer.statements(if number == 2 { 40 } else { 6 }, 0);
        let head = match number {
            2 => ".entry kernel".to_string(),
            _ => {
                writer.emit("st.param.b32 [result], <r>");
                format!(".func (.param .b32 result) function{number}")
            }
        };
        let _ = writeln!(text, "{head}(.param .u64 buffer, .param .u32 number) {{\n.local .align 16 .b8 depot[64];");
        for ((class, ty), count) in CLASSES.into_iter().zip(writer.counts) {
            let _ = writeln!(text, ".reg .{ty} %{class}<{}>;", count + 1);
        }
        let _ = writeln!(
            text,
            ".reg .b32 %count<{0}>, %index<{0}>, %thread;\n.reg .b64 %at<{0}>, %step<{0}>;",
            writer.labels + 1
        );
        let _ =
            writeln!(text, ".reg .b64 %buffer, %frame;\n.reg .pred %test;\n.reg .f64 %raw;\n{}ret;\n}}", writer.body);
    }
    text
}

impl Writer<'_> {
    fn below(&mut self, limit: u32) -> u32 {
        self.random.next_u32() % limit
    }

    fn one_of<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.below(items.len() as u32) as usize]
    }

    fn label(&mut self) -> u32 {
        self.labels += 1;
        self.labels
    }

    fn emit(&mut self, template: &str) {
        let mut line = String::new();
        for word in template.split(' ') {
            let (word, comma) = word.strip_suffix(',').map_or((word, ""), |word| (word, ","));
            let choice = self.one_of(&word.split('|').collect::<Vec<_>>());
            line += &format!("{}{choice}{comma}", if choice.starts_with('.') { "" } else { " " });
        }
        let known = self.counts;
        let mut double = None;
        while let Some(start) = line.find('<') {
            let letter = char::from(line.as_bytes()[start + 1]);
            let operand = match CLASSES.iter().position(|&(class, _)| class == letter.to_ascii_lowercase()) {
                None if line.contains(" sh") => self.one_of(&CONSTANTS[..16]).to_string(),
                None => self.one_of(CONSTANTS).to_string(),
                Some(class) => {
                    // Most results get a new register, as they do in nvcc's code, and most operands are recent.
                    let is_new = letter.is_uppercase() && (known[class] == 0 || self.below(8) != 0);
                    let reach = self.one_of(&[3, 8, u32::MAX]).min(known[class]);
                    let number = if is_new { self.counts[class] } else { known[class] - 1 - self.below(reach) };
                    self.counts[class] += u32::from(is_new);
                    let name = format!("%{}{number}", CLASSES[class].0);
                    if letter == 'D' { double.replace(name).unwrap_or("%raw".into()) } else { name }
                }
            };
            line.replace_range(start..start + 3, &operand);
        }
        self.body += &format!("{line};\n");
        // Processors differ in which operand's NaN they pass on in double precision.
        if let Some(name) = double {
            self.body +=
                &format!("setp.nan.f64 %test, %raw, %raw;\nselp.f64 {name}, 0d7FF8000000000000, %raw, %test;\n");
        }
    }

    fn guard(&mut self) -> &'static str {
        self.one_of(&["", "", "", "", "", "", "@ <p> ", "@! <p> "])
    }

    fn statements(&mut self, count: u32, depth: u32) {
        for _ in 0..count {
            match self.below(if depth < 2 { 40 } else { 35 }) {
                0..23 => {
                    let line = format!("{}{}", self.guard(), self.one_of(OPERATIONS));
                    self.emit(&line);
                }
                23..31 => self.access(),
                31 if self.number > 0 && self.has_calls => {
                    let callee = self.below(self.number);
                    self.body += "{\n.param .b64 first;\n.param .b32 second;\n.param .b32 third;\nst.param.b64 [first], %buffer;\n";
                    self.emit("st.param.b32 [second], <r>");
                    self.body += &format!("call (third), function{callee}, (first, second);\n");
                    self.emit("ld.param.b32 <R>, [third]");
                    self.body += "}\n";
                }
                32 if depth == 0 && self.number == 2 => self.emit("bar.sync 0"),
                33 if depth == 0 && self.number == 2 => {
                    self.emit("shfl.sync .bfly|.down|.up|.idx .b32 <R>, <r>, <k>|<k>|<r>, 31|31|0|0x181F|0x1E01, -1")
                }
                34 if self.below(6) == 0 => self.emit("@ <p> ret"),
                35..38 => {
                    let label = self.label();
                    self.emit(&format!("@|@! <p> bra else{label}"));
                    self.statements(4, depth + 1);
                    self.body += &format!("bra end{label};\nelse{label}:\n");
                    self.statements(2, depth + 1);
                    self.body += &format!("end{label}:\n");
                }
                38.. => {
                    let label = self.label();
                    self.emit(&format!("and.b32 %count{label}, <r>|3|5, 7"));
                    self.body += &format!("again{label}:\n");
                    self.statements(6, depth + 1);
                    self.body += &format!(
                        "sub.s32 %count{label}, %count{label}, 1;\nsetp.gt.s32 %test, %count{label}, 0;\n@%test bra again{label};\n"
                    );
                }
                _ => {}
            }
        }
    }

    fn access(&mut self) {
        let label = self.label();
        let (size, template) = self.one_of(ACCESSES);
        let space = self.one_of(&["global", "global", "shared", "local"]);
        let space = if template.starts_with("atom") && space == "local" { "shared" } else { space };
        let mask = match space {
            _ if self.below(60) == 0 => 0xFFFF,
            "global" => 1023,
            "shared" => 127,
            _ => 1,
        };
        let index = if space == "local" { "<r>|0|1" } else { "<r>|<r>|%thread" };
        self.emit(&format!("and.b32 %index{label}, {index}, {mask}"));
        let stride = self.one_of(&[size, size, size, 16]);
        let start = if space == "global" {
            "%buffer"
        } else if space == "local" {
            "%frame"
        } else {
            "tile"
        };
        self.body += &format!(
            "mov.u64 %step{label}, {start};\nmad.wide.u32 %at{label}, %index{label}, {stride}, %step{label};\n"
        );
        let is_generic = self.below(4) == 0;
        if is_generic {
            self.body += &format!("cvta.{space}.u64 %at{label}, %at{label};\n");
        }
        for _ in 0..1 + self.below(2) {
            let address = format!("[%at{label}+{}]", self.below(3) * size + u32::from(self.below(150) == 0));
            let access = template
                .replace('@', &address)
                .replace('#', &if is_generic { String::new() } else { format!(".{space}") });
            let line = format!("{}{access}", self.guard());
            self.emit(&line);
        }
    }
}

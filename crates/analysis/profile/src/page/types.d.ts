// The parts of `data.rs` that the page reads.

type Metric =
  | "instructions"
  | "divergent_branches"
  | "global_sectors"
  | "ideal_sectors"
  | "shared_wavefronts"
  | "shared_conflicts"
  | "atomic_conflicts"
  | "local_bytes";
type Counts = Record<Metric | "active_lanes", number>;
type Place = { file: string | null; line: number | null };
type Kind = "kernel" | "copy" | "range" | "call" | "capture";
type Span = [label: number, start: number, duration: number, link: number];
type Label = { kind: Kind; name: string; detail: string };
type Advice = Place & { kind: string; kernel: string | null; variant?: number | null; message: string; remedy: string };

interface Roofline {
  precision: string;
  flops: number;
  bytes: number;
  flops_per_s: number;
  bytes_per_s: number;
  peak_flops_per_s: number | null;
  peak_bytes_per_s: number;
}

interface Kernel extends Counts {
  name: string;
  variant?: number | null;
  launches: number;
  counted_launches: number;
  threads: number;
  counted_threads: number;
  time_ns: number | null;
  sample: { blocks: number; of: number } | null;
  grid: number[];
  block: number[];
  occupancy: { fraction: number; blocks_per_sm: number; limiter: string; registers: number | null; shared_bytes: number } | null;
  roofline: Roofline | null;
  lines: (Counts & { file: string; line: number })[];
  ptx: (Counts & Place & { function: string; index: number; text: string })[];
}

interface Timeline {
  duration_ns: number;
  labels: Label[];
  tracks: { name: string; spans: Span[] }[];
  totals: { kind: Kind; name: string; count: number; bytes: number; time_ns: number | null }[];
}

interface Profile {
  command: string[];
  target: "gpu" | "virtual";
  devices: { name: string }[];
  kernels: Kernel[];
  advice: Advice[];
  notes: string[];
  problems: string[];
  sources: Record<string, string[]>;
  timeline: Timeline;
}

// Starts `warpstep dap`, and sends it the custom requests from which the extension's views are made.
// `crates/frontends/dap/src/messages/gpu_views.rs` declares the same types in Rust.
import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { delimiter, join } from "node:path";
import * as vscode from "vscode";

export type Dim3 = [number, number, number];

export interface Thread {
  block: Dim3;
  thread: Dim3;
}

export interface GpuOverview {
  focus: Thread | null;
  kernels: { number: number; name: string; grid: Dim3; block: Dim3 }[];
  /** The resident blocks of the kernel in focus, as ranges from a first block to a last. */
  blocks: [Dim3, Dim3][];
}

export interface WarpSummary {
  first: Thread;
  lanes: number;
  place: string;
  state: string;
  hasFocus: boolean;
}

export interface LaneTable {
  lanes: { thread: Thread; state: "active" | "diverged" | "inactive"; hasFocus: boolean }[];
  /** A value that is not `known` only says why there is none. */
  rows: { expression: string; values: string[]; known: boolean[] }[];
}

/** A page of an array. `ArrayPage` in `crates/connection/protocol` describes the fields. */
export interface ArrayPage {
  length: number;
  fillsAllocation: boolean;
  columns: number | null;
  members: string[];
  first: number;
  pageLength: number;
  values: string[];
  summary: { length: number; nans: number; firstNan: number | null; unknown: number; range: [number, number] | null };
}

export interface Derivation {
  depth: number;
  name: string;
  value: string;
  origin: string;
  line: { file: string; number: number } | null;
}

export interface Finding {
  kind: string;
  level: "error" | "note";
  title: string;
  details: string[];
  sides: { what: string; stack: { file: string | null; line: number | null }[] }[];
}

export interface FrameListing {
  frame: number;
  isComplete: boolean;
  rows: {
    isInPass: boolean;
    command: string;
    labels: string[];
    resources: { slot: string; description: string; isImage: boolean }[];
    verdict: string | null;
  }[];
}

/** What is left out is the last row that has an image, and its first image. */
export interface ImageChoice {
  row?: number;
  slot?: string;
}

export interface Picture {
  row: number;
  slot: string;
  size: [number, number];
  /** The file, in base64. */
  png: string;
}

export interface PixelEvent {
  row: number;
  /** What has become of the fragment, unless the event is a row as a whole. */
  fragment: string | null;
  passed: boolean;
  value: string;
}

/** The arguments and the response of each request. */
interface CustomRequests {
  gpu: [object, GpuOverview];
  warps: [{ block: Dim3 }, { warps: WarpSummary[] }];
  focus: [Thread, object];
  lanes: [{ expressions: string[] }, LaneTable];
  elements: [{ expression: string; index: number }, ArrayPage];
  frame: [object, FrameListing];
  image: [ImageChoice, Picture];
  pixel: [{ image: ImageChoice; pixel: [number, number] }, { events: PixelEvent[] }];
  fragment: [{ image: ImageChoice; pixel: [number, number]; event: number }, object];
  why: [{ expression: string }, { values: Derivation[] }];
}

/** The fields of a Debug Adapter Protocol message that the extension reads. */
export interface DapMessage {
  event?: string;
  command?: string;
  success?: boolean;
  message?: string;
  body?: { output?: string };
}

/** The frame that was selected when the program last moved. The editor keeps it until it has fetched the new stack. */
let expiredFrame: unknown;

/** Sends a custom request, which is answered in the frame that the user has selected. */
export async function sendRequest<Name extends keyof CustomRequests>(name: Name, body: CustomRequests[Name][0]): Promise<CustomRequests[Name][1]> {
  const { activeDebugSession: session, activeStackItem: item } = vscode.debug;
  if (session?.type !== "warpstep") throw new Error("No CUDA program is being debugged.");
  const isSelected = item instanceof vscode.DebugStackFrame && item.session.id === session.id && item !== expiredFrame;
  return await session.customRequest(`warpstep/${name}`, { ...body, frameId: isSelected ? item.frameId : undefined });
}

/** Fires when the program stops or ends, the focus moves, another frame is selected or a value is assigned. */
export const stateChanged = new vscode.EventEmitter<void>();
/** A stop and the selection of its frame come one after the other, and count as one change if they are this close. */
const DEBOUNCE_MS = 80;

export function register(context: vscode.ExtensionContext): vscode.Disposable[] {
  let timer: NodeJS.Timeout | undefined;
  const scheduleChange = (): void => {
    clearTimeout(timer);
    timer = setTimeout(() => stateChanged.fire(), DEBOUNCE_MS);
  };
  const onDidSendMessage = ({ event, command }: DapMessage): void => {
    if (event === "stopped") expiredFrame = vscode.debug.activeStackItem;
    if (event === "stopped" || event === "invalidated" || command === "setVariable") scheduleChange();
  };
  return [
    vscode.debug.registerDebugAdapterDescriptorFactory("warpstep", {
      createDebugAdapterDescriptor: () => new vscode.DebugAdapterExecutable(findBinary(context), ["dap"]),
    }),
    vscode.debug.registerDebugAdapterTrackerFactory("warpstep", { createDebugAdapterTracker: () => ({ onDidSendMessage }) }),
    vscode.debug.onDidChangeActiveDebugSession(scheduleChange),
    vscode.debug.onDidChangeActiveStackItem((item) => item instanceof vscode.DebugStackFrame && scheduleChange()),
  ];
}

/** Returns the path of warpstep. It throws if there is none, since the editor would end the session with no message. */
export function findBinary(context: vscode.ExtensionContext): string {
  const configured = vscode.workspace.getConfiguration("warpstep").get<string>("path");
  const folders = [context.asAbsolutePath("bin"), ...(process.env.PATH ?? "").split(delimiter), join(homedir(), ".cargo/bin")];
  const name = process.platform === "win32" ? "warpstep.exe" : "warpstep";
  const found = (configured ? [configured] : folders.map((folder) => join(folder, name))).find((path) => existsSync(path));
  if (!found) throw new Error(`${configured || "warpstep"} is not there. Install warpstep, or give its full path in the setting warpstep.path.`);
  return found;
}

export const indexText = (index: Dim3): string => `(${index.join(",")})`;
export const threadText = ({ block, thread }: Thread): string => `block ${indexText(block)} thread ${indexText(thread)}`;
/** Returns the range of a whole line. `line` counts from 1. */
export const wholeLine = (line: number): vscode.Range => new vscode.Range(Math.max(line - 1, 0), 0, Math.max(line - 1, 0), Number.MAX_SAFE_INTEGER);
export const errorMessage = (error: unknown): string => (error instanceof Error ? error.message : String(error));

/** What the Variables view passes to a command of its menu. */
export interface VariableItem {
  variable?: { evaluateName?: string };
}

/** Returns the expression of the variable that was clicked, or else asks the user for one. */
export async function chooseExpression(item: VariableItem | undefined, prompt: string): Promise<string | undefined> {
  return item?.variable?.evaluateName ?? (await vscode.window.showInputBox({ prompt }));
}

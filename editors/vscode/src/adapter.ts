// The adapter's own requests, and the binary that serves them.
import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { delimiter, join } from "node:path";
import * as vscode from "vscode";

export type Index = [number, number, number];

export interface Thread {
  block: Index;
  thread: Index;
}

export interface Gpu {
  focus: Thread | null;
  kernels: { number: number; name: string; grid: Index; block: Index }[];
  /** The resident blocks of the kernel in focus, as first and last. */
  blocks: [Index, Index][];
}

export interface Warp {
  first: Thread;
  lanes: number;
  place: string;
  state: string;
  hasFocus: boolean;
}

export interface Lanes {
  lanes: { thread: Thread; state: "active" | "diverged" | "inactive"; hasFocus: boolean }[];
  rows: { expression: string; values: string[] }[];
}

/** A page of an array. `ArrayPage` in the engine describes the fields. */
export interface Elements {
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

interface Requests {
  gpu: [object, Gpu];
  warps: [{ block: Index }, { warps: Warp[] }];
  focus: [Thread, object];
  lanes: [{ expressions: string[] }, Lanes];
  elements: [{ expression: string; index: number }, Elements];
  why: [{ expression: string }, { values: Derivation[] }];
}

/** As much of the protocol's messages as the extension looks at. */
export interface Message {
  event?: string;
  command?: string;
  success?: boolean;
  message?: string;
  body?: { output?: string };
}

/** The frame that was selected when the program last moved. The editor keeps it until it has fetched the new stack. */
let expiredFrame: unknown;

/** It is answered in the frame that the user has selected. */
export async function ask<Name extends keyof Requests>(name: Name, body: Requests[Name][0]): Promise<Requests[Name][1]> {
  const { activeDebugSession: session, activeStackItem: item } = vscode.debug;
  if (session?.type !== "warpstep") throw new Error("No CUDA program is being debugged.");
  const isSelected = item instanceof vscode.DebugStackFrame && item.session.id === session.id && item !== expiredFrame;
  return await session.customRequest(`warpstep/${name}`, { ...body, frameId: isSelected ? item.frameId : undefined });
}

/** Fires when the program stops or ends, the focus moves, another frame is selected or a value is assigned. */
export const changed = new vscode.EventEmitter<void>();
/** A stop and the selection of its frame come one after the other, and count as one change if they are this close. */
const SETTLING_MS = 80;

export function register(context: vscode.ExtensionContext): vscode.Disposable[] {
  let timer: NodeJS.Timeout | undefined;
  const noteChange = (): void => {
    clearTimeout(timer);
    timer = setTimeout(() => changed.fire(), SETTLING_MS);
  };
  const onDidSendMessage = ({ event, command }: Message): void => {
    if (event === "stopped") expiredFrame = vscode.debug.activeStackItem;
    if (event === "stopped" || event === "invalidated" || command === "setVariable") noteChange();
  };
  return [
    vscode.debug.registerDebugAdapterDescriptorFactory("warpstep", {
      createDebugAdapterDescriptor: () => new vscode.DebugAdapterExecutable(binary(context), ["dap"]),
    }),
    vscode.debug.registerDebugAdapterTrackerFactory("warpstep", { createDebugAdapterTracker: () => ({ onDidSendMessage }) }),
    vscode.debug.onDidChangeActiveDebugSession(noteChange),
    vscode.debug.onDidChangeActiveStackItem((item) => item instanceof vscode.DebugStackFrame && noteChange()),
  ];
}

/** Throws if there is none, since the editor ends a session whose adapter is missing without a word. */
export function binary(context: vscode.ExtensionContext): string {
  const named = vscode.workspace.getConfiguration("warpstep").get<string>("path");
  const folders = [context.asAbsolutePath("bin"), ...(process.env.PATH ?? "").split(delimiter), join(homedir(), ".cargo/bin")];
  const found = (named ? [named] : folders.map((folder) => join(folder, "warpstep"))).find((path) => existsSync(path));
  if (!found) throw new Error(`${named || "warpstep"} is not there. Install warpstep, or give its full path in the setting warpstep.path.`);
  return found;
}

export const indexText = (index: Index): string => `(${index.join(",")})`;
export const threadText = ({ block, thread }: Thread): string => `block ${indexText(block)} thread ${indexText(thread)}`;
/** The line counts from 1. */
export const wholeLine = (line: number): vscode.Range => new vscode.Range(Math.max(line - 1, 0), 0, Math.max(line - 1, 0), Number.MAX_SAFE_INTEGER);
export const reason = (error: unknown): string => (error instanceof Error ? error.message : String(error));

/** What the Variables view passes to a command of its menu. */
export interface VariableItem {
  variable?: { evaluateName?: string };
}

export async function expressionOf(item: VariableItem | undefined, prompt: string): Promise<string | undefined> {
  return item?.variable?.evaluateName ?? (await vscode.window.showInputBox({ prompt }));
}

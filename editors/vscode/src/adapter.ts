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

export interface Elements {
  values: string[];
  columns: number | null;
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
  elements: [{ expression: string }, Elements];
  why: [{ expression: string }, { values: Derivation[] }];
}

export async function ask<Name extends keyof Requests>(name: Name, body: Requests[Name][0]): Promise<Requests[Name][1]> {
  const session = vscode.debug.activeDebugSession;
  if (session?.type !== "warpstep") throw new Error("No CUDA program is being debugged.");
  return await session.customRequest(`warpstep/${name}`, body);
}

/** Fires when the program stops or ends, or the focus moves. */
export const changed = new vscode.EventEmitter<void>();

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
export const reason = (error: unknown): string => (error instanceof Error ? error.message : String(error));

/** What the Variables view passes to a command of its menu. */
export interface VariableItem {
  variable?: { evaluateName?: string };
}

export async function expressionOf(item: VariableItem | undefined, prompt: string): Promise<string | undefined> {
  return item?.variable?.evaluateName ?? (await vscode.window.showInputBox({ prompt }));
}

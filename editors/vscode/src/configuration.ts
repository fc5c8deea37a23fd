// Fills in what a launch.json leaves out.
import { execFile } from "node:child_process";
import { promisify } from "node:util";
import * as vscode from "vscode";
import { binary } from "./adapter";

const NSIGHT_PICKER = "${command:cuda.pickProcess}";

async function pickProcess(): Promise<string | undefined> {
  const { stdout } = await promisify(execFile)("ps", ["x", "--sort=-start_time", "-o", "pid=,args="]);
  const items = [...stdout.matchAll(/^\s*(\d+) (.*)$/gm)].map(([, description, label = ""]) => ({ label, description }));
  return (await vscode.window.showQuickPick(items, { title: "Attach to a process", matchOnDescription: true }))?.description;
}

/** With no launch.json, F5 debugs the open file. */
export async function resolveDebugConfiguration(
  context: vscode.ExtensionContext,
  folder: vscode.WorkspaceFolder | undefined,
  given: vscode.DebugConfiguration,
): Promise<vscode.DebugConfiguration | undefined> {
  binary(context);
  if (given.request === "attach" && !given.core && [undefined, NSIGHT_PICKER].includes(given.processId)) {
    if (given.via || given.remote) throw new Error('Give the "processId" that the program has on the other machine.');
    const processId = await pickProcess();
    return processId ? { ...given, processId } : undefined;
  }
  const lone = { type: "warpstep", request: "launch", name: "Debug this CUDA file", program: "${file}", stopAtEntry: !vscode.debug.breakpoints.length };
  // The debug console would cover the program's terminal.
  const internalConsoleOptions = given.console === "integratedTerminal" ? "neverOpen" : undefined;
  return { cwd: folder?.uri.fsPath, internalConsoleOptions, ...(given.request ? {} : lone), ...given };
}

import * as vscode from "vscode";
import { binary, changed } from "./adapter";
import * as arrayView from "./arrayView";
import * as findings from "./findings";
import * as focus from "./focus";
import * as gpuView from "./gpuView";
import * as tasks from "./tasks";
import * as warpWatch from "./warpWatch";
import * as why from "./why";

/** With no launch.json, F5 debugs the open file. */
function resolveDebugConfiguration(folder: vscode.WorkspaceFolder | undefined, given: vscode.DebugConfiguration): vscode.DebugConfiguration {
  const lone = { type: "warpstep", request: "launch", name: "Debug this CUDA file", program: "${file}", stopAtEntry: !vscode.debug.breakpoints.length };
  return { cwd: folder?.uri.fsPath, ...(given.request ? {} : lone), ...given };
}

function onDidSendMessage({ event, command }: { event?: string; command?: string }): void {
  if (event === "stopped" || event === "invalidated" || command === "setVariable") changed.fire();
}

export function activate(context: vscode.ExtensionContext): void {
  context.subscriptions.push(
    vscode.debug.registerDebugConfigurationProvider("warpstep", { resolveDebugConfiguration }),
    vscode.debug.registerDebugAdapterDescriptorFactory("warpstep", {
      createDebugAdapterDescriptor: () => new vscode.DebugAdapterExecutable(binary(context), ["dap"]),
    }),
    vscode.debug.registerDebugAdapterTrackerFactory("warpstep", { createDebugAdapterTracker: () => ({ onDidSendMessage }) }),
    vscode.debug.onDidChangeActiveDebugSession(() => changed.fire()),
    ...[arrayView, findings, focus, gpuView, tasks, warpWatch, why].flatMap((part) => part.register(context)),
  );
}

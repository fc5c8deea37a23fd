import * as vscode from "vscode";
import { binary, changed } from "./adapter";
import * as arrayView from "./arrayView";
import { resolveDebugConfiguration } from "./configuration";
import * as findings from "./findings";
import * as focus from "./focus";
import * as gpuView from "./gpuView";
import * as heat from "./heat";
import { output } from "./report";
import * as tasks from "./tasks";
import * as warpWatch from "./warpWatch";
import * as why from "./why";

function onDidSendMessage({ event, command }: { event?: string; command?: string }): void {
  if (event === "stopped" || event === "invalidated" || command === "setVariable") changed.fire();
}

export function activate(context: vscode.ExtensionContext): void {
  context.subscriptions.push(
    output,
    vscode.debug.registerDebugConfigurationProvider("warpstep", {
      resolveDebugConfiguration: (folder, given) => resolveDebugConfiguration(context, folder, given),
    }),
    vscode.debug.registerDebugAdapterDescriptorFactory("warpstep", {
      createDebugAdapterDescriptor: () => new vscode.DebugAdapterExecutable(binary(context), ["dap"]),
    }),
    vscode.debug.registerDebugAdapterTrackerFactory("warpstep", { createDebugAdapterTracker: () => ({ onDidSendMessage }) }),
    vscode.debug.onDidChangeActiveDebugSession(() => changed.fire()),
    ...[arrayView, findings, focus, gpuView, heat, tasks, warpWatch, why].flatMap((part) => part.register(context)),
  );
}

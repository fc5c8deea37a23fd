import * as vscode from "vscode";
import * as adapter from "./adapter";
import * as arrayView from "./arrayView";
import * as buildErrors from "./buildErrors";
import * as configuration from "./configuration";
import * as findings from "./findings";
import * as focus from "./focus";
import * as gpuView from "./gpuView";
import * as heat from "./heat";
import { output } from "./report";
import * as tasks from "./tasks";
import * as warpWatch from "./warpWatch";
import * as why from "./why";

export function activate(context: vscode.ExtensionContext): void {
  const parts = [adapter, arrayView, buildErrors, configuration, findings, focus, gpuView, heat, tasks, warpWatch, why];
  context.subscriptions.push(output, ...parts.flatMap((part) => part.register(context)));
}

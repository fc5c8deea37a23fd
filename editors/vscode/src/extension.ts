// The extension's entry point. Each feature registers its own commands and views.
import * as vscode from "vscode";
import * as adapter from "./adapter";
import * as arrayView from "./arrayView";
import * as buildErrors from "./buildErrors";
import * as configuration from "./configuration";
import * as findings from "./findings";
import * as focus from "./focus";
import * as frameView from "./frameView";
import * as gpuView from "./gpuView";
import * as profileView from "./profileView";
import { output } from "./report";
import * as tasks from "./tasks";
import * as warpWatch from "./warpWatch";
import * as why from "./why";

export function activate(context: vscode.ExtensionContext): void {
  const features = [adapter, arrayView, buildErrors, configuration, findings, focus, frameView, gpuView, profileView, tasks, warpWatch, why];
  context.subscriptions.push(output, ...features.flatMap((feature) => feature.register(context)));
}

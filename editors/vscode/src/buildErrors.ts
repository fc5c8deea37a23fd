// Shows nvcc's errors in the Problems panel, when warpstep itself builds a .cu file.
import { resolve } from "node:path";
import * as vscode from "vscode";
import { wholeLine, type DapMessage } from "./adapter";

export const buildErrors = vscode.languages.createDiagnosticCollection("warpstep build");

/** Replaces the last build's errors with those in the text, and returns whether it has any. */
export function showBuildErrors(context: vscode.ExtensionContext, text: string, directory = "/"): boolean {
  // Tasks find errors with the same pattern.
  const pattern = new RegExp(context.extension.packageJSON.contributes.problemMatchers[0].pattern.regexp);
  const byFile = new Map<string, vscode.Diagnostic[]>();
  for (const row of new Set(text.split(/\r?\n/))) {
    const [, file, line, level, message] = pattern.exec(row) ?? [];
    if (!file || !message) continue;
    const severity = level === "error" ? vscode.DiagnosticSeverity.Error : vscode.DiagnosticSeverity.Warning;
    const problem = Object.assign(new vscode.Diagnostic(wholeLine(Number(line)), message, severity), { source: "nvcc" });
    const path = resolve(directory, file);
    byFile.set(path, [...(byFile.get(path) ?? []), problem]);
  }
  buildErrors.clear();
  byFile.forEach((problems, path) => buildErrors.set(vscode.Uri.file(path), problems));
  if (byFile.size) void vscode.commands.executeCommand("workbench.actions.view.problems");
  return byFile.size > 0;
}

const mayBuild = ({ command }: DapMessage): boolean => command === "launch" || command === "restart";

export function register(context: vscode.ExtensionContext): vscode.Disposable[] {
  const createDebugAdapterTracker = (session: vscode.DebugSession): vscode.DebugAdapterTracker => {
    /** The output of the build that is under way, if there is one. */
    let buildOutput: string | undefined;
    return {
      onWillReceiveMessage: (request: DapMessage) => {
        if (mayBuild(request)) buildOutput = "";
      },
      onDidSendMessage: (message: DapMessage) => {
        if (buildOutput === undefined) return;
        if (message.event === "output") buildOutput += message.body?.output ?? "";
        if (!mayBuild(message)) return;
        showBuildErrors(context, message.success ? "" : `${buildOutput}\n${message.message}`, session.configuration.cwd);
        buildOutput = undefined;
      },
    };
  };
  return [buildErrors, vscode.debug.registerDebugAdapterTrackerFactory("warpstep", { createDebugAdapterTracker })];
}

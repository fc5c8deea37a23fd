// nvcc's errors in the Problems panel, for the builds that warpstep makes itself.
import { resolve } from "node:path";
import * as vscode from "vscode";
import { wholeLine, type Message } from "./adapter";

export const buildErrors = vscode.languages.createDiagnosticCollection("warpstep build");

/** Replaces the last build's errors with those in the text, and tells whether it has any. */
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

const builds = ({ command }: Message): boolean => command === "launch" || command === "restart";

export function register(context: vscode.ExtensionContext): vscode.Disposable[] {
  const createDebugAdapterTracker = (session: vscode.DebugSession): vscode.DebugAdapterTracker => {
    /** What has been printed since a build began, while it lasts. */
    let printed: string | undefined;
    return {
      onWillReceiveMessage: (request: Message) => {
        if (builds(request)) printed = "";
      },
      onDidSendMessage: (message: Message) => {
        if (printed === undefined) return;
        if (message.event === "output") printed += message.body?.output ?? "";
        if (!builds(message)) return;
        showBuildErrors(context, message.success ? "" : `${printed}\n${message.message}`, session.configuration.cwd);
        printed = undefined;
      },
    };
  };
  return [buildErrors, vscode.debug.registerDebugAdapterTrackerFactory("warpstep", { createDebugAdapterTracker })];
}

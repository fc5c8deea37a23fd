// Shows findings in the Problems panel, from `warpstep check` or from a session that stops at them.
import * as vscode from "vscode";
import { wholeLine, type Finding } from "./adapter";
import { output, runReport, warnIncomplete } from "./report";

function addFinding(problems: vscode.DiagnosticCollection, { kind, level, title, details, sides }: Finding): void {
  const places = sides.flatMap(({ what, stack }) => {
    const { file, line } = stack.find((place) => place.line) ?? {};
    const location = file && line && new vscode.Location(vscode.Uri.file(file), wholeLine(line));
    return location ? [new vscode.DiagnosticRelatedInformation(location, what)] : [];
  });
  if (!places[0]) return void vscode.window.showWarningMessage(`warpstep has found an error of the kind ${kind}. Build with -g -G for its line.`);
  const { uri, range } = places[0].location;
  const severity = level === "error" ? vscode.DiagnosticSeverity.Error : vscode.DiagnosticSeverity.Information;
  const problem = new vscode.Diagnostic(range, [title, ...details].join("\n"), severity);
  Object.assign(problem, { source: "warpstep", code: kind, relatedInformation: places.slice(1) });
  problems.set(uri, [...(problems.get(uri) ?? []), problem]);
}

export function register(context: vscode.ExtensionContext): vscode.Disposable[] {
  const problems = vscode.languages.createDiagnosticCollection("warpstep");
  const check = async (): Promise<void> => {
    const { findings, unchecked } = (await runReport<{ findings: Finding[]; unchecked: string[] }>(context, "check")) ?? {};
    if (!findings) return;
    problems.clear();
    findings.forEach((finding) => addFinding(problems, finding));
    if (unchecked?.length) warnIncomplete("check", unchecked);
    if (findings.length) await vscode.commands.executeCommand("workbench.actions.view.problems");
    else output.show(true);
  };
  return [
    problems,
    vscode.commands.registerCommand("warpstep.check", check),
    vscode.commands.registerCommand("warpstep.clearFindings", () => problems.clear()),
    vscode.debug.onDidStartDebugSession(({ type }) => type === "warpstep" && problems.clear()),
    vscode.debug.onDidReceiveDebugSessionCustomEvent(({ event, body }) => event === "warpstep/finding" && addFinding(problems, body)),
  ];
}

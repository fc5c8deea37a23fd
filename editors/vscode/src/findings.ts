// Findings in the Problems panel, from `warpstep check` or from a session that stops at them.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { dirname } from "node:path";
import { text } from "node:stream/consumers";
import * as vscode from "vscode";
import { binary, type Finding } from "./adapter";

function add(problems: vscode.DiagnosticCollection, { kind, level, title, details, sides }: Finding): void {
  const places = sides.flatMap(({ what, stack }) => {
    const { file, line } = stack.find((place) => place.line) ?? {};
    const location = file && line && new vscode.Location(vscode.Uri.file(file), new vscode.Range(line - 1, 0, line - 1, Number.MAX_SAFE_INTEGER));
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
  const output = vscode.window.createOutputChannel("warpstep");
  const check = async (_: unknown, cancel: vscode.CancellationToken): Promise<void> => {
    const document = vscode.window.activeTextEditor?.document;
    const program = document?.languageId === "cuda-cpp" ? document.uri : (await vscode.window.showOpenDialog({ title: "A program to check" }))?.[0];
    if (!program) return;
    await document?.save();
    const child = spawn(binary(context), ["check", "--format", "json", program.fsPath], { cwd: dirname(program.fsPath), stdio: ["ignore", "pipe", "pipe"] });
    cancel.onCancellationRequested(() => child.kill("SIGINT"));
    child.stderr.setEncoding("utf8").on("data", (chunk: string) => output.append(chunk));
    const [report] = await Promise.all([text(child.stdout), once(child, "close")]);
    const findings: Finding[] = report ? JSON.parse(report).findings : [];
    problems.clear();
    findings.forEach((finding) => add(problems, finding));
    if (findings.length) await vscode.commands.executeCommand("workbench.actions.view.problems");
    else output.show(true);
  };
  const progress = { location: vscode.ProgressLocation.Notification, title: "Checking the program", cancellable: true };
  return [
    problems,
    output,
    vscode.commands.registerCommand("warpstep.check", () => vscode.window.withProgress(progress, check)),
    vscode.commands.registerCommand("warpstep.clearFindings", () => problems.clear()),
    vscode.debug.onDidStartDebugSession(({ type }) => type === "warpstep" && problems.clear()),
    vscode.debug.onDidReceiveDebugSessionCustomEvent(({ event, body }) => event === "warpstep/finding" && add(problems, body)),
  ];
}

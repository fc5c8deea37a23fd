// Runs `warpstep check` or `warpstep profile` on the program that F5 would debug, and returns the JSON report.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { text } from "node:stream/consumers";
import * as vscode from "vscode";
import { findBinary } from "./adapter";
import { showBuildErrors } from "./buildErrors";
import { chooseConfiguration } from "./configuration";

/** Only the start of the output is kept, since a build's errors come first and the program may print without end. */
const MAX_KEPT_OUTPUT = 1 << 20;

/** The output channel that shows what the program and warpstep print. */
export const output = vscode.window.createOutputChannel("warpstep");

export function warnIncomplete(what: string, reasons: string[]): void {
  void vscode.window.showWarningMessage(`The ${what} is not complete: ${reasons.join("; ")}`);
}

export async function runReport<Report>(context: vscode.ExtensionContext, verb: "check" | "profile"): Promise<Report | undefined> {
  const configuration = await chooseConfiguration(verb);
  if (!configuration) return undefined;
  output.clear();
  const progress = { location: vscode.ProgressLocation.Notification, title: `warpstep ${verb}`, cancellable: true };
  return vscode.window.withProgress(progress, async (_, cancel) => {
    const child = spawn(findBinary(context), ["dap", "--report", verb]);
    // If warpstep exits without reading its input, its standard error says why.
    child.stdin.on("error", () => undefined).end(JSON.stringify(configuration));
    cancel.onCancellationRequested(() => child.kill("SIGINT"));
    let printed = "";
    child.stderr.setEncoding("utf8").on("data", (chunk: string) => {
      output.append(chunk);
      if (printed.length < MAX_KEPT_OUTPUT) printed += chunk;
    });
    const [json] = await Promise.all([text(child.stdout), once(child, "close")]);
    const hasBuildErrors = showBuildErrors(context, json ? "" : printed, configuration.cwd);
    if (!json && !hasBuildErrors) output.show(true);
    return json ? JSON.parse(json) : undefined;
  });
}

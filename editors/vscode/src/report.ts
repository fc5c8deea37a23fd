// Runs one of warpstep's commands that write a report, on the open file or on a program that the user picks.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { dirname } from "node:path";
import { text } from "node:stream/consumers";
import * as vscode from "vscode";
import { binary } from "./adapter";

/** Gets what the program and warpstep print. */
export const output = vscode.window.createOutputChannel("warpstep");

export async function report<Report>(context: vscode.ExtensionContext, verb: "check" | "profile"): Promise<Report | undefined> {
  const document = vscode.window.activeTextEditor?.document;
  const program = document?.languageId === "cuda-cpp" ? document.uri : (await vscode.window.showOpenDialog({ title: `A program to ${verb}` }))?.[0];
  if (!program) return undefined;
  await document?.save();
  const progress = { location: vscode.ProgressLocation.Notification, title: `warpstep ${verb}`, cancellable: true };
  const json = await vscode.window.withProgress(progress, async (_, cancel) => {
    const child = spawn(binary(context), [verb, "--format", "json", program.fsPath], { cwd: dirname(program.fsPath), stdio: ["ignore", "pipe", "pipe"] });
    cancel.onCancellationRequested(() => child.kill("SIGINT"));
    child.stderr.setEncoding("utf8").on("data", (chunk: string) => output.append(chunk));
    const [json, [status]] = await Promise.all([text(child.stdout), once(child, "close")]);
    if (status !== 0 && status !== 1) output.show(true);
    return json;
  });
  return json ? JSON.parse(json) : undefined;
}

// Fills in what a launch configuration leaves out, and chooses the one that a check or a profile runs.
import { execFile } from "node:child_process";
import { randomUUID } from "node:crypto";
import { promisify } from "node:util";
import * as vscode from "vscode";
import { findBinary } from "./adapter";

const NSIGHT_PICKER = "${command:cuda.pickProcess}";

/** The configurations that are resolved for a report and not for debugging, by the id in their key `__report`. */
const resolvedForReports = new Map<string, vscode.DebugConfiguration>();

async function pickProcess(): Promise<string | undefined> {
  const { stdout } = await promisify(execFile)("ps", ["x", "--sort=-start_time", "-o", "pid=,args="]);
  const items = [...stdout.matchAll(/^\s*(\d+) (.*)$/gm)].map(([, description, label = ""]) => ({ label, description }));
  return (await vscode.window.showQuickPick(items, { title: "Attach to a process", matchOnDescription: true }))?.description;
}

/** The configuration for a file that has none. */
function forFile(name: string, program: string): vscode.DebugConfiguration {
  const via = vscode.workspace.getConfiguration("warpstep").get<string>("via");
  return { type: "warpstep", request: "launch", name, program, ...(via ? { via } : {}) };
}

/** With no launch.json, F5 debugs the open file. */
async function resolveDebugConfiguration(
  context: vscode.ExtensionContext,
  folder: vscode.WorkspaceFolder | undefined,
  given: vscode.DebugConfiguration,
): Promise<vscode.DebugConfiguration | undefined> {
  findBinary(context);
  if (given.request === "attach" && !given.core && [undefined, NSIGHT_PICKER].includes(given.processId)) {
    if (given.via || given.remote) throw new Error('Give the "processId" that the program has on the other machine.');
    if (process.platform !== "linux") throw new Error('CUDA programs run on Linux. Give "via" or "remote", and the "processId" there.');
    const processId = await pickProcess();
    return processId ? { ...given, processId } : undefined;
  }
  const forOpenFile = { ...forFile("Debug this CUDA file", "${file}"), stopAtEntry: "auto" };
  // The debug console would cover the program's terminal.
  const internalConsoleOptions = given.console === "integratedTerminal" ? "neverOpen" : undefined;
  return { cwd: folder?.uri.fsPath, internalConsoleOptions, ...(given.request ? {} : forOpenFile), ...given };
}

/**
 * The editor has no call that substitutes a configuration's variables and runs its `preLaunchTask`. So this starts
 * debugging, and `interceptForReport` cancels it at the last step.
 */
async function resolveWithoutDebugging(folder: vscode.WorkspaceFolder | undefined, given: vscode.DebugConfiguration): Promise<vscode.DebugConfiguration | undefined> {
  const id = randomUUID();
  await vscode.debug.startDebugging(folder, { ...given, __report: id }, { suppressDebugView: true });
  const resolved = resolvedForReports.get(id);
  resolvedForReports.delete(id);
  return resolved;
}

function interceptForReport(resolved: vscode.DebugConfiguration): vscode.DebugConfiguration | undefined {
  if (!resolved.__report) return resolved;
  resolvedForReports.set(resolved.__report, resolved);
  return undefined;
}

/**
 * Returns a configuration from launch.json, or else one for the open file, or else one for a program that the user
 * picks. Its files have been saved, and its `preLaunchTask` has run.
 */
export async function chooseConfiguration(verb: string): Promise<vscode.DebugConfiguration | undefined> {
  const document = vscode.window.activeTextEditor?.document;
  const activeFolder = document && vscode.workspace.getWorkspaceFolder(document.uri);
  const choices = (activeFolder ? [activeFolder] : (vscode.workspace.workspaceFolders ?? [])).flatMap((folder) =>
    vscode.workspace
      .getConfiguration("launch", folder)
      .get<vscode.DebugConfiguration[]>("configurations", [])
      .filter(({ type, request }) => type === "warpstep" && request === "launch")
      .map((configuration) => ({ label: configuration.name, description: folder.name, folder, configuration })),
  );
  if (choices.length) {
    const choice = choices.length === 1 ? choices[0] : await vscode.window.showQuickPick(choices, { title: `A configuration to ${verb}` });
    return choice && resolveWithoutDebugging(choice.folder, choice.configuration);
  }
  const program = document?.languageId === "cuda-cpp" ? document.uri : (await vscode.window.showOpenDialog({ title: `A program to ${verb}` }))?.[0];
  return program && resolveWithoutDebugging(activeFolder, forFile(verb, program.fsPath));
}

export function register(context: vscode.ExtensionContext): vscode.Disposable[] {
  const provider: vscode.DebugConfigurationProvider = {
    resolveDebugConfiguration: (folder, given) => resolveDebugConfiguration(context, folder, given),
    resolveDebugConfigurationWithSubstitutedVariables: (_, resolved) => interceptForReport(resolved),
  };
  return [vscode.debug.registerDebugConfigurationProvider("warpstep", provider)];
}

// Build tasks, whose errors go to the Problems panel.
import { execFile } from "node:child_process";
import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import { promisify } from "node:util";
import * as vscode from "vscode";
import { binary } from "./adapter";

/** The file that each tool needs. */
const TOOLS = { nvcc: "", make: "Makefile", cmake: "CMakeLists.txt" };

async function task(context: vscode.ExtensionContext, definition: vscode.TaskDefinition, folder: vscode.WorkspaceFolder): Promise<vscode.Task> {
  const report = await promisify(execFile)(binary(context), ["doctor"]).catch((error: { stdout?: string }) => error);
  const nvcc = /^nvcc: (\/.*)$/m.exec(report.stdout ?? "")?.[1] ?? "nvcc";
  // A toolkit installed by pip has its libraries where nvcc does not look.
  const libraries = [join(dirname(nvcc), "../lib"), process.env.LIBRARY_PATH].filter(Boolean).join(":");
  const options = { env: { CUDACXX: nvcc, LIBRARY_PATH: libraries } };
  const commands: Record<string, [string, string[]]> = {
    nvcc: [nvcc, ["-g", "-G", "-x", "cu", "${file}", "-o", "${fileDirname}/${fileBasenameNoExtension}"]],
    make: ["make", []],
    cmake: ["sh", ["-c", "cmake -S . -B build -DCMAKE_BUILD_TYPE=Debug && cmake --build build"]],
  };
  const [command, words] = commands[definition.tool] ?? [nvcc, []];
  const made = new vscode.Task(definition, folder, definition.tool, "warpstep", new vscode.ProcessExecution(command, words, options), "$nvcc");
  made.group = vscode.TaskGroup.Build;
  return made;
}

export function register(context: vscode.ExtensionContext): vscode.Disposable[] {
  const offered = (folder: vscode.WorkspaceFolder): Promise<vscode.Task>[] =>
    Object.entries(TOOLS)
      .filter(([, file]) => existsSync(join(folder.uri.fsPath, file)))
      .map(([tool]) => task(context, { type: "warpstep", tool }, folder));
  return [
    vscode.tasks.registerTaskProvider("warpstep", {
      provideTasks: () => Promise.all((vscode.workspace.workspaceFolders ?? []).flatMap(offered)),
      resolveTask: ({ definition, scope }) => (typeof scope === "object" ? task(context, definition, scope) : undefined),
    }),
  ];
}

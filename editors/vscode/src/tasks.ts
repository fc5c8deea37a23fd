// Provides build tasks for nvcc, make and CMake, whose errors go to the Problems panel.
import { execFile } from "node:child_process";
import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import { promisify } from "node:util";
import * as vscode from "vscode";
import { findBinary } from "./adapter";

/** The file that a folder must have for each tool's task to be offered. */
const REQUIRED_FILES = { nvcc: "", make: "Makefile", cmake: "CMakeLists.txt" };

async function createTask(context: vscode.ExtensionContext, definition: vscode.TaskDefinition, folder: vscode.WorkspaceFolder): Promise<vscode.Task> {
  const doctor = await promisify(execFile)(findBinary(context), ["doctor"]).catch((error: { stdout?: string }) => error);
  const nvcc = /^nvcc: (\/.*)$/m.exec(doctor.stdout ?? "")?.[1] ?? "nvcc";
  // A toolkit installed by pip has its libraries where nvcc does not look.
  const libraries = [join(dirname(nvcc), "../lib"), process.env.LIBRARY_PATH].filter(Boolean).join(":");
  const options = { env: { CUDACXX: nvcc, LIBRARY_PATH: libraries } };
  const commands: Record<string, [string, string[]]> = {
    nvcc: [nvcc, ["-g", "-G", "-x", "cu", "${file}", "-o", "${fileDirname}/${fileBasenameNoExtension}"]],
    make: ["make", []],
    cmake: ["sh", ["-c", "cmake -S . -B build -DCMAKE_BUILD_TYPE=Debug && cmake --build build"]],
  };
  const [command, args] = commands[definition.tool] ?? [nvcc, []];
  const task = new vscode.Task(definition, folder, definition.tool, "warpstep", new vscode.ProcessExecution(command, args, options), "$nvcc");
  task.group = vscode.TaskGroup.Build;
  return task;
}

export function register(context: vscode.ExtensionContext): vscode.Disposable[] {
  const tasksFor = (folder: vscode.WorkspaceFolder): Promise<vscode.Task>[] =>
    Object.entries(REQUIRED_FILES)
      .filter(([, file]) => existsSync(join(folder.uri.fsPath, file)))
      .map(([tool]) => createTask(context, { type: "warpstep", tool }, folder));
  return [
    vscode.tasks.registerTaskProvider("warpstep", {
      provideTasks: () => Promise.all((vscode.workspace.workspaceFolders ?? []).flatMap(tasksFor)),
      resolveTask: ({ definition, scope }) => (typeof scope === "object" ? createTask(context, definition, scope) : undefined),
    }),
  ];
}

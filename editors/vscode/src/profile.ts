// Groups a profile's counts and advice by the local source file that they are about.
import { existsSync, realpathSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { basename, isAbsolute } from "node:path";
import * as vscode from "vscode";
import { bestMatch, linesOf, type SourceFile } from "./lineMap";

const MAX_CANDIDATES = 200;

interface LineCounts {
  file: string;
  line: number;
  instructions: number;
  global_sectors: number;
  ideal_sectors: number;
  shared_conflicts: number;
}

export interface Advice {
  file: string | null;
  line: number | null;
  message: string;
  remedy: string;
}

/** What `warpstep profile --format json` writes. */
export interface Profile {
  kernels: { name: string; lines: LineCounts[] }[];
  advice: Advice[];
  sources?: Record<string, string[]>;
  problems?: string[];
}

export type KernelLine = LineCounts & { kernel: string };

export interface ProfiledFile {
  /** The text whose lines the counts and the advice name. */
  profiled: string[];
  /** The file as it was last seen on disk or in an editor. */
  current: SourceFile;
  counts: KernelLine[];
  advice: Advice[];
}

export const realPath = (path: string): string => (existsSync(path) ? realpathSync(path) : path);

async function readSource(path: string): Promise<SourceFile[]> {
  const open = vscode.workspace.textDocuments.find(({ uri }) => uri.scheme === "file" && realPath(uri.fsPath) === realPath(path));
  const text = open?.getText() ?? (await readFile(path, "utf8").catch(() => undefined));
  return text === undefined ? [] : [{ path: open?.uri.fsPath ?? path, lines: linesOf(text) }];
}

/** A profile from another machine has that machine's paths, so the workspace is searched for its files. */
async function findSource(path: string, lines: string[] | undefined): Promise<SourceFile | undefined> {
  if (isAbsolute(path) && existsSync(path)) return (await readSource(path))[0];
  const name = basename(path);
  const inWorkspace = await vscode.workspace.findFiles(`**/${name.replace(/[*?[\]{}]/g, "?")}`, undefined, MAX_CANDIDATES);
  const all = [...inWorkspace, ...vscode.workspace.textDocuments.map(({ uri }) => uri)];
  const paths = new Set(all.map(({ fsPath }) => fsPath).filter((candidate) => basename(candidate) === name));
  return bestMatch(path, lines, (await Promise.all([...paths].map(readSource))).flat());
}

/** Returns the profiled files by their real paths. Files that are not on this machine are left out. */
export async function filesOf({ kernels, advice, sources = {} }: Profile): Promise<Map<string, ProfiledFile>> {
  const counts = kernels.flatMap(({ name, lines }) => lines.map((line) => ({ ...line, kernel: name })));
  const files = new Map<string, ProfiledFile>();
  for (const path of new Set([...counts, ...advice].flatMap(({ file }) => file ?? []))) {
    const current = await findSource(path, sources[path]);
    // If two profiled files match one local file, the one with the same path wins, or else the first.
    if (!current || (files.has(realPath(current.path)) && realPath(path) !== realPath(current.path))) continue;
    const isInThisFile = ({ file }: { file: string | null }): boolean => file === path;
    files.set(realPath(current.path), { profiled: sources[path] ?? current.lines, current, counts: counts.filter(isInThisFile), advice: advice.filter(isInThisFile) });
  }
  return files;
}

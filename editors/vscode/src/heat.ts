// A profile in the editor: each line's share of the instructions in the gutter, and the advice in the Problems panel.
import { readFile } from "node:fs/promises";
import * as vscode from "vscode";
import { report } from "./report";

interface Line {
  file: string | null;
  line: number | null;
  instructions: number;
  global_sectors: number;
  ideal_sectors: number;
  shared_conflicts: number;
}

interface Profile {
  kernels: { name: string; lines: Line[] }[];
  advice: { file: string | null; line: number | null; message: string; remedy: string }[];
}

const LEVELS = 8;

function bar(level: number): vscode.TextEditorDecorationType {
  const share = (level + 1) / LEVELS;
  const colour = `hsl(${50 - 50 * share},90%,50%)`;
  const picture = `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 16 16"><rect y="1" width="${16 * share}" height="14" fill="${colour}"/></svg>`;
  const gutterIconPath = vscode.Uri.parse(`data:image/svg+xml;base64,${Buffer.from(picture).toString("base64")}`);
  return vscode.window.createTextEditorDecorationType({ gutterIconPath, gutterIconSize: "contain", overviewRulerColor: colour });
}

/** A profile may come from another machine, so a file is the one of its files with the longest ending in common. */
function nameIn(files: string[], path: string): string | undefined {
  const parts = path.split("/").reverse();
  const common = (file: string): number => [...file.split("/").reverse(), null].findIndex((part, index) => part !== parts[index]);
  return files.filter(common).sort((a, b) => common(b) - common(a))[0];
}

function paint(editor: vscode.TextEditor, { kernels, advice }: Profile, bars: vscode.TextEditorDecorationType[], problems: vscode.DiagnosticCollection): void {
  const all = kernels.flatMap(({ name, lines }) => lines.map((line) => ({ ...line, name })));
  const file = nameIn([...new Set(all.flatMap(({ file }) => file ?? []))], editor.document.uri.path);
  const isHere = (place: { file: string | null; line: number | null }): boolean => place.file === file && !!place.line;
  const range = (line: number | null): vscode.Range => new vscode.Range(Number(line) - 1, 0, Number(line) - 1, Number.MAX_SAFE_INTEGER);
  const byLine = new Map<number | null, typeof all>();
  for (const counts of all.filter(isHere)) byLine.set(counts.line, [...(byLine.get(counts.line) ?? []), counts]);
  const sum = (lines: Line[]): number => lines.reduce((total, { instructions }) => total + instructions, 0);
  const [total, hottest] = [sum(all), Math.max(1, ...[...byLine.values()].map(sum))];
  const marks = bars.map((): vscode.DecorationOptions[] => []);
  for (const [line, counts] of byLine) {
    const describe = ({ name, instructions, global_sectors, ideal_sectors, shared_conflicts }: (typeof all)[0]): vscode.MarkdownString =>
      new vscode.MarkdownString().appendText(
        `${name}: ${instructions.toLocaleString()} warp instructions (${((100 * instructions) / total).toFixed(1)} % of all), ` +
          `${global_sectors.toLocaleString()} global sectors where ${ideal_sectors.toLocaleString()} would do, ${shared_conflicts.toLocaleString()} bank conflicts`,
      );
    marks[Math.ceil((LEVELS * sum(counts)) / hottest) - 1]?.push({ range: range(line), hoverMessage: counts.map(describe) });
  }
  bars.forEach((type, level) => editor.setDecorations(type, marks[level] ?? []));
  const hint = ({ line, message, remedy }: Profile["advice"][0]): vscode.Diagnostic =>
    Object.assign(new vscode.Diagnostic(range(line), `${message}\n${remedy}`, vscode.DiagnosticSeverity.Information), { source: "warpstep" });
  problems.set(editor.document.uri, advice.filter(isHere).map(hint));
}

async function open(): Promise<Profile | undefined> {
  const [file] = (await vscode.window.showOpenDialog({ title: "A profile", filters: { JSON: ["json"] } })) ?? [];
  if (!file) return undefined;
  const profile = JSON.parse(await readFile(file.fsPath, "utf8"));
  if (!Array.isArray(profile.kernels) || !Array.isArray(profile.advice)) throw new Error("That is no profile; `warpstep profile --format json` writes one.");
  return profile;
}

export function register(context: vscode.ExtensionContext): vscode.Disposable[] {
  const [bars, problems] = [Array.from({ length: LEVELS }, (_, level) => bar(level)), vscode.languages.createDiagnosticCollection("warpstep profile")];
  const none: Profile = { kernels: [], advice: [] };
  let shown = none;
  const show = (profile = shown): void => {
    if (profile !== shown) problems.clear();
    shown = profile;
    vscode.window.visibleTextEditors.forEach((editor) => paint(editor, shown, bars, problems));
  };
  return [
    ...bars,
    problems,
    vscode.window.onDidChangeVisibleTextEditors(() => show()),
    vscode.commands.registerCommand("warpstep.profile", async () => show(await report<Profile>(context, "profile"))),
    vscode.commands.registerCommand("warpstep.openProfile", async () => show(await open())),
    vscode.commands.registerCommand("warpstep.clearProfile", () => show(none)),
  ];
}

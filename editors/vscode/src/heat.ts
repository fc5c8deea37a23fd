// A profile in the editor: each line's share of the instructions after its text, and the advice in the Problems panel.
import { readFile } from "node:fs/promises";
import * as vscode from "vscode";
import { wholeLine } from "./adapter";
import { lineMap, linesOf } from "./lineMap";
import { filesOf, realPath, type KernelLine, type Profile, type ProfiledFile } from "./profile";
import { output, report, warnIncomplete } from "./report";

const LEVELS = 8;
const TYPING_PAUSE_MS = 200;

/** It is no icon in the gutter, since an icon takes the clicks that set breakpoints. */
function bar(level: number): vscode.TextEditorDecorationType {
  const colour = `hsl(${45 - (45 * level) / (LEVELS - 1)},90%,50%)`;
  return vscode.window.createTextEditorDecorationType({ after: { color: colour, margin: "0 0 0 2em" }, overviewRulerColor: colour });
}

const instructionsOf = (lines: { instructions: number }[]): number => lines.reduce((sum, { instructions }) => sum + instructions, 0);

class Heat {
  readonly bars = Array.from({ length: LEVELS }, (_, level) => bar(level));
  readonly problems = vscode.languages.createDiagnosticCollection("warpstep profile");
  private files = new Map<string, ProfiledFile>();
  private total = 0;

  async show(profile: Profile): Promise<void> {
    this.files = await filesOf(profile);
    this.total = instructionsOf(profile.kernels.flatMap(({ lines }) => lines));
    this.problems.clear();
    this.files.forEach((file) => this.advise(file));
    this.paintVisible();
    const placed = new Set([...this.files.values()].flatMap(({ advice }) => advice).filter(({ line }) => line));
    const others = profile.advice.filter((advice) => !placed.has(advice));
    others.forEach(({ message, remedy }) => output.appendLine(`${message}\n  ${remedy}`));
    if (placed.size) await vscode.commands.executeCommand("workbench.actions.view.problems");
    else if (others.length) output.show(true);
    if (profile.problems?.length) warnIncomplete("profile", profile.problems);
    else if (this.total && !this.files.size) void vscode.window.showWarningMessage("None of the profile's source files is in this workspace.");
  }

  /** Takes up a document's present text. A line that has been edited loses its heat and its advice. */
  follow(document: vscode.TextDocument): void {
    const file = this.fileOf(document);
    if (!file) return;
    this.problems.delete(vscode.Uri.file(file.now.path));
    file.now = { path: document.uri.fsPath, lines: linesOf(document.getText()) };
    this.advise(file);
  }

  paintVisible(): void {
    for (const editor of vscode.window.visibleTextEditors) {
      this.follow(editor.document);
      const file = this.fileOf(editor.document);
      const marks = file ? this.marks(file) : [];
      this.bars.forEach((type, level) => editor.setDecorations(type, marks[level] ?? []));
    }
  }

  fileOf({ uri }: vscode.TextDocument): ProfiledFile | undefined {
    return this.files.size && uri.scheme === "file" ? this.files.get(realPath(uri.fsPath)) : undefined;
  }

  private advise({ profiled, now, advice }: ProfiledFile): void {
    const lines = lineMap(profiled, now.lines);
    const hints = advice.flatMap(({ line, message, remedy }) => {
      const moved = lines.get(line ?? 0);
      const hint = moved && new vscode.Diagnostic(wholeLine(moved), `${message}\n${remedy}`, vscode.DiagnosticSeverity.Information);
      return hint ? [Object.assign(hint, { source: "warpstep" })] : [];
    });
    this.problems.set(vscode.Uri.file(now.path), hints);
  }

  private percent(instructions: number): string {
    return `${((100 * instructions) / this.total).toFixed(1)} %`;
  }

  private describe({ kernel, instructions, global_sectors, ideal_sectors, shared_conflicts }: KernelLine): vscode.MarkdownString {
    return new vscode.MarkdownString().appendText(
      `${kernel}: ${instructions.toLocaleString()} warp instructions (${this.percent(instructions)} of all), ` +
        `${global_sectors.toLocaleString()} global sectors where ${ideal_sectors.toLocaleString()} would do, ${shared_conflicts.toLocaleString()} bank conflicts`,
    );
  }

  /** A list for each level of heat. */
  private marks({ profiled, now, counts }: ProfiledFile): vscode.DecorationOptions[][] {
    const byLine = new Map<number, KernelLine[]>();
    for (const own of counts) byLine.set(own.line, [...(byLine.get(own.line) ?? []), own]);
    const hottest = Math.max(1, ...[...byLine.values()].map(instructionsOf));
    const lines = lineMap(profiled, now.lines);
    const marks = this.bars.map((): vscode.DecorationOptions[] => []);
    for (const [line, kernels] of byLine) {
      const moved = lines.get(line);
      if (!moved) continue;
      const instructions = instructionsOf(kernels);
      const length = Math.ceil((LEVELS * instructions) / hottest);
      const after = { contentText: `${"▇".repeat(length)} ${this.percent(instructions)}` };
      marks[length - 1]?.push({ range: wholeLine(moved), hoverMessage: kernels.map((own) => this.describe(own)), renderOptions: { after } });
    }
    return marks;
  }
}

async function open(): Promise<Profile | undefined> {
  const [file] = (await vscode.window.showOpenDialog({ title: "A profile", filters: { JSON: ["json"] } })) ?? [];
  if (!file) return undefined;
  // Unlike readFile, the decoder drops a byte order mark.
  const profile = JSON.parse(new TextDecoder().decode(await readFile(file.fsPath)));
  if (!Array.isArray(profile?.kernels) || !Array.isArray(profile.advice)) throw new Error("That is no profile; `warpstep profile --format json` writes one.");
  return profile;
}

export function register(context: vscode.ExtensionContext): vscode.Disposable[] {
  const heat = new Heat();
  const show = (profile: Profile | undefined): Promise<void> | undefined => profile && heat.show(profile);
  const edited = new Set<vscode.TextDocument>();
  let timer: NodeJS.Timeout | undefined;
  const onEdit = ({ document }: vscode.TextDocumentChangeEvent): void => {
    if (!heat.fileOf(document)) return;
    edited.add(document);
    clearTimeout(timer);
    timer = setTimeout(() => {
      edited.forEach((own) => heat.follow(own));
      edited.clear();
      heat.paintVisible();
    }, TYPING_PAUSE_MS);
  };
  return [
    ...heat.bars,
    heat.problems,
    vscode.window.onDidChangeVisibleTextEditors(() => heat.paintVisible()),
    vscode.workspace.onDidChangeTextDocument(onEdit),
    vscode.commands.registerCommand("warpstep.profile", async () => show(await report<Profile>(context, "profile"))),
    vscode.commands.registerCommand("warpstep.openProfile", async () => show(await open())),
    vscode.commands.registerCommand("warpstep.clearProfile", () => show({ kernels: [], advice: [] })),
  ];
}

// Shows a profile in the editor. Each line gets a bar for its share of the instructions, and the advice goes to the
// Problems panel.
import { readFile } from "node:fs/promises";
import * as vscode from "vscode";
import { wholeLine } from "./adapter";
import { lineMap, linesOf } from "./lineMap";
import { filesOf, realPath, type KernelLine, type Profile, type ProfiledFile } from "./profile";
import { output, runReport, warnIncomplete } from "./report";

const HEAT_LEVELS = 8;
const TYPING_PAUSE_MS = 200;

/** A bar follows its line's text. An icon in the gutter would take the clicks that set breakpoints. */
function barStyle(level: number): vscode.TextEditorDecorationType {
  const colour = `hsl(${45 - (45 * level) / (HEAT_LEVELS - 1)},90%,50%)`;
  return vscode.window.createTextEditorDecorationType({ after: { color: colour, margin: "0 0 0 2em" }, overviewRulerColor: colour });
}

const totalInstructions = (lines: { instructions: number }[]): number => lines.reduce((sum, { instructions }) => sum + instructions, 0);

class ProfileView {
  readonly bars = Array.from({ length: HEAT_LEVELS }, (_, level) => barStyle(level));
  readonly problems = vscode.languages.createDiagnosticCollection("warpstep profile");
  private files = new Map<string, ProfiledFile>();
  private total = 0;

  async show(profile: Profile): Promise<void> {
    this.files = await filesOf(profile);
    this.total = totalInstructions(profile.kernels.flatMap(({ lines }) => lines));
    this.problems.clear();
    this.files.forEach((file) => this.showAdvice(file));
    this.decorateVisibleEditors();
    const adviceWithLine = new Set([...this.files.values()].flatMap(({ advice }) => advice).filter(({ line }) => line));
    const otherAdvice = profile.advice.filter((advice) => !adviceWithLine.has(advice));
    otherAdvice.forEach(({ message, remedy }) => output.appendLine(`${message}\n  ${remedy}`));
    if (adviceWithLine.size) await vscode.commands.executeCommand("workbench.actions.view.problems");
    else if (otherAdvice.length) output.show(true);
    if (profile.problems?.length) warnIncomplete("profile", profile.problems);
    else if (this.total && !this.files.size) void vscode.window.showWarningMessage("None of the profile's source files is in this workspace.");
  }

  /** Reads a document's current text. A line that has been edited loses its bar and its advice. */
  trackEdits(document: vscode.TextDocument): void {
    const file = this.fileOf(document);
    if (!file) return;
    this.problems.delete(vscode.Uri.file(file.current.path));
    file.current = { path: document.uri.fsPath, lines: linesOf(document.getText()) };
    this.showAdvice(file);
  }

  decorateVisibleEditors(): void {
    for (const editor of vscode.window.visibleTextEditors) {
      this.trackEdits(editor.document);
      const file = this.fileOf(editor.document);
      const decorations = file ? this.decorations(file) : [];
      this.bars.forEach((type, level) => editor.setDecorations(type, decorations[level] ?? []));
    }
  }

  fileOf({ uri }: vscode.TextDocument): ProfiledFile | undefined {
    return this.files.size && uri.scheme === "file" ? this.files.get(realPath(uri.fsPath)) : undefined;
  }

  private showAdvice({ profiled, current, advice }: ProfiledFile): void {
    const lines = lineMap(profiled, current.lines);
    const hints = advice.flatMap(({ line, message, remedy }) => {
      const currentLine = lines.get(line ?? 0);
      const hint = currentLine && new vscode.Diagnostic(wholeLine(currentLine), `${message}\n${remedy}`, vscode.DiagnosticSeverity.Information);
      return hint ? [Object.assign(hint, { source: "warpstep" })] : [];
    });
    this.problems.set(vscode.Uri.file(current.path), hints);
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

  /** Returns a list of decorations for each level of heat. */
  private decorations({ profiled, current, counts }: ProfiledFile): vscode.DecorationOptions[][] {
    const byLine = new Map<number, KernelLine[]>();
    for (const count of counts) byLine.set(count.line, [...(byLine.get(count.line) ?? []), count]);
    const hottest = Math.max(1, ...[...byLine.values()].map(totalInstructions));
    const lines = lineMap(profiled, current.lines);
    const decorations = this.bars.map((): vscode.DecorationOptions[] => []);
    for (const [line, kernels] of byLine) {
      const currentLine = lines.get(line);
      if (!currentLine) continue;
      const instructions = totalInstructions(kernels);
      const length = Math.ceil((HEAT_LEVELS * instructions) / hottest);
      const after = { contentText: `${"▇".repeat(length)} ${this.percent(instructions)}` };
      decorations[length - 1]?.push({ range: wholeLine(currentLine), hoverMessage: kernels.map((count) => this.describe(count)), renderOptions: { after } });
    }
    return decorations;
  }
}

async function openProfile(): Promise<Profile | undefined> {
  const [file] = (await vscode.window.showOpenDialog({ title: "A profile", filters: { JSON: ["json"] } })) ?? [];
  if (!file) return undefined;
  // Unlike readFile, the decoder drops a byte order mark.
  const profile = JSON.parse(new TextDecoder().decode(await readFile(file.fsPath)));
  if (!Array.isArray(profile?.kernels) || !Array.isArray(profile.advice)) throw new Error("That is no profile; `warpstep profile --format json` writes one.");
  return profile;
}

export function register(context: vscode.ExtensionContext): vscode.Disposable[] {
  const view = new ProfileView();
  const show = (profile: Profile | undefined): Promise<void> | undefined => profile && view.show(profile);
  const edited = new Set<vscode.TextDocument>();
  let timer: NodeJS.Timeout | undefined;
  const onEdit = ({ document }: vscode.TextDocumentChangeEvent): void => {
    if (!view.fileOf(document)) return;
    edited.add(document);
    clearTimeout(timer);
    timer = setTimeout(() => {
      edited.forEach((changed) => view.trackEdits(changed));
      edited.clear();
      view.decorateVisibleEditors();
    }, TYPING_PAUSE_MS);
  };
  return [
    ...view.bars,
    view.problems,
    vscode.window.onDidChangeVisibleTextEditors(() => view.decorateVisibleEditors()),
    vscode.workspace.onDidChangeTextDocument(onEdit),
    vscode.commands.registerCommand("warpstep.profile", async () => show(await runReport<Profile>(context, "profile"))),
    vscode.commands.registerCommand("warpstep.openProfile", async () => show(await openProfile())),
    vscode.commands.registerCommand("warpstep.clearProfile", () => show({ kernels: [], advice: [] })),
  ];
}

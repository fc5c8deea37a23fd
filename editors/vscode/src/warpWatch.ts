// Warp Watch: expressions by lanes. Until the user adds one, it shows the locals.
import * as vscode from "vscode";
import { ask, changed, expressionOf, indexText, reason, threadText, type Lanes, type VariableItem } from "./adapter";
import { html, isNan, link, show, type Html } from "./page";

/** The values that break a row's pattern, in which most lanes are equal or a fixed step apart. */
function oddValues(values: string[]): boolean[] {
  const numbers = values.map(Number);
  const commonest = <T>(all: T[]): [T | undefined, number] =>
    all.map((one): [T, number] => [one, all.filter((other) => other === one).length]).sort((a, b) => b[1] - a[1])[0] ?? [undefined, 0];
  const [step] = commonest(numbers.slice(1).map((number, lane) => number - (numbers[lane] ?? NaN)));
  const levelled = values.map((value, lane) => (step && Number.isFinite(numbers[lane]) ? (Number(value) - step * lane).toFixed(4) : value));
  const [usual, count] = commonest(levelled);
  return levelled.map((value) => count >= values.length * 0.75 && value !== usual);
}

function table({ lanes, rows }: Lanes, areChosen: boolean): Html {
  const cell = (lane: number, text: string, mark = ""): [string, Html] => {
    const own = lanes[lane];
    const title = own ? `lane ${lane}, ${threadText(own.thread)}, ${own.state}` : "";
    return [`${own?.state} ${own?.hasFocus ? "focus" : ""} ${mark}`, html`<a href="${link("moveFocus", own?.thread)}" title="${title}">${text}</a>`];
  };
  const heads = lanes.map(({ thread }, lane) => cell(lane, indexText(thread.thread))).map(([style, text]) => html`<th class="${style}">${text}</th>`);
  const body = rows.map(({ expression, values }) => {
    const odd = oddValues(values);
    const cells = values.map((value, lane) => {
      const isKnown = !value.startsWith("<");
      const [style, text] = cell(lane, isKnown ? value : "·", isNan(value) ? "nan" : odd[lane] && isKnown ? "odd" : "");
      return html`<td class="${style}" aria-label="${value}">${text}</td>`;
    });
    const remove = areChosen ? html`<a class="remove" title="Remove" href="${link("removeFromWarpWatch", expression)}">×</a>` : "";
    const problem = values.every((value) => value.startsWith("<")) && html`<td class="inactive" colspan="32" style="text-align: left">${values[0] ?? ""}</td>`;
    return html`<tr><th>${expression}${remove}</th>${problem || cells}</tr>`;
  });
  return html`<div class="lanes"><table><tr><th>thread</th>${heads}</tr>${body}</table></div>`;
}

export function register(context: vscode.ExtensionContext): vscode.Disposable[] {
  let view: vscode.WebviewView | undefined;
  const chosen = (): string[] => context.workspaceState.get("warpWatch", []);
  const update = async (): Promise<void> => {
    if (!view?.visible) return;
    const { webview } = view;
    const body = ask("lanes", { expressions: chosen() }).then((lanes) => table(lanes, chosen().length > 0));
    show(webview, context, await body.catch((error) => html`<p>${reason(error)}</p>`));
  };
  const choose = async (expressions: string[]): Promise<void> => {
    await context.workspaceState.update("warpWatch", [...new Set(expressions)]);
    await vscode.commands.executeCommand("warpstep.warpWatch.focus");
    await update();
  };
  const resolveWebviewView = (resolved: vscode.WebviewView): Promise<void> => {
    view = resolved;
    resolved.onDidChangeVisibility(update);
    resolved.onDidDispose(() => (view = undefined));
    return update();
  };
  return [
    changed.event(update),
    vscode.window.registerWebviewViewProvider("warpstep.warpWatch", { resolveWebviewView }),
    vscode.commands.registerCommand("warpstep.removeFromWarpWatch", (gone: string) => choose(chosen().filter((own) => own !== gone))),
    vscode.commands.registerCommand("warpstep.addToWarpWatch", async (item?: VariableItem) => {
      const expression = await expressionOf(item, "An expression to show for each lane");
      if (expression) await choose([...chosen(), expression]);
    }),
  ];
}

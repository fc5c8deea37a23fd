// Warp Watch, which shows the value of expressions in each lane of the warp in focus. Until the user adds an
// expression, it shows the local variables.
import * as vscode from "vscode";
import { sendRequest, stateChanged, chooseExpression, indexText, errorMessage, threadText, type LaneTable, type VariableItem } from "./adapter";
import { html, isNan, commandLink, showHtml, type Html } from "./webview";

/** Marks the values that break a row's pattern, in which most lanes are equal or a fixed step apart. */
function findOutliers(values: string[]): boolean[] {
  const numbers = values.map(Number);
  const mostCommon = <T>(all: T[]): [T | undefined, number] =>
    all.map((one): [T, number] => [one, all.filter((other) => other === one).length]).sort((a, b) => b[1] - a[1])[0] ?? [undefined, 0];
  const [step] = mostCommon(numbers.slice(1).map((number, lane) => number - (numbers[lane] ?? NaN)));
  const detrended = values.map((value, lane) => (step && Number.isFinite(numbers[lane]) ? (Number(value) - step * lane).toFixed(4) : value));
  const [usual, count] = mostCommon(detrended);
  return detrended.map((value) => count >= values.length * 0.75 && value !== usual);
}

function tableHtml({ lanes, rows }: LaneTable, areRemovable: boolean): Html {
  const cell = (lane: number, text: string, mark = ""): [string, Html] => {
    const column = lanes[lane];
    const title = column ? `lane ${lane}, ${threadText(column.thread)}, ${column.state}` : "";
    return [`${column?.state} ${column?.hasFocus ? "focus" : ""} ${mark}`, html`<a href="${commandLink("moveFocus", column?.thread)}" title="${title}">${text}</a>`];
  };
  const headings = lanes.map(({ thread }, lane) => cell(lane, indexText(thread.thread))).map(([style, text]) => html`<th class="${style}">${text}</th>`);
  const body = rows.map(({ expression, values, known }) => {
    const isOutlier = findOutliers(values);
    const cells = values.map((value, lane) => {
      const isKnown = known[lane];
      const [style, text] = cell(lane, isKnown ? value : "·", isNan(value) ? "nan" : isOutlier[lane] && isKnown ? "outlier" : "");
      return html`<td class="${style}" aria-label="${value}">${text}</td>`;
    });
    const remove = areRemovable ? html`<a class="remove" title="Remove" href="${commandLink("removeFromWarpWatch", expression)}">×</a>` : "";
    const problem = !known.includes(true) && html`<td class="inactive" colspan="32" style="text-align: left">${values[0] ?? ""}</td>`;
    return html`<tr><th>${expression}${remove}</th>${problem || cells}</tr>`;
  });
  return html`<div class="lanes"><table><tr><th>thread</th>${headings}</tr>${body}</table></div>`;
}

export function register(context: vscode.ExtensionContext): vscode.Disposable[] {
  let view: vscode.WebviewView | undefined;
  const watched = (): string[] => context.workspaceState.get("warpWatch", []);
  const update = async (): Promise<void> => {
    if (!view?.visible) return;
    const { webview } = view;
    const body = sendRequest("lanes", { expressions: watched() }).then((lanes) => tableHtml(lanes, watched().length > 0));
    showHtml(webview, context, await body.catch((error) => html`<p>${errorMessage(error)}</p>`));
  };
  const setWatched = async (expressions: string[]): Promise<void> => {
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
    stateChanged.event(update),
    vscode.window.registerWebviewViewProvider("warpstep.warpWatch", { resolveWebviewView }),
    vscode.commands.registerCommand("warpstep.removeFromWarpWatch", (removed: string) => setWatched(watched().filter((other) => other !== removed))),
    vscode.commands.registerCommand("warpstep.addToWarpWatch", async (item?: VariableItem) => {
      const expression = await chooseExpression(item, "An expression to show for each lane");
      if (expression) await setWatched([...watched(), expression]);
    }),
  ];
}

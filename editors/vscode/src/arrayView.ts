// The Array view, which shows a buffer or a shared tile as a table or a heat map.
import * as vscode from "vscode";
import { sendRequest, stateChanged, chooseExpression, errorMessage, type ArrayPage, type VariableItem } from "./adapter";
import { html, isNan, commandLink, showHtml, type Html } from "./webview";

interface ArrayPanel {
  panel: vscode.WebviewPanel;
  isHeatMap: boolean;
  /** The index of an element on the page that is shown. */
  index: number;
}

const NUMBERS_IN_ROW = 16;
const withSeparators = (count: number): string => count.toLocaleString("en");
const rounded = (value: number): number => (Number.isInteger(value) ? value : Number(value.toPrecision(6)));

/** Returns an element's subscripts, as they are written after the array's name. */
function subscripts(index: number, columns: number | null): string {
  return columns ? `[${Math.floor(index / columns)}][${index % columns}]` : `[${index}]`;
}

/** The summary says how much of the array its figures cover, so that "0 NaN" is never claimed for more. */
function summaryHtml(expression: string, { length, fillsAllocation, columns, summary }: ArrayPage): Html {
  const extent = `${withSeparators(length)} elements${fillsAllocation ? " to the end of its allocation" : ""}`;
  const covered = summary.length < length ? `; the first ${withSeparators(summary.length)} have` : ",";
  const range = summary.range ? `values from ${rounded(summary.range[0])} to ${rounded(summary.range[1])}, ` : "";
  const unknown = summary.unknown ? `${withSeparators(summary.unknown)} unknown, ` : "";
  const { firstNan } = summary;
  const place = firstNan === null ? "" : html`, first at <a href="${commandLink("turnArrayPage", expression, firstNan)}">${subscripts(firstNan, columns)}</a>`;
  return html`<p>${expression}: ${extent}${covered} ${range}${unknown}${withSeparators(summary.nans)} NaN${place}.</p>`;
}

function navigationHtml(expression: string, { length, first, pageLength }: ArrayPage, isHeatMap: boolean): Html {
  const end = Math.min(first + pageLength, length);
  const pageLink = (label: string, index: number): Html => html`<a href="${commandLink("turnArrayPage", expression, index)}">${label}</a> · `;
  const shown = length > pageLength ? `Elements ${withSeparators(first)} to ${withSeparators(end - 1)} · ` : "";
  return html`<p>${shown}${first > 0 ? pageLink("Previous", first - 1) : ""}${end < length ? pageLink("Next", end) : ""}
    <a href="${commandLink("switchArrayView", expression)}">Show as a ${isHeatMap ? "table" : "heat map"}</a></p>`;
}

function tableHtml({ values, columns, members, first, summary }: ArrayPage, isHeatMap: boolean): Html {
  const count = values.length / members.length;
  const elementsInRow = columns ?? (isHeatMap ? 2 ** Math.ceil(Math.log2(count / members.length) / 2) : members.length > 1 ? 1 : NUMBERS_IN_ROW);
  const width = Math.max(1, elementsInRow) * members.length;
  const indexOf = (position: number): number => first + Math.floor(position / members.length);
  const [low, high] = summary.range ?? [0, 0];
  const cell = (value: string, position: number): Html => {
    const intensity = Math.min(1, (Number(value) - low) / (high - low || 1));
    const colour = Number.isFinite(intensity) ? `background: hsl(210 85% 50% / ${(isHeatMap ? 1 : 0.45) * intensity})` : "";
    const text = isNan(value) ? (isHeatMap ? "!" : "NaN") : isHeatMap ? "" : value.startsWith("<") ? "·" : value;
    const title = `${subscripts(indexOf(position), columns)}${members[position % members.length] ?? ""} = ${value}`;
    return html`<td class="${isNan(value) ? "nan" : ""}" style="${colour}" title="${title}">${text}</td>`;
  };
  const rows = Array.from({ length: Math.ceil(values.length / width) }, (_, row) => {
    const start = row * width;
    const cells = values.slice(start, start + width).map((value, column) => cell(value, start + column));
    return html`<tr>${isHeatMap ? "" : html`<th>${Math.floor(indexOf(start) / (columns ?? 1))}</th>`}${cells}</tr>`;
  });
  const names = Array.from({ length: Math.min(width, values.length) }, (_, column) => html`<th>${members[column % members.length] ?? ""}</th>`);
  const heading = members.length > 1 && !isHeatMap ? html`<tr><th></th>${names}</tr>` : "";
  return html`<table class="${isHeatMap ? "heat" : ""}">${heading}${rows}</table>`;
}

export function register(context: vscode.ExtensionContext): vscode.Disposable[] {
  const panels = new Map<string, ArrayPanel>();
  const update = async (): Promise<void> => {
    for (const [expression, { panel, isHeatMap, index }] of panels) {
      const body = await sendRequest("elements", { expression, index }).then(
        (page) => html`${summaryHtml(expression, page)}${navigationHtml(expression, page, isHeatMap)}${tableHtml(page, isHeatMap)}`,
        (error) => html`<p>${errorMessage(error)}</p>`,
      );
      if (panels.get(expression)?.panel === panel) showHtml(panel.webview, context, body);
    }
  };
  const showArray = async (item?: VariableItem): Promise<void> => {
    const expression = await chooseExpression(item, "An array, a pointer, or POINTER[0]@COUNT");
    if (!expression) return;
    panels.get(expression)?.panel.dispose();
    const panel = vscode.window.createWebviewPanel("warpstep.array", expression, { viewColumn: vscode.ViewColumn.Beside, preserveFocus: true });
    panel.onDidDispose(() => panels.delete(expression));
    panels.set(expression, { panel, isHeatMap: false, index: 0 });
    await update();
  };
  return [
    stateChanged.event(update),
    vscode.commands.registerCommand("warpstep.showArray", showArray),
    vscode.commands.registerCommand("warpstep.switchArrayView", (expression: string) => {
      const view = panels.get(expression);
      if (view) view.isHeatMap = !view.isHeatMap;
      return update();
    }),
    vscode.commands.registerCommand("warpstep.turnArrayPage", (expression: string, index: number) => {
      const view = panels.get(expression);
      if (view) view.index = index;
      return update();
    }),
  ];
}

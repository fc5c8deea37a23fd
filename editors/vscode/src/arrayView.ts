// The Array view: a buffer or a tile as a table or a heat map.
import * as vscode from "vscode";
import { ask, changed, expressionOf, reason, type Elements, type VariableItem } from "./adapter";
import { html, isNan, link, show, type Html } from "./page";

interface View {
  panel: vscode.WebviewPanel;
  isHeatMap: boolean;
  /** Of an element on the page that is shown. */
  index: number;
}

const NUMBERS_IN_ROW = 16;
const counted = (count: number): string => count.toLocaleString("en");
const brief = (value: number): number => (Number.isInteger(value) ? value : Number(value.toPrecision(6)));

/** As it is written after the array's name. */
function indexText(index: number, columns: number | null): string {
  return columns ? `[${Math.floor(index / columns)}][${index % columns}]` : `[${index}]`;
}

/** It says how much of the array its figures cover, so that "0 NaN" is never claimed for more. */
function summaryOf(expression: string, { length, fillsAllocation, columns, summary }: Elements): Html {
  const extent = `${counted(length)} elements${fillsAllocation ? " to the end of its allocation" : ""}`;
  const covered = summary.length < length ? `; the first ${counted(summary.length)} have` : ",";
  const range = summary.range ? `values from ${brief(summary.range[0])} to ${brief(summary.range[1])}, ` : "";
  const unknown = summary.unknown ? `${counted(summary.unknown)} unknown, ` : "";
  const { firstNan } = summary;
  const place = firstNan === null ? "" : html`, first at <a href="${link("turnArrayPage", expression, firstNan)}">${indexText(firstNan, columns)}</a>`;
  return html`<p>${expression}: ${extent}${covered} ${range}${unknown}${counted(summary.nans)} NaN${place}.</p>`;
}

function navigation(expression: string, { length, first, pageLength }: Elements, isHeatMap: boolean): Html {
  const end = Math.min(first + pageLength, length);
  const turn = (label: string, index: number): Html => html`<a href="${link("turnArrayPage", expression, index)}">${label}</a> · `;
  const shown = length > pageLength ? `Elements ${counted(first)} to ${counted(end - 1)} · ` : "";
  return html`<p>${shown}${first > 0 ? turn("Previous", first - 1) : ""}${end < length ? turn("Next", end) : ""}
    <a href="${link("switchArrayView", expression)}">Show as a ${isHeatMap ? "table" : "heat map"}</a></p>`;
}

function grid({ values, columns, members, first, summary }: Elements, isHeatMap: boolean): Html {
  const count = values.length / members.length;
  const elementsInRow = columns ?? (isHeatMap ? 2 ** Math.ceil(Math.log2(count / members.length) / 2) : members.length > 1 ? 1 : NUMBERS_IN_ROW);
  const width = Math.max(1, elementsInRow) * members.length;
  const indexOf = (position: number): number => first + Math.floor(position / members.length);
  const [low, high] = summary.range ?? [0, 0];
  const cell = (value: string, position: number): Html => {
    const share = Math.min(1, (Number(value) - low) / (high - low || 1));
    const colour = Number.isFinite(share) ? `background: hsl(210 85% 50% / ${(isHeatMap ? 1 : 0.45) * share})` : "";
    const text = isNan(value) ? (isHeatMap ? "!" : "NaN") : isHeatMap ? "" : value.startsWith("<") ? "·" : value;
    const title = `${indexText(indexOf(position), columns)}${members[position % members.length] ?? ""} = ${value}`;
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
  const open = new Map<string, View>();
  const update = async (): Promise<void> => {
    for (const [expression, { panel, isHeatMap, index }] of open) {
      const body = await ask("elements", { expression, index }).then(
        (page) => html`${summaryOf(expression, page)}${navigation(expression, page, isHeatMap)}${grid(page, isHeatMap)}`,
        (error) => html`<p>${reason(error)}</p>`,
      );
      if (open.get(expression)?.panel === panel) show(panel.webview, context, body);
    }
  };
  const showArray = async (item?: VariableItem): Promise<void> => {
    const expression = await expressionOf(item, "An array, a pointer, or POINTER[0]@COUNT");
    if (!expression) return;
    open.get(expression)?.panel.dispose();
    const panel = vscode.window.createWebviewPanel("warpstep.array", expression, { viewColumn: vscode.ViewColumn.Beside, preserveFocus: true });
    panel.onDidDispose(() => open.delete(expression));
    open.set(expression, { panel, isHeatMap: false, index: 0 });
    await update();
  };
  return [
    changed.event(update),
    vscode.commands.registerCommand("warpstep.showArray", showArray),
    vscode.commands.registerCommand("warpstep.switchArrayView", (expression: string) => {
      const view = open.get(expression);
      if (view) view.isHeatMap = !view.isHeatMap;
      return update();
    }),
    vscode.commands.registerCommand("warpstep.turnArrayPage", (expression: string, index: number) => {
      const view = open.get(expression);
      if (view) view.index = index;
      return update();
    }),
  ];
}

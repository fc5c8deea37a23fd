// The Array view: a buffer or a tile as a table or a heat map.
import * as vscode from "vscode";
import { ask, changed, expressionOf, reason, type Elements, type VariableItem } from "./adapter";
import { html, isNan, link, show, type Html } from "./page";

function grid(expression: string, { values, columns }: Elements, isHeatMap: boolean): Html {
  const width = columns ?? (isHeatMap ? 2 ** Math.ceil(Math.log2(values.length) / 2) : 16);
  const finite = values.map(Number).filter(Number.isFinite);
  const [low, high] = [Math.min(...finite), Math.max(...finite)];
  const cell = (value: string, index: number): Html => {
    const share = (Number(value) - low) / (high - low || 1);
    const colour = Number.isFinite(share) ? `background: hsl(210 85% 50% / ${(isHeatMap ? 1 : 0.45) * share})` : "";
    const text = isNan(value) ? (isHeatMap ? "!" : "NaN") : isHeatMap ? "" : value.startsWith("<") ? "·" : value;
    return html`<td class="${isNan(value) ? "nan" : ""}" style="${colour}" title="[${index}] = ${value}">${text}</td>`;
  };
  const rows = Array.from({ length: Math.ceil(values.length / width) }, (_, row) => {
    const cells = values.slice(row * width, (row + 1) * width).map((value, column) => cell(value, row * width + column));
    return html`<tr>${isHeatMap ? "" : html`<th>${columns ? row : row * width}</th>`}${cells}</tr>`;
  });
  const range = finite.length ? `, from ${low} to ${high}` : "";
  return html`<p>${expression}: ${values.length} elements${range}, ${values.filter(isNan).length} NaN.
    <a href="${link("switchArrayView", expression)}">Show as a ${isHeatMap ? "table" : "heat map"}</a></p>
    <table class="${isHeatMap ? "heat" : ""}">${rows}</table>`;
}

export function register(context: vscode.ExtensionContext): vscode.Disposable[] {
  const open = new Map<string, { panel: vscode.WebviewPanel; isHeatMap: boolean }>();
  const update = async (): Promise<void> => {
    for (const [expression, { panel, isHeatMap }] of open) {
      const body = await ask("elements", { expression }).then((elements) => grid(expression, elements, isHeatMap), (error) => html`<p>${reason(error)}</p>`);
      if (open.has(expression)) show(panel.webview, context, body);
    }
  };
  const showArray = async (item?: VariableItem): Promise<void> => {
    const expression = await expressionOf(item, "An array, a pointer, or POINTER[0]@COUNT");
    if (!expression) return;
    open.get(expression)?.panel.dispose();
    const panel = vscode.window.createWebviewPanel("warpstep.array", expression, { viewColumn: vscode.ViewColumn.Beside, preserveFocus: true });
    panel.onDidDispose(() => open.delete(expression));
    open.set(expression, { panel, isHeatMap: false });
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
  ];
}

// "Why This Value?", which shows what wrote a value and from which other values, with links to the source lines.
import * as vscode from "vscode";
import { sendRequest, chooseExpression, type VariableItem } from "./adapter";
import { html, commandLink, showHtml } from "./webview";

export function register(context: vscode.ExtensionContext): vscode.Disposable[] {
  const why = async (item?: VariableItem): Promise<void> => {
    const expression = await chooseExpression(item, "A variable or an element");
    if (!expression) return;
    const lines = (await sendRequest("why", { expression })).values.map(({ depth, name, value, origin, line }) => {
      const place = line ? html`<a href="${commandLink("openLine", line.file, line.number)}">${origin}</a>` : origin;
      return html`<p style="margin-left: ${depth * 1.2}em"><code>${name} = ${value}</code> ${place}</p>`;
    });
    const panel = vscode.window.createWebviewPanel("warpstep.why", `Why ${expression}?`, { viewColumn: vscode.ViewColumn.Beside, preserveFocus: true });
    showHtml(panel.webview, context, html`${lines}`);
  };
  const openLine = (file: string, line: number): Thenable<unknown> =>
    vscode.window.showTextDocument(vscode.Uri.file(file), { viewColumn: vscode.ViewColumn.One, selection: new vscode.Range(line - 1, 0, line - 1, 0) });
  return [vscode.commands.registerCommand("warpstep.why", why), vscode.commands.registerCommand("warpstep.openLine", openLine)];
}

// Builds the HTML of the extension's webviews. A click is a command link wherever that will do, and all text is escaped here.
import { randomUUID } from "node:crypto";
import * as vscode from "vscode";

export class Html {
  constructor(readonly source: string) {}
}

type HtmlPart = Html | string | number | HtmlPart[];

function toSource(part: HtmlPart): string {
  if (part instanceof Html) return part.source;
  if (Array.isArray(part)) return part.map(toSource).join("");
  return String(part).replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
}

/** A template tag that escapes every value which is not `Html` already. */
export function html(fixed: TemplateStringsArray, ...parts: HtmlPart[]): Html {
  return new Html(String.raw({ raw: fixed }, ...parts.map(toSource)));
}

/** Returns a link that runs one of the extension's commands. */
export function commandLink(command: string, ...values: unknown[]): string {
  return `command:warpstep.${command}?${encodeURIComponent(JSON.stringify(values))}`;
}

/** `script` must be the extension's own text. No other script can run. */
export function showHtml(webview: vscode.Webview, context: vscode.ExtensionContext, body: Html, script?: string): void {
  const commands = ["moveFocus", "removeFromWarpWatch", "switchArrayView", "turnArrayPage", "openLine", "showFrameImage", "debugFragment"];
  const nonce = randomUUID();
  webview.options = { enableScripts: Boolean(script), enableCommandUris: commands.map((command) => `warpstep.${command}`) };
  const style = webview.asWebviewUri(vscode.Uri.joinPath(context.extensionUri, "style.css")).toString();
  webview.html = html`<!doctype html><meta charset="utf-8">
    <meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src ${webview.cspSource} 'unsafe-inline'; img-src data:; script-src 'nonce-${nonce}'">
    <link rel="stylesheet" href="${style}"><body>${body}${script ? html`<script nonce="${nonce}">${new Html(script)}</script>` : ""}</body>`.source;
}

/** Whether a value's text has a NaN in it. A member that is named `nan` does not count. */
export const isNan = (value: string): boolean => /\bnan\b(?! =)/.test(value);

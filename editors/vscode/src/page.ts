// Pages for webviews. They run no script: a click is a command link, and all text is escaped here.
import * as vscode from "vscode";

export class Html {
  constructor(readonly source: string) {}
}

type Part = Html | string | number | Part[];

function source(part: Part): string {
  if (part instanceof Html) return part.source;
  if (Array.isArray(part)) return part.map(source).join("");
  return String(part).replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
}

export function html(fixed: TemplateStringsArray, ...parts: Part[]): Html {
  return new Html(String.raw({ raw: fixed }, ...parts.map(source)));
}

export function link(command: string, ...values: unknown[]): string {
  return `command:warpstep.${command}?${encodeURIComponent(JSON.stringify(values))}`;
}

export function show(webview: vscode.Webview, context: vscode.ExtensionContext, body: Html): void {
  const commands = ["moveFocus", "removeFromWarpWatch", "switchArrayView", "turnArrayPage", "openLine"];
  webview.options = { enableCommandUris: commands.map((command) => `warpstep.${command}`) };
  const style = webview.asWebviewUri(vscode.Uri.joinPath(context.extensionUri, "style.css")).toString();
  webview.html = html`<!doctype html><meta charset="utf-8">
    <meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src ${webview.cspSource} 'unsafe-inline'">
    <link rel="stylesheet" href="${style}"><body>${body}</body>`.source;
}

export const isNan = (value: string): boolean => /\bnan\b(?! =)/.test(value);

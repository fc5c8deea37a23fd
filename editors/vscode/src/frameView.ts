// The Frame view, which lists a Vulkan program's passes, draws and dispatches beside an image. A click on a pixel debugs it.
import * as vscode from "vscode";
import { errorMessage, sendRequest, stateChanged, type FrameListing, type ImageChoice, type Picture, type PixelEvent } from "./adapter";
import { commandLink, html, showHtml, type Html } from "./webview";

type Pixel = [number, number];

/** A link cannot tell where it was clicked. */
const CLICK_SCRIPT = `const editor = acquireVsCodeApi();
  document.querySelector("img")?.addEventListener("click", ({ target, clientX, clientY }) => {
    const box = target.getBoundingClientRect();
    const pixel = (share, count) => Math.max(0, Math.min(count - 1, Math.floor(share * count)));
    editor.postMessage([pixel((clientX - box.left) / box.width, target.naturalWidth), pixel((clientY - box.top) / box.height, target.naturalHeight)]);
  });`;

function rowsHtml({ frame, isComplete, rows }: FrameListing, shown?: Picture): Html {
  const lines = rows.map(({ isInPass, command, labels, verdict }, row) => html`<tr class="${row === shown?.row ? "focus" : ""}"><th>${row}</th>
    <td class="${isInPass ? "nested" : ""}"><a href="${commandLink("showFrameImage", { row })}">${command}</a></td><td>${labels.join(" > ")}</td><td>${verdict ?? ""}</td></tr>`);
  return html`<p>Frame ${frame}${isComplete ? "" : ", so far"}</p><div class="rows"><table>${lines}</table></div>`;
}

function resourcesHtml({ rows }: FrameListing, row: number, shown?: string): Html {
  const lines = (rows[row]?.resources ?? []).map(({ slot, description, isImage }) => html`<tr class="${slot === shown ? "focus" : ""}"><th>${slot}</th>
    <td>${isImage ? html`<a href="${commandLink("showFrameImage", { row, slot })}">${description}</a>` : description}</td></tr>`);
  return html`<p>Bound at row ${row}</p><table>${lines}</table>`;
}

function pictureHtml({ slot, row, size: [width, height], png }: Picture, pixel?: Pixel): Html {
  const marker = pixel ? html`<span style="left: ${(100 * (pixel[0] + 0.5)) / width}%; top: ${(100 * (pixel[1] + 0.5)) / height}%"></span>` : "";
  return html`<p>${slot} after row ${row}. Click a pixel to debug it.</p>
    <div class="picture"><img alt="${slot}" src="data:image/png;base64,${png}">${marker}</div>`;
}

function historyHtml({ rows }: FrameListing, [x, y]: Pixel, events: PixelEvent[]): Html {
  const lines = events.map(({ row, fragment, value }, event) => html`<tr><th>${row}</th>
    <td>${fragment ? html`<a href="${commandLink("debugFragment", event)}">${fragment}</a>` : (rows[row]?.command ?? "")}</td><td>${value}</td></tr>`);
  return html`<p>Pixel (${x}, ${y})</p><table>${lines}</table>`;
}

export function register(context: vscode.ExtensionContext): vscode.Disposable[] {
  let panel: vscode.WebviewPanel | undefined;
  let image: ImageChoice = {};
  let pixel: Pixel | undefined;
  const problem = (error: unknown): Html => html`<p>${errorMessage(error)}</p>`;

  const body = async (): Promise<Html> => {
    const listing = await sendRequest("frame", {});
    // A new frame may have fewer rows than the one in which the image was chosen.
    if ((image.row ?? 0) >= listing.rows.length) image = {};
    const picture = await sendRequest("image", image).catch((error: unknown) => errorMessage(error));
    if (typeof picture === "string") return html`${rowsHtml(listing)}${problem(picture)}${resourcesHtml(listing, image.row ?? listing.rows.length - 1)}`;
    const place = pixel;
    const history = place ? await sendRequest("pixel", { image, pixel: place }).then(({ events }) => historyHtml(listing, place, events), problem) : "";
    return html`${rowsHtml(listing, picture)}${pictureHtml(picture, place)}${history}${resourcesHtml(listing, picture.row, picture.slot)}`;
  };
  const update = async (): Promise<void> => {
    const shown = panel;
    const contents = shown && (await body().catch(problem));
    if (contents && shown === panel) showHtml(shown.webview, context, html`<div class="frame">${contents}</div>`, CLICK_SCRIPT);
  };
  const debugFragment = async (event: number): Promise<void> => {
    if (pixel) await sendRequest("fragment", { image, pixel, event });
  };
  // The fragment that is seen is the last one that has passed.
  const debugPixel = async (clicked: Pixel): Promise<void> => {
    pixel = clicked;
    const { events } = await sendRequest("pixel", { image, pixel });
    const seen = events.map(({ row, passed }) => passed && row <= (image.row ?? row)).lastIndexOf(true);
    await (seen < 0 ? update() : debugFragment(seen));
  };
  const showFrame = (): Promise<void> => {
    panel?.dispose();
    panel = vscode.window.createWebviewPanel("warpstep.frame", "Frame", { viewColumn: vscode.ViewColumn.Beside, preserveFocus: true });
    panel.onDidDispose(() => (panel = undefined));
    panel.webview.onDidReceiveMessage((clicked: Pixel) => debugPixel(clicked).catch((error: unknown) => vscode.window.showErrorMessage(errorMessage(error))));
    image = {};
    pixel = undefined;
    return update();
  };
  return [
    stateChanged.event(update),
    vscode.commands.registerCommand("warpstep.showFrame", showFrame),
    vscode.commands.registerCommand("warpstep.debugFragment", debugFragment),
    vscode.commands.registerCommand("warpstep.showFrameImage", (choice: ImageChoice) => {
      image = choice;
      return update();
    }),
  ];
}

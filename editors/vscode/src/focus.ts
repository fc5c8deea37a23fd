// The Focus Picker, which chooses the GPU thread that is debugged, and its item in the status bar.
import * as vscode from "vscode";
import { sendRequest, stateChanged, indexText, threadText, type Dim3, type Thread } from "./adapter";

/** Parses text such as `(1,2,0)`. Coordinates that are left out are 0. */
function parseIndex(text: string): Dim3 | undefined {
  const parts = /^\s*\(?\s*(\d+)(?:[\s,]+(\d+))?(?:[\s,]+(\d+))?\s*\)?\s*$/.exec(text);
  return parts ? [Number(parts[1]), Number(parts[2] ?? 0), Number(parts[3] ?? 0)] : undefined;
}

/** Returns an index's position in an extent, where x varies fastest, or NaN if it is outside. */
export function linearIndex([x, y, z]: Dim3, [width, height, depth]: Dim3): number {
  return x < width && y < height && z < depth ? x + width * (y + height * z) : NaN;
}

async function pickIndex(what: string, current: Dim3, extent: Dim3, ranges: [Dim3, Dim3][]): Promise<Dim3 | undefined> {
  const valid = ranges.map((range) => [...new Set(range.map(indexText))].join(" to ")).join(", ");
  const isValid = (index: Dim3): boolean =>
    ranges.some(([first, last]) => linearIndex(first, extent) <= linearIndex(index, extent) && linearIndex(index, extent) <= linearIndex(last, extent));
  const text = await vscode.window.showInputBox({
    title: `CUDA focus: ${what}`,
    value: current.join(","),
    prompt: `Valid: ${valid}`,
    validateInput: (typed) => {
      const index = parseIndex(typed);
      return index && isValid(index) ? undefined : `Valid: ${valid}`;
    },
  });
  return text === undefined ? undefined : parseIndex(text);
}

async function pickFocus(): Promise<void> {
  const { focus, kernels, blocks } = await sendRequest("gpu", {});
  const [kernel] = kernels;
  if (!kernel) throw new Error("No kernel is running.");
  const block = await pickIndex("resident block", focus?.block ?? [0, 0, 0], kernel.grid, blocks);
  const last: Dim3 = [kernel.block[0] - 1, kernel.block[1] - 1, kernel.block[2] - 1];
  const thread = block && (await pickIndex("thread", focus?.thread ?? [0, 0, 0], kernel.block, [[[0, 0, 0], last]]));
  if (block && thread) await sendRequest("focus", { block, thread });
}

export function register(): vscode.Disposable[] {
  const item = vscode.window.createStatusBarItem("warpstep.focus", vscode.StatusBarAlignment.Left);
  item.command = "warpstep.pickFocus";
  item.tooltip = "Pick the CUDA thread in focus";
  const update = async (): Promise<void> => {
    const gpu = await sendRequest("gpu", {}).catch(() => undefined);
    item.text = `$(target) ${gpu?.focus ? threadText(gpu.focus) : "no thread in focus"}`;
    if (gpu?.kernels.length) item.show();
    else item.hide();
  };
  return [
    item,
    stateChanged.event(update),
    vscode.commands.registerCommand("warpstep.pickFocus", pickFocus),
    vscode.commands.registerCommand("warpstep.moveFocus", (thread: Thread) => sendRequest("focus", thread)),
  ];
}

// The Focus Picker, and its item in the status bar.
import * as vscode from "vscode";
import { ask, changed, indexText, threadText, type Index, type Thread } from "./adapter";

/** Parts that are left out are 0. */
function parse(text: string): Index | undefined {
  const parts = /^\s*\(?\s*(\d+)(?:[\s,]+(\d+))?(?:[\s,]+(\d+))?\s*\)?\s*$/.exec(text);
  return parts ? [Number(parts[1]), Number(parts[2] ?? 0), Number(parts[3] ?? 0)] : undefined;
}

/** NaN outside the extent. */
export function position([x, y, z]: Index, [width, height, depth]: Index): number {
  return x < width && y < height && z < depth ? x + width * (y + height * z) : NaN;
}

async function pickIndex(what: string, now: Index, extent: Index, ranges: [Index, Index][]): Promise<Index | undefined> {
  const valid = ranges.map((range) => [...new Set(range.map(indexText))].join(" to ")).join(", ");
  const isValid = (index: Index): boolean =>
    ranges.some(([first, last]) => position(first, extent) <= position(index, extent) && position(index, extent) <= position(last, extent));
  const text = await vscode.window.showInputBox({
    title: `CUDA focus: ${what}`,
    value: now.join(","),
    prompt: `Valid: ${valid}`,
    validateInput: (typed) => {
      const index = parse(typed);
      return index && isValid(index) ? undefined : `Valid: ${valid}`;
    },
  });
  return text === undefined ? undefined : parse(text);
}

async function pick(): Promise<void> {
  const { focus, kernels, blocks } = await ask("gpu", {});
  const [kernel] = kernels;
  if (!kernel) throw new Error("No kernel is running.");
  const block = await pickIndex("resident block", focus?.block ?? [0, 0, 0], kernel.grid, blocks);
  const last: Index = [kernel.block[0] - 1, kernel.block[1] - 1, kernel.block[2] - 1];
  const thread = block && (await pickIndex("thread", focus?.thread ?? [0, 0, 0], kernel.block, [[[0, 0, 0], last]]));
  if (block && thread) await ask("focus", { block, thread });
}

export function register(): vscode.Disposable[] {
  const item = vscode.window.createStatusBarItem("warpstep.focus", vscode.StatusBarAlignment.Left);
  item.command = "warpstep.pickFocus";
  item.tooltip = "Pick the CUDA thread in focus";
  const update = async (): Promise<void> => {
    const gpu = await ask("gpu", {}).catch(() => undefined);
    item.text = `$(target) ${gpu?.focus ? threadText(gpu.focus) : "no thread in focus"}`;
    if (gpu?.kernels.length) item.show();
    else item.hide();
  };
  return [
    item,
    changed.event(update),
    vscode.commands.registerCommand("warpstep.pickFocus", pick),
    vscode.commands.registerCommand("warpstep.moveFocus", (thread: Thread) => ask("focus", thread)),
  ];
}

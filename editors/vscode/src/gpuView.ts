// The GPU view, which is a tree of the running kernels, their resident blocks, and those blocks' warps.
import * as vscode from "vscode";
import { sendRequest, stateChanged, indexText, type Dim3 } from "./adapter";
import { linearIndex } from "./focus";

class GpuTreeItem extends vscode.TreeItem {
  constructor(label: string, description: string, hasFocus: boolean, readonly children?: () => Promise<GpuTreeItem[]>) {
    const { None, Collapsed, Expanded } = vscode.TreeItemCollapsibleState;
    super(label, children ? (hasFocus ? Expanded : Collapsed) : None);
    this.description = description;
    this.iconPath = new vscode.ThemeIcon(hasFocus ? "debug-stackframe" : "blank");
  }
}

async function warpItems(block: Dim3): Promise<GpuTreeItem[]> {
  return (await sendRequest("warps", { block })).warps.map(({ first, lanes, place, state, hasFocus }) => {
    const node = new GpuTreeItem(`warp at ${indexText(first.thread)}`, `${place}, ${lanes} lanes, ${state}`, hasFocus);
    node.command = { title: "Focus", command: "warpstep.moveFocus", arguments: [first] };
    return node;
  });
}

function* blocksIn([first, last]: [Dim3, Dim3], grid: Dim3): Generator<Dim3> {
  for (let at = linearIndex(first, grid); at <= linearIndex(last, grid); at++) {
    yield [at % grid[0], Math.floor(at / grid[0]) % grid[1], Math.floor(at / (grid[0] * grid[1]))];
  }
}

async function kernelItems(): Promise<GpuTreeItem[]> {
  const { focus, kernels, blocks } = await sendRequest("gpu", {});
  return kernels.map(({ number, name, grid, block }, index) => {
    const node = (blockIndex: Dim3): GpuTreeItem => new GpuTreeItem(`block ${indexText(blockIndex)}`, "", String(blockIndex) === String(focus?.block), () => warpItems(blockIndex));
    const resident = async (): Promise<GpuTreeItem[]> => blocks.flatMap((range) => [...blocksIn(range, grid)]).map(node);
    return new GpuTreeItem(name, `launch ${number}, ${indexText(grid)} × ${indexText(block)}`, index === 0, index === 0 ? resident : undefined);
  });
}

export function register(): vscode.Disposable[] {
  const provider: vscode.TreeDataProvider<GpuTreeItem> = {
    onDidChangeTreeData: stateChanged.event,
    getTreeItem: (node) => node,
    getChildren: (node) => (node ? node.children?.() : kernelItems())?.catch(() => []),
  };
  return [vscode.window.registerTreeDataProvider("warpstep.gpu", provider)];
}

// The GPU view: kernels, their resident blocks, and those blocks' warps.
import * as vscode from "vscode";
import { ask, changed, indexText, type Index } from "./adapter";
import { position } from "./focus";

class Node extends vscode.TreeItem {
  constructor(label: string, description: string, hasFocus: boolean, readonly children?: () => Promise<Node[]>) {
    const { None, Collapsed, Expanded } = vscode.TreeItemCollapsibleState;
    super(label, children ? (hasFocus ? Expanded : Collapsed) : None);
    this.description = description;
    this.iconPath = new vscode.ThemeIcon(hasFocus ? "debug-stackframe" : "blank");
  }
}

async function warps(block: Index): Promise<Node[]> {
  return (await ask("warps", { block })).warps.map(({ first, lanes, place, state, hasFocus }) => {
    const node = new Node(`warp at ${indexText(first.thread)}`, `${place}, ${lanes} lanes, ${state}`, hasFocus);
    node.command = { title: "Focus", command: "warpstep.moveFocus", arguments: [first] };
    return node;
  });
}

function* each([first, last]: [Index, Index], grid: Index): Generator<Index> {
  for (let at = position(first, grid); at <= position(last, grid); at++) {
    yield [at % grid[0], Math.floor(at / grid[0]) % grid[1], Math.floor(at / (grid[0] * grid[1]))];
  }
}

async function kernels(): Promise<Node[]> {
  const { focus, kernels, blocks } = await ask("gpu", {});
  return kernels.map(({ number, name, grid, block }, index) => {
    const node = (own: Index): Node => new Node(`block ${indexText(own)}`, "", String(own) === String(focus?.block), () => warps(own));
    const resident = async (): Promise<Node[]> => blocks.flatMap((range) => [...each(range, grid)]).map(node);
    return new Node(name, `launch ${number}, ${indexText(grid)} × ${indexText(block)}`, index === 0, index === 0 ? resident : undefined);
  });
}

export function register(): vscode.Disposable[] {
  const provider: vscode.TreeDataProvider<Node> = {
    onDidChangeTreeData: changed.event,
    getTreeItem: (node) => node,
    getChildren: (node) => (node ? node.children?.() : kernels())?.catch(() => []),
  };
  return [vscode.window.registerTreeDataProvider("warpstep.gpu", provider)];
}

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { copyFileSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, describe, test } from "node:test";
import { Editor, eventually, skip } from "./editor.mjs";
import { line, source, warpstep } from "./support.mjs";

describe("in VS Code", { skip }, () => {
  const editor = new Editor();
  before(() => editor.start());
  after(() => editor.stop());

  test("F5 on a lone file, into the kernel, to another thread, and back", () => {
    const folder = join(editor.home, "lone");
    mkdirSync(folder);
    copyFileSync(source, join(folder, "both.cu"));
    return editor.inFolder(folder, async (page) => {
      await editor.open("both.cu", /__global__/);
      await editor.startDebugging();
      await editor.isAt("main", line("main"));
      await editor.command("Go to Line");
      await editor.answer(/line/i, `:${line("launch")}`);
      await page.keyboard.press("F9");
      await editor.shows(".debug-breakpoints", new RegExp(`both.cu\\s+${line("launch")}`));
      await page.keyboard.press("F5");
      await editor.isAt("main", line("launch"));
      await editor.command("Debug: Step Into");
      await editor.isAt("paint", line("begin"));

      await eventually(() => page.locator(".statusbar-item", { hasText: "thread (0,0,0)" }).click());
      await editor.answer(/Valid: \(0,0,0\) to \(2,0,0\)/, "3");
      await editor.answer(/resident block/, "1");
      await editor.answer(/Valid: \(0,0,0\) to \(7,3,0\)/, "5,2");
      await editor.shows(".statusbar", /block \(1,0,0\) thread \(5,2,0\)/);
      await editor.command("Focus on Warp Watch View");
      for (let number = line("begin") + 1; number <= line("paint"); number++) {
        await page.getByRole("button", { name: "Step Over" }).first().click();
        await editor.isAt("paint", number);
      }
      await editor.shows(".debug-variables", /index\s*=\s*53\s+shade\s*=\s*15/);
      await editor.pagesShow(/^index 32 33 .*\nshade 0 3 6 .* 0 3 -1 9 /m);
      await editor.isInView("th.focus");

      await editor.shows(".pane", /block \(1,0,0\)\s+warp at \(0,0,0\)\s*both.cu:21, 32 lanes/);

      await editor.command("Show as an Array");
      await editor.answer(/An array/, "tile");
      await editor.pagesShow(/^0 0 3 6 9 12 NaN 18 21$/m);
      await editor.picture("dark");
      await page.emulateMedia({ colorScheme: "light" });
      await eventually(() => page.locator(".monaco-workbench.vs").waitFor());
      // Markup stays text.
      for (const expression of ["x<y>0", "shade"]) {
        await editor.command("Add to Warp Watch");
        await editor.answer(/for each lane/, expression);
        await editor.pagesShow(new RegExp(`^${expression}× (false|0) `, "m"));
      }
      await editor.picture("light");

      for (const number of [line("paint") - 1, line("paint") - 2, line("shade")]) {
        await page.getByRole("button", { name: "Step Back" }).first().click();
        await editor.isAt("paint", number);
      }
      await editor.shows(".debug-variables", /shade\s*=\s*<not yet assigned>/);
      await editor.command("Why This Value?");
      await editor.answer(/A variable/, "index");
      await editor.pagesShow(/blockIdx.x = 1/);
      await editor.picture("why");
    });
  });

  test("a new project: nvcc's errors, a terminal, findings and heat", () => {
    const [folder, main] = ["my app", "my app/main.cu"].map((name) => join(editor.home, name));
    execFileSync(warpstep, ["new", folder]);
    const [clean, launchFile] = [readFileSync(main, "utf8"), join(folder, ".vscode/launch.json")];
    const launch = JSON.parse(readFileSync(launchFile, "utf8"));
    launch.configurations[0].console = "integratedTerminal";
    writeFileSync(launchFile, JSON.stringify(launch));
    writeFileSync(main, clean.replace("i * i", "i * absent"));
    return editor.inFolder(folder, async (page) => {
      await editor.open("main.cu", /absent/);
      await editor.startDebugging();
      await editor.shows(".markers-panel", /"absent" is undefined\s+nvcc\s+\[Ln 5,/);

      writeFileSync(main, clean.replace("cudaMallocManaged(", 'printf("count?\\n"), scanf("%d", &count);\n    cudaMallocManaged('));
      await editor.command("Debug: Start Debugging");
      await editor.shows(".xterm-rows", /count\?/);
      await page.locator(".xterm", { hasText: "count?" }).click();
      await page.keyboard.type("13\n");
      await editor.shows(".xterm-rows", /144/);

      writeFileSync(main, clean.replace("if (i < count) ", ""));
      await editor.command("View: Focus First Editor Group");
      await editor.shows(".view-lines", /^\s*values\[i\]/m);
      await editor.command("Check This Program");
      await editor.shows(".markers-panel", /out-of-bounds.*\s+\[Ln 5,/);

      writeFileSync(main, clean.replace("if (i < count) values[i]", "values[i * 8 % count]"));
      await editor.shows(".view-lines", /% count/);
      await editor.command("Clear the Findings");
      await editor.command("Profile This Program");
      await editor.shows(".markers-panel", /main.cu:5 stores/);
      await eventually(async () => assert.ok((await page.locator(".glyph-margin-widgets [class*=TextEditorDecorationType]").count()) >= 2));
      await editor.picture("heat");
    });
  });
});

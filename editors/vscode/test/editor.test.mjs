// Checks the extension in real VS Code, from F5 to its views.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { copyFileSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, describe } from "node:test";
import { Editor, eventually, REQUIRED_VARIABLES } from "./editor.mjs";
import { inRepository, line, source, testWith, unsetVariables, warpstep } from "./support.mjs";

describe("in VS Code", () => {
  const editor = new Editor();
  before(() => unsetVariables(REQUIRED_VARIABLES).length || editor.start());
  after(() => editor.stop());

  testWith(REQUIRED_VARIABLES, "F5 on a file with no launch.json, into the kernel, to another thread, and back", () => {
    const folder = join(editor.home, "lone");
    mkdirSync(folder);
    copyFileSync(source, join(folder, "both.cu"));
    writeFileSync(join(folder, "other.cpp"), "int unrelated;\n");
    return editor.inFolder(folder, async (page) => {
      await editor.open("other.cpp", /unrelated/);
      await editor.command("Debug: Toggle Breakpoint");
      await editor.open("both.cu", /__global__/);
      await editor.startDebugging();
      await editor.isStoppedAt("main", line("main"));
      await editor.command("Go to Line");
      await editor.answer(/line/i, `:${line("launch")}`);
      await page.keyboard.press("F9");
      await editor.shows(".debug-breakpoints", new RegExp(`both.cu\\s+${line("launch")}`));
      await page.keyboard.press("F5");
      await editor.isStoppedAt("main", line("launch"));
      await editor.command("Debug: Step Into");
      await editor.isStoppedAt("paint", line("begin"));

      await eventually(() => page.locator(".statusbar-item", { hasText: "thread (0,0,0)" }).click());
      await editor.answer(/Valid: \(0,0,0\) to \(2,0,0\)/, "3");
      await editor.answer(/resident block/, "1");
      await editor.answer(/Valid: \(0,0,0\) to \(7,3,0\)/, "5,2");
      await editor.shows(".statusbar", /block \(1,0,0\) thread \(5,2,0\)/);
      await editor.command("Focus on Warp Watch View");
      for (let number = line("begin") + 1; number <= line("paint"); number++) {
        await page.getByRole("button", { name: "Step Over" }).first().click();
        await editor.isStoppedAt("paint", number);
      }
      await editor.shows(".debug-variables", /index\s*=\s*53\s+shade\s*=\s*15/);
      await editor.webviewsShow(/^index 32 33 .*\nshade 0 3 6 .* 0 3 -1 9 /m);
      await editor.isInView("th.focus");

      await editor.shows(".pane", /block \(1,0,0\)\s+warp at \(0,0,0\)\s*both.cu:21, 32 lanes/);

      await editor.command("Show as an Array");
      await editor.answer(/An array/, "tile");
      await editor.webviewsShow(/^0 0 3 6 9 12 NaN 18 21$/m);
      await editor.screenshot("dark");
      await editor.command("Focus on Debug Console View");
      await page.keyboard.type("tile[0][1] = 77 \n");
      await editor.webviewsShow(/^0 0 77 6 /m);
      await page.emulateMedia({ colorScheme: "light" });
      await eventually(() => page.locator(".monaco-workbench.vs").waitFor());
      // An expression that looks like markup is shown as text.
      for (const expression of ["x<y>0", "shade"]) {
        await editor.command("Add to Warp Watch");
        await editor.answer(/for each lane/, expression);
        await editor.webviewsShow(new RegExp(`^${expression}× (false|0) `, "m"));
      }
      await editor.screenshot("light");

      for (const number of [line("paint") - 1, line("paint") - 2, line("shade")]) {
        await page.getByRole("button", { name: "Step Back" }).first().click();
        await editor.isStoppedAt("paint", number);
      }
      await editor.shows(".debug-variables", /shade\s*=\s*<not yet assigned>/);
      await editor.command("Why This Value?");
      await editor.answer(/A variable/, "index");
      await editor.webviewsShow(/blockIdx.x = 1/);
      await editor.screenshot("why");

      await page.getByRole("button", { name: "Step Into" }).first().click();
      await editor.isStoppedAt("scaled", line("scaled"));
      await editor.webviewsShow(/No symbol "shade"/);
      await page.locator(".debug-call-stack .monaco-list-row", { hasText: /^paint/ }).click();
      await editor.command("Add to Warp Watch");
      await editor.answer(/for each lane/, "index");
      await editor.webviewsShow(/^index× 32 33 /m);

      writeFileSync(join(folder, "both.cu"), readFileSync(source, "utf8").replace("x * factor", "x * absent"));
      await page.getByRole("button", { name: "Restart" }).first().click();
      await editor.shows(".markers-panel", new RegExp(`"absent" is undefined\\s+nvcc\\s+\\[Ln ${line("scaled")},`));
    });
  });

  testWith(REQUIRED_VARIABLES, "a new project: nvcc's errors, a terminal, findings and heat", () => {
    const folder = join(editor.home, "my app");
    const main = join(folder, "main.cu");
    execFileSync(warpstep, ["new", folder]);
    const clean = readFileSync(main, "utf8");
    const launchFile = join(folder, ".vscode/launch.json");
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

      // Only launch.json's argument makes the kernel write out of bounds.
      const withArgument = clean.replace("int main()", "int main(int, char **argv)").replace("(values, count)", "(values, argv[1] ? atoi(argv[1]) : count)");
      writeFileSync(main, withArgument);
      launch.configurations[0].args = "1024";
      writeFileSync(launchFile, JSON.stringify(launch));
      await editor.command("View: Focus First Editor Group");
      await editor.shows(".view-lines", /atoi/);
      await editor.command("Check This Program");
      await editor.shows(".markers-panel", /out-of-bounds.*\s+\[Ln 5,/);

      writeFileSync(main, clean.replace("if (i < count) values[i]", "values[i * 8 % count]"));
      await editor.command("View: Focus First Editor Group");
      await editor.shows(".view-lines", /% count/);
      await editor.command("Clear the Findings");
      await editor.command("View: Close All Editors");
      await editor.command("Profile This Program");
      await editor.shows(".markers-panel", /main.cu:5 stores[^]*\[Ln 5,/);
      await editor.command("View: Show Explorer");
      await editor.open("main.cu", /% count/);
      await page.keyboard.press("Control+Home");
      await page.keyboard.type("\n\n");
      await editor.shows(".markers-panel", /main.cu:5 stores[^]*\[Ln 7,/);
      const hotLine = page.locator(".view-line", { hasText: "% count" });
      const afterText = (spans) => spans.map((span) => span.ownerDocument.defaultView.getComputedStyle(span, "::after").content).join();
      await eventually(async () => assert.match(await hotLine.locator("span").evaluateAll(afterText), /▇+ [\d.]+ %/));
      const gutter = await page.locator(".editor-instance .glyph-margin").boundingBox();
      const hot = await hotLine.boundingBox();
      await page.mouse.click(gutter.x + gutter.width / 2, hot.y + hot.height / 2);
      await page.locator(".glyph-margin-widgets .codicon-debug-breakpoint").waitFor();
      await editor.screenshot("heat");
    });
  });

  testWith(REQUIRED_VARIABLES, "the Frame view lists a Vulkan frame, and a click on a pixel debugs it", () => {
    const folder = join(editor.home, "frame");
    mkdirSync(join(folder, ".vscode"), { recursive: true });
    const shaders = ["scene.vert", "scene.frag", "post.vert", "post.frag"];
    for (const name of ["scene.glsl", ...shaders]) copyFileSync(inRepository(`tests/shaders/${name}`), join(folder, name));
    for (const name of shaders) execFileSync("glslangValidator", ["-V", "-g", join(folder, name), "-o", join(folder, `${name}.spv`)]);
    execFileSync("g++", [inRepository("tests/shaders/draw.cpp"), "-lvulkan", "-o", join(folder, "draw")]);
    const configuration = {
      name: "draw", type: "warpstep", request: "launch", program: join(folder, "draw"), cwd: folder, args: shaders.map((name) => `${name}.spv`),
      env: { VK_DRIVER_FILES: "/usr/share/vulkan/icd.d/lvp_icd.x86_64.json" }, initCommands: ["set vulkan break_on_frame on"],
    };
    writeFileSync(join(folder, ".vscode/launch.json"), JSON.stringify({ configurations: [configuration] }));
    return editor.inFolder(folder, async () => {
      await editor.open("scene.frag", /discard/);
      await editor.startDebugging();
      await editor.shows(".pane", /frame has ended/i);
      await editor.command("Show the Frame");
      await editor.webviewsShow(/^0 vkCmdBeginRenderPass triangles as the driver's\n1 vkCmdDrawIndexed.*\n2 .*\n3 vkCmdDraw\(3.*\ncolor0 after row 3/m);
      await editor.clickInWebview("text=vkCmdDrawIndexed");
      await editor.webviewsShow(/^color0 image "scene <colour>" 64x64/m);
      // Each pixel is shown four times as large.
      await editor.clickInWebview(".picture img", { position: { x: 82, y: 122 } });
      await editor.isStoppedAt("main", line("discard", join(folder, "scene.frag")));
      await editor.webviewsShow(/^Pixel \(20, 30\)\n.*\n1 primitive 0 passed.*\n1 primitive 1 failed the depth test.*\n1 primitive 2 was discarded/m);
      await editor.shows(".debug-variables", /colour\s*=\s*\{x = 0.61/);
      await editor.screenshot("frame");
      await editor.clickInWebview("text=primitive 2 was discarded");
      await editor.shows(".debug-variables", /colour\s*=\s*\{x = 0, y = 0, z = 1, w = 0/);
    });
  });
});

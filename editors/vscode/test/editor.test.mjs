// Drives the packaged extension in real VS Code. Pictures go to `screenshots/`.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { copyFileSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { chromium } from "playwright-core";
import { inRepository, line, source, warpstep } from "./support.mjs";

const [server, browserPath] = [process.env.WARPSTEP_TEST_CODE_SERVER, process.env.WARPSTEP_TEST_CHROMIUM];
const skip = !(server && browserPath) && "WARPSTEP_TEST_CODE_SERVER and WARPSTEP_TEST_CHROMIUM name no programs";
const PATIENCE = 90_000;

/** The editor ignores keys until its parts have loaded, so each step is tried until it shows. */
async function eventually(step) {
  for (const end = Date.now() + PATIENCE; ; await new Promise((resolve) => setTimeout(resolve, 300))) {
    try {
      return await step();
    } catch (error) {
      if (Date.now() > end) throw error;
    }
  }
}

async function openEditor(context) {
  const home = mkdtempSync(join(tmpdir(), "warpstep-editor-"));
  const [folder, user] = ["project", "data/User"].map((name) => join(home, name));
  [folder, user].forEach((directory) => mkdirSync(directory, { recursive: true }));
  copyFileSync(source, join(folder, "both.cu"));
  const settings = { "warpstep.path": warpstep, "workbench.startupEditor": "none", "window.autoDetectColorScheme": true, "editor.minimap.enabled": false, "chat.disableAIFeatures": true, "workbench.secondarySideBar.defaultVisibility": "hidden", "debug.toolBarLocation": "docked" };
  writeFileSync(join(user, "settings.json"), JSON.stringify(settings));
  const env = { ...process.env, XDG_CONFIG_HOME: home, XDG_DATA_HOME: home, EXTENSIONS_GALLERY: "{}" };
  const places = ["--user-data-dir", join(home, "data"), "--extensions-dir", join(home, "extensions")];
  execFileSync(server, [...places, "--install-extension", inRepository("editors/vscode/warpstep.vsix")], { env });
  const options = ["--auth", "none", "--bind-addr", "127.0.0.1:0", "--disable-telemetry", "--disable-update-check", "--disable-workspace-trust"];
  const running = spawn(server, [...places, ...options], { env, detached: true, stdio: ["ignore", "pipe", "ignore"] });
  let log = "";
  running.stdout.on("data", (chunk) => (log += chunk));
  const browser = await chromium.launch({ executablePath: browserPath, args: ["--disable-gpu", "--disable-quic", "--disable-background-networking"] });
  context.after(async () => {
    await browser.close();
    process.kill(-running.pid, "SIGKILL");
    rmSync(home, { recursive: true, force: true, maxRetries: 5 });
  });
  const page = await browser.newPage({ viewport: { width: 1400, height: 860 }, colorScheme: "dark" });
  page.setDefaultTimeout(8000);
  await page.goto(`${await eventually(() => /http:\/\/127\.0\.0\.1:\d+\//.exec(log)[0])}?folder=${folder}`, { timeout: PATIENCE });
  return page;
}

test("F5 on a lone file, into the kernel, to another thread, and back", { skip }, async (context) => {
  const page = await openEditor(context);
  const picture = (name) => page.screenshot({ path: inRepository(`editors/vscode/screenshots/${name}.png`) });
  const shows = (selector, text) => eventually(async () => assert.match((await page.locator(selector).allInnerTexts()).join("\n"), text));
  const answer = async (prompt, text) => {
    await shows(".quick-input-widget", prompt);
    await page.locator(".quick-input-box input").fill(text);
    await page.keyboard.press("Enter");
  };
  const command = (title) =>
    eventually(async () => {
      await page.keyboard.press("Escape");
      await page.keyboard.press("F1");
      await page.locator(".quick-input-box input").fill(`>${title}`);
      await page.locator(".quick-input-list .monaco-list-row", { hasText: title }).first().click();
    });
  const isAt = (name, number) => shows(".debug-call-stack .monaco-list-row.selected", new RegExp(`^${name}\\s+both.cu\\s+${number}:`));
  /** The cells of the table in some webview that has this text. */
  const table = (text, check) =>
    eventually(async () => {
      const all = await Promise.all(page.frames().map((frame) => frame.locator("body", { hasText: text }).locator("tr").allInnerTexts()));
      check(all.flat().map((row) => row.trim().split(/\s+/).join(" ")));
    });

  try {
    await eventually(() => page.locator(".explorer-folders-view").getByText("both.cu").dblclick());
    await shows(".view-lines", /__global__/);
    await eventually(async () => {
      await page.locator(".view-lines").first().click();
      await page.keyboard.press("F5");
      await page.locator(".debug-call-stack").waitFor();
    });
    await isAt("main", "\\d+");
    await command("Go to Line");
    await answer(/line/i, `:${line("launch")}`);
    await page.keyboard.press("F9");
    await shows(".debug-breakpoints", new RegExp(`both.cu\\s+${line("launch")}`));
    await page.keyboard.press("F5");
    await isAt("main", line("launch"));
    await command("Debug: Step Into");
    await isAt("paint", line("begin"));

    await page.locator(".statusbar-item", { hasText: "thread (0,0,0)" }).click();
    await answer(/Valid: \(0,0,0\) to \(2,0,0\)/, "3");
    await answer(/resident block/, "1");
    await answer(/Valid: \(0,0,0\) to \(7,3,0\)/, "5,2");
    await shows(".statusbar", /block \(1,0,0\) thread \(5,2,0\)/);
    await command("Focus on Warp Watch View");
    for (let number = line("begin") + 1; number <= line("paint"); number++) {
      await page.keyboard.press("F10");
      await isAt("paint", number);
    }
    await shows(".debug-variables", /index\s*=\s*53\s+shade\s*=\s*15/);
    await table("thread", (rows) => assert.match(rows.join("\n"), /^index 32 33 .*\nshade 0 3 6 .* 0 3 -1 9 /m));

    // Text from the user or the program stays text.
    await command("Show as an Array");
    await answer(/An array/, "tile");
    await table("elements", (rows) => assert.equal(rows[0], "0 0 3 6 9 12 NaN 18 21"));
    await picture("dark");
    await page.emulateMedia({ colorScheme: "light" });
    await page.locator(".monaco-workbench.vs").waitFor();
    await command("Add to Warp Watch");
    await answer(/for each lane/, "x<y>0");
    await command("Add to Warp Watch");
    await answer(/for each lane/, "shade");
    await table("thread", (rows) => assert.match(rows.join("\n"), /^x<y>0× false /m));
    await picture("light");

    for (const number of [line("paint") - 1, line("paint") - 2, line("shade")]) {
      await page.getByRole("button", { name: "Step Back" }).first().click();
      await isAt("paint", number);
    }
    await shows(".debug-variables", /shade\s*=\s*<not yet assigned>/);
    await command("Why This Value?");
    await answer(/A variable/, "index");
    await eventually(async () => assert.match((await Promise.all(page.frames().map((frame) => frame.locator("p").allInnerTexts()))).join(), /blockIdx.x = 1/));
  } catch (error) {
    await picture("failure");
    throw error;
  }
});

// Runs real VS Code with the packaged extension, and drives it as a user would. Screenshots go to `screenshots/`.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { chromium } from "playwright-core";
import { inRepository, warpstep } from "./support.mjs";

const server = process.env.WARPSTEP_TEST_CODE_SERVER;
const browserPath = process.env.WARPSTEP_TEST_CHROMIUM;
export const REQUIRED_VARIABLES = ["WARPSTEP_TEST_CODE_SERVER", "WARPSTEP_TEST_CHROMIUM"];
const TIMEOUT_MS = Number(process.env.PATIENCE ?? 120_000);
const SETTINGS = {
  "workbench.startupEditor": "none",
  "workbench.secondarySideBar.defaultVisibility": "hidden",
  "window.autoDetectColorScheme": true,
  "editor.minimap.enabled": false,
  "chat.disableAIFeatures": true,
  "telemetry.telemetryLevel": "off",
  "debug.toolBarLocation": "docked",
  "debug.onTaskErrors": "showErrors",
  "terminal.integrated.gpuAcceleration": "off",
};

/** The editor ignores keys until its parts have loaded, so each step is retried until it succeeds. */
export async function eventually(step) {
  for (const end = Date.now() + TIMEOUT_MS; ; await new Promise((resolve) => setTimeout(resolve, 200))) {
    try {
      return await step();
    } catch (error) {
      if (Date.now() > end) throw error;
    }
  }
}

export class Editor {
  home = mkdtempSync(join(tmpdir(), "warpstep-editor-"));

  async start() {
    const { home } = this;
    for (const [scope, settings] of [["User", SETTINGS], ["Machine", { "warpstep.path": warpstep }]]) {
      mkdirSync(join(home, "data", scope), { recursive: true });
      writeFileSync(join(home, "data", scope, "settings.json"), JSON.stringify(settings));
    }
    // code-server needs the newer Node.js that is installed beside it.
    const env = { ...process.env, PATH: `${dirname(server)}:${process.env.PATH}`, XDG_CONFIG_HOME: home, XDG_DATA_HOME: home, EXTENSIONS_GALLERY: "{}" };
    const places = ["--user-data-dir", join(home, "data"), "--extensions-dir", join(home, "extensions")];
    execFileSync(server, [...places, "--install-extension", inRepository("editors/vscode/warpstep.vsix")], { env });
    const options = ["--auth", "none", "--bind-addr", "127.0.0.1:0", "--disable-telemetry", "--disable-update-check", "--disable-workspace-trust"];
    this.server = spawn(server, [...places, ...options], { env, detached: true, stdio: ["ignore", "pipe", "ignore"] });
    let log = "";
    this.server.stdout.on("data", (chunk) => (log += chunk));
    this.browser = await chromium.launch({ executablePath: browserPath, args: ["--disable-gpu", "--disable-quic", "--disable-background-networking"] });
    this.address = await eventually(() => /http:\/\/127\.0\.0\.1:\d+\//.exec(log)[0]);
  }

  async stop() {
    await this.browser?.close();
    if (this.server) process.kill(-this.server.pid, "SIGKILL");
    rmSync(this.home, { recursive: true, force: true, maxRetries: 5 });
  }

  /** Runs the steps in a window of their own. */
  async inFolder(folder, steps) {
    this.page = await this.browser.newPage({ viewport: { width: 1400, height: 900 }, colorScheme: "dark" });
    this.page.setDefaultTimeout(10_000);
    try {
      await this.page.goto(`${this.address}?folder=${encodeURIComponent(folder)}`, { timeout: TIMEOUT_MS });
      await steps(this.page);
    } catch (error) {
      await this.screenshot(`failure-${folder.split("/").pop()}`);
      throw error;
    } finally {
      await this.page.close();
    }
  }

  screenshot(name) {
    return this.page.screenshot({ path: inRepository(`editors/vscode/screenshots/${name}.png`), timeout: TIMEOUT_MS });
  }

  /** Waits until the text of the elements that `selector` picks matches. */
  shows(selector, text) {
    return eventually(async () => assert.match((await this.page.locator(selector).allInnerTexts()).join("\n").replaceAll("\u00a0", " "), text));
  }

  async open(file, text) {
    await eventually(() => this.page.locator(".explorer-folders-view").getByText(file, { exact: true }).dblclick());
    await this.shows(".view-lines", text);
  }

  async answer(prompt, text) {
    await this.shows(".quick-input-widget", prompt);
    await this.page.locator(".quick-input-box input").fill(text);
    await this.page.keyboard.press("Enter");
  }

  command(title) {
    return eventually(async () => {
      await this.page.keyboard.press("Escape");
      await this.page.keyboard.press("F1");
      await this.page.locator(".quick-input-box input").fill(`>${title}`);
      await this.page.locator(".quick-input-list .monaco-list-row", { hasText: title }).first().click();
    });
  }

  /** Until the editor has found its debuggers, F5 only opens their view. */
  startDebugging() {
    return eventually(async () => {
      await this.page.keyboard.press("F5");
      // The toolbar shows during a build, when a second F5 would start a second session.
      await this.page.locator('[id="status.debug"], .codicon-debug-stop:visible').first().waitFor({ timeout: 5000 });
    });
  }

  /** Waits until the program is stopped in this function, at this line. */
  async isStoppedAt(name, line) {
    await this.shows(".debug-call-stack .monaco-list-row", new RegExp(`^${name}\\s+\\w+\\.\\w+\\s+${line}:`, "m"));
    await this.shows(".statusbar", new RegExp(`Ln ${line},`));
  }

  /** Waits until a webview has this element, scrolled into its window. */
  isInView(selector) {
    return eventually(async () => {
      const places = await Promise.all(this.page.frames().slice(1).map((frame) => frame.locator(selector).evaluateAll((all) =>
        all.map((one) => one.getBoundingClientRect().right / one.ownerDocument.defaultView.innerWidth))));
      assert.ok(places.flat().some((place) => place > 0 && place <= 1), `${selector} ends at ${places.flat()} of its window's width`);
    });
  }

  /** Clicks an element of a webview. `options` are Playwright's. */
  clickInWebview(selector, options) {
    return eventually(async () => {
      const found = await Promise.all(this.page.frames().slice(1).map((frame) => frame.locator(selector).all()));
      await found.flat()[0].click(options);
    });
  }

  /** Waits until the rows and paragraphs of the webviews match. */
  webviewsShow(text) {
    return eventually(async () => {
      const all = await Promise.all(this.page.frames().slice(1).map((frame) => frame.locator("tr, p").allInnerTexts()));
      assert.match(all.flat().map((row) => row.trim().split(/\s+/).join(" ")).join("\n"), text);
    });
  }
}

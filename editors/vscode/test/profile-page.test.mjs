// Checks the profile's HTML page in Chromium, with a profile that was made on a real GPU.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { pathToFileURL } from "node:url";
import { gunzipSync } from "node:zlib";
import { ESLint } from "eslint";
import js from "@eslint/js";
import globals from "globals";
import { chromium } from "playwright-core";
import { inRepository, line, testWith, warpstep } from "./support.mjs";

/* global window, CanvasRenderingContext2D, requestAnimationFrame */

const executablePath = process.env.WARPSTEP_TEST_CHROMIUM;
const testInBrowser = (title, body) => testWith(["WARPSTEP_TEST_CHROMIUM"], title, body);
const scripts = inRepository("crates/analysis/profile/src/page");
const scratch = mkdtempSync(join(tmpdir(), "warpstep-page-"));
const recorded = () => JSON.parse(gunzipSync(readFileSync(inRepository("tests/hardware/profile.json.gz"))).toString());
const marked = (name) => line(name, inRepository("tests/programs/profiled.cu"));
let browser;

before(async () => (browser = executablePath ? await chromium.launch({ executablePath, args: ["--disable-background-networking"] }) : undefined));
after(async () => {
  await browser?.close();
  rmSync(scratch, { recursive: true });
});

/** Opens a profile's page. Any error, dialog or network request fails the test. */
async function open(context, profile) {
  const [json, html] = ["profile.json", "profile.html"].map((name) => join(scratch, name));
  writeFileSync(json, JSON.stringify(profile));
  execFileSync(warpstep, ["profile", "--output", html, json], { stdio: "pipe" });
  const page = await browser.newPage({ viewport: { width: 1400, height: 1000 } });
  const problems = [];
  page.setDefaultTimeout(120_000);
  page.on("pageerror", (error) => problems.push(error.message));
  page.on("console", (message) => problems.push(message.text()));
  page.on("dialog", (dialog) => problems.push(dialog.message()) && dialog.dismiss());
  page.on("request", (request) => request.isNavigationRequest() || problems.push(request.url()));
  context.after(() => page.close().then(() => assert.deepEqual(problems, [])));
  await page.goto(pathToFileURL(html).href);
  await page.waitForSelector("#timeline[data-view]");
  return page;
}

test("the page's scripts pass ESLint and strict type checks", async () => {
  const overrideConfig = [js.configs.recommended, { languageOptions: { sourceType: "script", globals: globals.browser } }];
  const results = await new ESLint({ cwd: scripts, overrideConfigFile: true, overrideConfig }).lintFiles(["*.js"]);
  assert.equal(results.length, 4);
  assert.deepEqual(results.flatMap((result) => result.messages.map(({ line, message }) => `${result.filePath}:${line}: ${message}`)), []);
  execFileSync(inRepository("editors/vscode/node_modules/.bin/tsc"), ["--project", scripts], { stdio: "inherit" });
});

testInBrowser("advice leads to its line, and the line to its PTX", async (context) => {
  const page = await open(context, recorded());
  await page.getByRole("button", { name: /stores with a stride of 4,096 bytes/ }).click();
  assert.equal(await page.textContent("#kernel-name"), "transpose_naive");
  assert.equal(await page.textContent("#source .chosen .number"), String(marked("transpose_naive")));
  assert.equal(await page.locator("#ptx .chosen", { hasText: "st.global" }).count(), 4);

  const heat = (text) => page.locator("#source tr[tabindex]", { hasText: text }).evaluate((row) => row.style.getPropertyValue("--share"));
  assert.deepEqual([await heat("= value;"), await heat("float value")], ["1", "0.125"]);
  await page.selectOption("#metric", "ideal_sectors");
  assert.equal(await heat("float value"), "1");
  await page.locator("#source tr", { hasText: "float value" }).press("Enter");
  assert.equal(await page.locator("#ptx .chosen", { hasText: "ld.global" }).count(), 4);

  // Transposes do no arithmetic.
  assert.equal(await page.locator("#roofline circle").count(), 3);
  await page.locator("#roofline circle", { hasText: "reduce_strided" }).dispatchEvent("click");
  assert.match(await page.textContent("#facts"), /FLOP\/s in fp32/);
  assert.equal(await page.textContent("#source .chosen .number"), String(marked("reduce_strided")));
});

testInBrowser("names and sources stay text", async (context) => {
  const markup = `</script><!--<img src=x onerror="alert(1)"> $& {data} &amp;\u2028`;
  const texts = new Set(["name", "kernel", "text", "function", "file", "message", "remedy", "detail", "precision"]);
  const profile = JSON.parse(JSON.stringify(recorded()), (key, value) => (texts.has(key) && value !== null ? markup + value : value));
  profile.sources = Object.fromEntries(Object.entries(profile.sources).map(([file, lines]) => [markup + file, lines.map((text) => markup + text)]));
  Object.assign(profile, { command: [markup], notes: [markup] });
  const page = await open(context, profile);
  for (const place of ["h1", "#advice button", "#kernels td", "#kernel-name", "#source td.code", "#ptx td.code", "#roofline title", "#totals td", "#notes li"]) {
    assert.ok((await page.locator(place).first().textContent()).startsWith(markup), place);
  }
  assert.deepEqual([await page.locator("img").count(), await page.locator("script").count()], [0, 2]);
});

testInBrowser("a frame's work does not grow with 100,000 launches, and each can be found", async (context) => {
  const profile = recorded();
  const labels = [
    { kind: "call", name: "cudaLaunchKernel", detail: "" },
    { kind: "kernel", name: "reduce_strided", detail: "" },
    { kind: "kernel", name: "reduce_atomic", detail: "the odd one" },
  ];
  const spans = (label, delay) => Array.from({ length: 100_000 }, (_, n) => [label(n), 4000 * n + delay, 2000, n + 1]);
  const tracks = [
    { name: "thread 1", spans: spans(() => 0, 0) },
    { name: "GPU 0, stream 7", spans: spans((n) => (n === 50_000 ? 2 : 1), 1000) },
  ];
  profile.timeline = { duration_ns: 400_004_000, labels, tracks, totals: [] };
  const page = await open(context, profile);
  const canvas = page.locator("#timeline");
  await canvas.evaluate(() => {
    const { fillRect } = CanvasRenderingContext2D.prototype;
    CanvasRenderingContext2D.prototype.fillRect = function (...edges) {
      window.boxes++;
      fillRect.apply(this, edges);
    };
  });
  const zoom = (element) => {
    window.boxes = 0;
    element.dispatchEvent(new window.KeyboardEvent("keydown", { key: "+" }));
    return new Promise((resolve) => requestAnimationFrame(() => resolve(window.boxes)));
  };
  await page.click("#fit");
  for (let step = 0; step < 30; step++) {
    const boxes = await canvas.evaluate(zoom);
    assert.ok(boxes > 0 && boxes < 2 * 1400, `${boxes} boxes at step ${step}`);
  }
  await canvas.click({ position: { x: 730, y: 57 } });
  assert.equal(await page.textContent("#span"), "reduce_atomic · the odd one · 2 µs, from 200.001 ms");
  assert.equal(await page.textContent("#kernel-name"), "reduce_atomic");
});

// Paths and small helpers that all tests share.
import assert from "node:assert/strict";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { fileURLToPath } from "node:url";

export const inRepository = (path) => fileURLToPath(new URL(`../../../${path}`, import.meta.url));
export const warpstep = process.env.WARPSTEP ?? inRepository("target/debug/warpstep");
export const source = inRepository("tests/programs/both.cu");
/** Returns the number of the line that ends in `// @name`. */
export const line = (name, path = source) => readFileSync(path, "utf8").split("\n").findIndex((text) => text.endsWith(`// @${name}`)) + 1;

/** Makes a folder that lasts as long as the test. */
export function scratch(context) {
  const folder = mkdtempSync(join(tmpdir(), "warpstep é "));
  context.after(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

/** Returns the names of the environment variables that are not set. */
export const unsetVariables = (names) => names.filter((name) => !process.env[name]);

/** Defines a test that needs the programs which these variables name. Without them it counts as skipped, and in CI it fails. */
export function testWith(names, title, body) {
  const reason = `${unsetVariables(names).join(" and ")} must name a program`;
  if (!unsetVariables(names).length) test(title, body);
  else if (process.env.CI) test(title, () => assert.fail(reason));
  else test(title, { skip: reason });
}

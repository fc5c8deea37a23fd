// Checks the custom requests and the line mapping from which the extension's views are made.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { bestMatch, lineMap, linesOf } from "../out/lineMap.js";
import { Client } from "./client.mjs";
import { inRepository, line, scratch, warpstep } from "./support.mjs";

const program = inRepository("tests/programs/views.cu");

/** Returns the client, and a function that sends one of the extension's requests in a frame. */
async function stopAt(context, name) {
  const client = new Client(context);
  const { threadId } = await client.startSession({ program, target: "virtual" }, () => client.breakAt([{ line: line(name, program) }], program));
  const frames = await client.frames(threadId);
  return [client, (request, frame, body) => client.request(`warpstep/${request}`, { frameId: frames[frame].id, ...body })];
}

test("Why and Warp Watch follow the selected frame", async (context) => {
  const [, inFrame] = await stopAt(context, "twice");
  for (const [frame, values] of [[1, ["100", "101"]], [0, ["200", "202"]]]) {
    assert.deepEqual((await inFrame("lanes", frame, { expressions: ["own"] })).rows[0].values.slice(0, 2), values);
    assert.equal((await inFrame("why", frame, { expression: "own" })).values[0].value, values[0]);
  }
});

test("Warp Watch is told which values are known", async (context) => {
  const [, inFrame] = await stopAt(context, "twice");
  const { lanes, rows } = await inFrame("lanes", 0, { expressions: ["own", "half_written[7]", "absent"] });
  assert.equal(lanes[0].state, "active");
  assert.deepEqual(rows.map(({ known }) => known[0]), [true, false, false]);
  for (const { values, known } of rows) assert.equal(values.length, known.length);
});

test("an array's summary covers all of it", async (context) => {
  const [, inFrame] = await stopAt(context, "twice");
  const page = (expression, index) => inFrame("elements", 1, { expression, index });
  const numbers = await page("numbers");
  assert.deepEqual([numbers.length, numbers.values.length], [400_000, 16_384]);
  assert.deepEqual(numbers.summary, { length: 400_000, nans: 1, firstNan: 399_000, unknown: 0, range: [0, 399_999] });
  const last = await page("numbers", 399_000);
  assert.deepEqual([last.values[399_000 - last.first], last.values.at(-1)], ["nan", "399999"]);
  assert.deepEqual((await page("numbers + 399998")).values, ["399998", "399999"]);

  const vectors = await page("vectors");
  assert.deepEqual([vectors.members, vectors.values.slice(4, 8)], [[".x", ".y", ".z", ".w"], ["5", "6", "nan", "8"]]);
  assert.deepEqual(vectors.summary, { length: 3, nans: 1, firstNan: 1, unknown: 0, range: [1, 12] });
  assert.deepEqual((await page("bytes")).values, ["0", "65", "200", "255", "10"]);
  const tooMany = await page("bytes[0]@1000000000");
  assert.deepEqual([tooMany.summary.length, tooMany.values[5]], [5, "<cannot be read>"]);
  const shared = await inFrame("elements", 0, { expression: "&half_written[3]" });
  assert.deepEqual([shared.length, shared.values.slice(0, 2), shared.summary.unknown], [5, ["206", "<not yet assigned>"], 4]);
  await assert.rejects(page("own"), /neither an array nor a pointer/);
});

test("arrays in a frame of the host", async (context) => {
  const [, inFrame] = await stopAt(context, "launch");
  const page = (expression) => inFrame("elements", 0, { expression });
  for (const expression of ["table", "numbers"]) assert.equal((await page(expression)).summary.firstNan, 399_000);
  assert.deepEqual((await page("corners")).values.slice(4, 8), ["5", "6", "nan", "8"]);
  assert.deepEqual((await page("text")).values, ["0", "65", "200", "255", "10"]);
  await assert.rejects(page("argv"), /not known; give one, as in argv\[0\]@COUNT/);
});

test("a check takes the configuration's arguments, folder and environment", (context) => {
  const cwd = scratch(context);
  writeFileSync(join(cwd, "env"), "A=1 # one\n");
  const configuration = { program: "sh", args: `-c 'echo "$A$B in $PWD"'`, cwd, envFile: "env", env: { B: "2" } };
  for (const place of [{}, { via: "env" }]) {
    const { stdout, stderr } = spawnSync(warpstep, ["dap", "--report", "check"], { input: JSON.stringify({ ...configuration, ...place }), encoding: "utf8" });
    assert.ok(stderr.includes(`12 in ${place.via ? "" : cwd}`), stderr);
    assert.deepEqual(JSON.parse(stdout).findings, []);
  }
});

test("a profile's lines are tracked through edits, except those that have changed", () => {
  const current = linesOf("// new\r\n  load();\r\nstore(2);\r\nwait();");
  assert.deepEqual([...lineMap(["load();", "store(1);", "wait();"], current)], [[1, 2], [3, 4]]);
});

test("a profile from elsewhere finds its files by their text", () => {
  const lines = ["void k() {", "load();", "store();", "}"];
  const sameName = { path: "/here/src/k.cu", lines: ["void other() {", "}"] };
  const edited = { path: "/here/moved/k.cu", lines: ["// new", ...lines] };
  assert.equal(bestMatch("/there/src/k.cu", lines, [sameName, edited]), edited);
  assert.equal(bestMatch("/there/src/k.cu", lines, [sameName]), undefined);
  assert.equal(bestMatch("/there/src/k.cu", undefined, [sameName, edited]), sameName);
  assert.equal(bestMatch("/there/src/k.cu", undefined, [edited]), undefined);
});

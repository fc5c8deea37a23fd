// Checks what the Debug Adapter Protocol's specification asks of each request.
import assert from "node:assert/strict";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { Client, GPU } from "./client.mjs";
import { inRepository, line } from "./support.mjs";

const program = inRepository("tests/programs/views.cu");
const at = (name) => line(name, program);

async function stopAt(context, name, launch = {}, capabilities = {}) {
  const client = new Client(context);
  Object.assign(client.capabilities, capabilities);
  await client.startSession({ program, ...launch }, () => client.breakAt([{ line: at(name) }], program));
  return client;
}

test("variables come whole or by the page, and their references expire at a stop", async (context) => {
  const client = await stopAt(context, "call");
  const reference = async (expression) => (await client.request("evaluate", { expression })).variablesReference;
  const all = await client.variables(await reference("numbers[0]@5000"));
  assert.deepEqual([Object.keys(all).length, all["[4999]"].value], [5000, "4999"]);
  assert.deepEqual(await client.variables(await reference("numbers[0]@5000"), { start: 6000 }), {});
  assert.deepEqual(Object.keys(await client.variables(await reference("vectors[1]"), { start: 1, count: 2 })), ["y", "z"]);
  await assert.rejects(client.variables(await reference("numbers[0]@1000000000")), /At most 262144 elements/);

  const [{ id: frameId }] = await client.frames();
  const stale = await client.scope();
  await client.requestUntil("stopped", "stepIn");
  for (let count = 0; count < 10; count++) await client.scope();
  await assert.rejects(client.variables(stale), /earlier stop/);
  const { message, body } = await client.failingRequest("scopes", { frameId });
  assert.match(message, /earlier stop/);
  assert.equal(body.error.format, message);
});

test("lines, columns and paths are written the editor's way", async (context) => {
  const client = new Client(context);
  const uri = pathToFileURL(program).href;
  client.capabilities = { linesStartAt1: false, columnsStartAt1: false, pathFormat: "uri" };
  await client.startSession({ program }, () => client.request("setBreakpoints", { source: { path: uri }, lines: [at("call") - 1] }));
  const [{ line, column, source }] = await client.frames();
  assert.deepEqual([line, column, source.path], [at("call") - 1, 0, uri]);
  assert.match((await client.request("source", { source, sourceReference: 0 })).content, /__global__ void look/);
  const { targets } = await client.request("completions", { text: "first\nprint 𝑥+vec more", line: 1, column: 12 });
  assert.deepEqual(targets, [{ label: "vectors", length: 3 }]);
});

test("memory that is partly there", async (context) => {
  const client = await stopAt(context, "call", { target: "virtual" }, { supportsInvalidatedEvent: true });
  const pointer = async (expression) => ({ memoryReference: (await client.request("evaluate", { expression })).memoryReference });
  const long = await client.request("readMemory", { ...(await pointer("numbers")), count: 1_500_000 });
  assert.deepEqual([Buffer.from(long.data, "base64").length, long.unreadableBytes], [1_500_000, undefined]);
  const bytes = await pointer("bytes");
  const before = await client.request("readMemory", { ...bytes, offset: -3, count: 100 });
  assert.deepEqual([before.data, before.unreadableBytes], ["", 3]);

  const write = { ...bytes, offset: 3, data: Buffer.from([1, 2, 3]).toString("base64") };
  await assert.rejects(client.request("writeMemory", write), /nothing was written/);
  assert.match(await client.value("bytes[3]"), /^255/);
  const [written] = await Promise.all([client.request("writeMemory", { ...write, allowPartial: true }), client.waitForEvent("invalidated")]);
  assert.deepEqual(written, { offset: 3, bytesWritten: 2 });
  assert.match(await client.value("bytes[4]"), /^2 /);
  await client.requestUntil("invalidated", "evaluate", { expression: "own = 5", context: "repl" });
  assert.equal(await client.value("own"), "5");
});

test("memory is read on the host or the GPU, whichever gave the address", async (context) => {
  const client = await stopAt(context, "launch");
  const text = (await client.request("evaluate", { expression: "&text[0]" })).memoryReference;
  await client.breakAt([{ line: at("call") }], program);
  await client.requestUntil("stopped", "continue");
  assert.equal(await client.value("own"), "100");
  assert.equal((await client.request("readMemory", { memoryReference: text, count: 3 })).data, Buffer.from([0, 65, 200]).toString("base64"));
});

test("terminate lets the program's handler run, and is followed by its exit code", async (context) => {
  const SIGTERM = 15;
  const cases = [["call", { args: ["handle"] }, 7], ["launch", { args: ["handle"] }, 7], ["call", { args: ["handle"], via: "env" }, 7], ["launch", {}, 128 + SIGTERM]];
  for (const [place, launch, code] of cases) {
    const client = await stopAt(context, place, launch);
    const [{ exitCode }] = await Promise.all([client.requestUntil("exited", "terminate"), client.waitForEvent("terminated")]);
    assert.deepEqual([exitCode, client.output.includes("goodbye")], [code, code === 7]);
  }
});

test("a program that ignores terminate can still be debugged", async (context) => {
  const client = await stopAt(context, "call", { args: ["ignore"] });
  await client.resumeAndWait("terminate", {});
  assert.equal((await client.failingRequest("evaluate", { expression: "1" })).message, "notStopped");
  assert.equal((await client.requestUntil("stopped", "pause")).reason, "pause");
});

test("the console's commands can be paused, and a cancel that names nothing stops nothing", async (context) => {
  const client = new Client(context);
  await client.startSession({ program: inRepository("tests/programs/endless.cu"), breakOnLaunch: true });
  const reasons = [];
  client.on("stopped", ({ body }) => reasons.push(body.reason));
  for (const expression of ["continue", "continue 2", "stepi 1000000000"]) {
    await client.requestUntil("continued", "evaluate", { expression, context: "repl" });
    for (const body of [{}, { progressId: "1" }]) await client.request("cancel", body);
    await new Promise((resolve) => setTimeout(resolve, 200));
    assert.deepEqual(reasons, []);
    await client.requestUntil("stopped", "pause", { threadId: GPU });
    assert.deepEqual(reasons.splice(0), ["pause"]);
  }
  await client.requestUntil("terminated", "evaluate", { expression: "`kill", context: "repl" });
});

test("a step past the kernel's end stops in the host, with the history kept", async (context) => {
  const client = await stopAt(context, "end", { target: "virtual" });
  const { threadId } = await client.requestUntil("stopped", "next");
  const main = (await client.frames(threadId)).find(({ name }) => name === "main");
  assert.ok([at("wait"), at("wait") + 1].includes(main.line), `it is at line ${main.line}`);
  assert.equal((await client.requestUntil("stopped", "stepBack", { threadId })).threadId, GPU);
  assert.equal(await client.value("own"), "100");
});

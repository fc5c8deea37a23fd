// Whole debugging sessions through `warpstep dap`, one for each group of features.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { gunzipSync } from "node:zlib";
import { Client, GPU } from "./client.mjs";
import { inRepository, line, scratch, warpstep } from "./support.mjs";

test("from the launch to the locals", async (context) => {
  const client = new Client(context);
  const stop = await client.startSession({}, () => client.breakAt([{ line: line("paint"), condition: "index == 53" }]));
  assert.deepEqual([stop.reason, stop.threadId, stop.hitBreakpointIds], ["breakpoint", GPU, [1]]);
  assert.deepEqual((await client.request("threads")).threads, [{ id: GPU, name: "GPU: block (1,0,0), thread (5,2,0)" }]);
  assert.equal((await client.frames())[0].line, line("paint"));
  const locals = await client.variables(await client.scope());
  assert.deepEqual([locals.x.value, locals.y.value, locals.shade.value], ["5", "2", "15"]);
  const { offsets } = await client.variables(locals.scale.variablesReference);
  assert.equal(offsets.indexedVariables, 3);
  const page = await client.variables(offsets.variablesReference, { filter: "indexed", start: 1, count: 1 });
  assert.deepEqual(Object.values(page).map(({ evaluateName, value }) => [evaluateName, value]), [["scale.offsets[1]", "20"]]);
  await client.request("setVariable", { variablesReference: await client.scope(), name: "shade", value: "x + 100" });
  assert.equal(await client.value("shade", "hover"), "105");
});

test("from main into the kernel, and back in time", async (context) => {
  const client = new Client(context);
  const entry = await client.startSession({ stopAtEntry: true }, () => client.breakAt([{ line: line("launch") }]));
  assert.equal(entry.reason, "entry");
  const { threadId } = await client.requestUntil("stopped", "continue");
  const { scale } = await client.variables(await client.scope(threadId));
  assert.equal((await client.variables(scale.variablesReference)).factor.value, "3");
  assert.equal((await client.requestUntil("stopped", "stepIn", { threadId })).threadId, GPU);
  assert.deepEqual((await client.frames()).map((frame) => [frame.name, frame.line]), [["paint", line("begin")], ["main [at the launch]", line("launch")]]);
  for (const command of ["next", "next", "next", "stepBack"]) await client.requestUntil("stopped", command);
  assert.equal((await client.frames())[0].line, line("shade"));
  await client.requestUntil("stopped", "warpstep/focus", { block: [0, 0, 0], thread: [5, 2, 0] });
  assert.equal(await client.value("index"), "21");
  await assert.rejects(client.request("warpstep/focus", { block: [9, 0, 0], thread: [0, 0, 0] }), /not resident/);
  const { rows } = await client.request("warpstep/lanes", { expressions: ["y"] });
  assert.deepEqual(rows[0].values, Array.from({ length: 32 }, (_, lane) => String(lane >> 3)));
});

test("function, log, hit-count, data and instruction breakpoints", async (context) => {
  const client = new Client(context);
  const path = inRepository("tests/programs/history.cu");
  const at = (name) => line(name, path);
  await client.startSession({ program: path }, async () => {
    await client.request("setFunctionBreakpoints", { breakpoints: [{ name: "consume" }] });
    await client.breakAt([{ line: at("tile"), logMessage: "100% of {i}: {in[i] * 0.5}", condition: "i == 7" }, { line: at("sum"), hitCondition: "3" }], path);
  });
  assert.match(client.output, /100% of 7: 3.5\n/);
  await client.requestUntil("stopped", "continue");
  assert.equal(await client.value("k"), "2");
  await client.breakAt([], path);
  const { dataId } = await client.request("dataBreakpointInfo", { name: "middle[i]" });
  await client.request("setFunctionBreakpoints", { breakpoints: [] });
  await client.request("setDataBreakpoints", { breakpoints: [{ dataId }] });
  assert.equal((await client.requestUntil("stopped", "reverseContinue")).reason, "data breakpoint");
  const [{ name, instructionPointerReference }] = await client.frames();
  assert.equal(name, "produce");
  const { instructions } = await client.request("disassemble", { memoryReference: instructionPointerReference, instructionOffset: -200, instructionCount: 202 });
  assert.deepEqual([instructions.length, instructions[0].presentationHint], [202, "invalid"]);
  assert.match(instructions[200].instruction, /^st\./);
  await client.request("setInstructionBreakpoints", { breakpoints: [{ instructionReference: instructions[198].address }] });
  await client.requestUntil("stopped", "reverseContinue");
  await client.requestUntil("stopped", "stepIn", { threadId: GPU, granularity: "instruction" });
  assert.equal((await client.frames())[0].instructionPointerReference, instructions[199].address);
  assert.ok("%r1" in (await client.variables(await client.scope(GPU, 1))));
});

test("a breakpoint with the hit count == N stops once in each run", async (context) => {
  const client = new Client(context);
  await client.startSession({}, () => client.breakAt([{ line: line("paint"), condition: "index % 32 == 0", hitCondition: "== 2" }]));
  const second = await client.value("index");
  assert.notEqual(second, "0");
  await client.requestUntil("stopped", "restart", {});
  assert.equal(await client.value("index"), second);
  client.on("stopped", () => assert.fail("the breakpoint stopped again"));
  await client.requestUntil("exited", "continue");
});

test("memory, and the console", async (context) => {
  const client = new Client(context);
  await client.startSession({}, () => client.breakAt([{ line: line("paint") }]));
  const { memoryReference } = await client.request("evaluate", { expression: "pixels" });
  await client.requestUntil("stopped", "writeMemory", { memoryReference, offset: 380, data: "BwAAAA==" });
  const read = await client.request("readMemory", { memoryReference, offset: 380, count: 10 });
  assert.deepEqual([read.data, read.unreadableBytes], ["BwAAAA==", 6]);
  await client.requestUntil("stopped", "evaluate", { expression: "cuda block 2 thread (1,1,0)", context: "repl" });
  assert.equal(await client.value("x", "repl"), "1");
  assert.match(await client.value("info cuda kernels", "repl"), /paint/);
  assert.match(await client.value("`print index", "repl"), /= 73$/);
  assert.deepEqual((await client.request("completions", { text: "print sha", column: 10 })).targets, [{ label: "shade", length: 3 }]);
  const { values, columns } = await client.request("warpstep/elements", { expression: "tile" });
  assert.deepEqual([values.length, columns, values[5]], [32, 8, "nan"]);
});

test("faults, failed calls and findings", async (context) => {
  const program = inRepository("tests/programs/bugs/ramp_tail.cu");
  const cases = [
    [{ program }, "faults", /illegal address/],
    [{ program }, "findings", /out-of-bounds/],
    [{ args: "fail" }, "api", /cudaSetDevice failed/],
  ];
  for (const [launch, filter, text] of cases) {
    const client = new Client(context);
    const { reason, threadId } = await client.startSession(launch, () => client.request("setExceptionBreakpoints", { filters: [filter] }));
    assert.equal(reason, "exception");
    assert.match((await client.request("exceptionInfo", { threadId })).description, text);
  }
});

test("a kernel that never ends takes a breakpoint, and a pause", async (context) => {
  const client = new Client(context);
  const program = inRepository("tests/programs/endless.cu");
  await client.startSession({ program, breakOnLaunch: true });
  const { line } = (await client.frames())[0];
  const answered = client.sequence;
  await client.resumeAndWait();
  await client.request("cancel", { requestId: answered });
  assert.equal((await client.breakAt([{ line, condition: "threadIdx.x > 5000" }], program)).breakpoints[0].verified, true);
  assert.equal((await client.requestUntil("stopped", "pause")).reason, "pause");
  await client.requestUntil("terminated", "terminate");
});

test("restart, and a cancelled search of the past", async (context) => {
  const client = new Client(context);
  await client.startSession({}, () => client.breakAt([{ line: line("paint") }]));
  await client.request("setVariable", { variablesReference: await client.scope(), name: "shade", value: "9" });
  await client.requestUntil("stopped", "restart");
  assert.equal(await client.value("shade"), "0");
  assert.equal((await client.requestUntil("progressStart", "warpstep/why", { expression: "index" })).cancellable, true);
  // This cancels the request that follows it.
  await client.request("cancel", { requestId: client.sequence + 1 });
  await assert.rejects(client.request("warpstep/why", { expression: "index" }), /cancelled/);
  assert.equal(await client.value("index"), "0");
});

test("the program's output, environment and exit code", async (context) => {
  const client = new Client(context);
  const directory = scratch(context);
  writeFileSync(join(directory, "env"), "\ufeff# set\r\nA=1 # one\r\nexport D='# 4' # four\r\n\r\nunset HOME\r\n");
  const launch = { program: "sh", args: ["-c", 'echo "$A$B$C$D$HOME $PWD"; exit 3'], cwd: directory, envFile: "env", env: { B: "2" }, environment: [{ name: "C", value: "3" }] };
  assert.equal((await client.startSession(launch, undefined, "exited")).exitCode, 3);
  assert.equal(client.output, `123# 4 ${directory}\n`);
});

test("on another machine", async (context) => {
  const client = new Client(context);
  await client.startSession({ via: "env" }, () => client.breakAt([{ line: line("paint"), condition: "index == 53" }]));
  assert.equal((await client.variables(await client.scope())).shade.value, "15");
  await client.requestUntil("exited", "continue");
  assert.match(client.output, /41 21/);
});

test("a core dump", async (context) => {
  const client = new Client(context);
  const core = join(scratch(context), "core");
  writeFileSync(core, gunzipSync(readFileSync(inRepository("tests/hardware/crash.core.gz"))));
  assert.equal((await client.startSession({ core }, undefined, "stopped", "attach")).reason, "exception");
  assert.deepEqual((await client.frames()).slice(1).map(({ name, line }) => [name, line]), [["put", 10], ["spread", 16], ["crash", 27]]);
});

test("attaching to a run", async (context) => {
  const run = spawn(warpstep, ["run", "--target", "virtual", "sh", "-c", "echo ready; exec cat"], { stdio: ["pipe", "pipe", "inherit"] });
  await once(run.stdout, "data");
  const client = new Client(context);
  assert.equal((await client.startSession({ processId: run.pid }, undefined, "stopped", "attach")).reason, "pause");
  await client.disconnect();
  run.stdin.end();
  assert.deepEqual(await once(run, "exit"), [0, null]);
});

test("bad messages get errors, and the server goes on", async () => {
  const server = spawn(warpstep, ["dap"]);
  const frame = (text) => `Content-Length: ${Buffer.byteLength(text)}\r\n\r\n${text}`;
  const request = (command, body = null) => frame(JSON.stringify({ seq: 1, type: "request", command, arguments: body }));
  const messages = [
    [frame("{]"), false],
    [frame("[1]"), false],
    ["Content-Length: 99999999999\r\n\r\n", false],
    [request("threads"), false],
    [request("initialize"), true],
    [request("initialize"), false],
    [request("next"), false],
    [request("absent"), false],
    [request("launch", { program: 7 }), false],
    [request("launch", { program: "/absent" }), false],
    [request("variables", { variablesReference: -1 }), false],
    [request("launch", { program: "true", target: "virtual" }), true],
    [request("stackTrace", { threadId: 0 }), false],
  ];
  server.stdin.end(messages.map(([message]) => message).join(""));
  const answers = (await server.stdout.toArray()).join("").split(/Content-Length: \d+\r\n\r\n/).slice(1).map((text) => JSON.parse(text));
  const successes = answers.filter(({ type }) => type === "response").map(({ success }) => success);
  assert.deepEqual(successes, messages.map(([, success]) => success));
});

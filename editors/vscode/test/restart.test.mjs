// Checks starting a program, and restarting it after the program or its configuration has changed.
import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { Client, GPU, target } from "./client.mjs";
import { inRepository, line, scratch, source, warpstep } from "./support.mjs";

/** The kernel is on line 2, and its launch on line 5 plus the padding. */
const programText = (value, padding = 0) => `#include <cstdio>
__global__ void put(int given) { printf("kernel %d\\n", given); }
${"\n".repeat(padding)}int main(int argc, char **argv) {
    int value = ${value};
    put<<<1, 1>>>(value);
    cudaDeviceSynchronize();
    int major;
    cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0);
    printf("host %s %s %d\\n", argv[1], getenv("WORD"), major);
}
`;

test("a restart rebuilds a .cu file, and takes the whole new configuration", async (context) => {
  const client = new Client(context);
  const program = join(scratch(context), "k.CU");
  writeFileSync(program, programText(1));
  let ids;
  const first = await client.startSession({ program, args: ["old"] }, async () => {
    ids = (await client.breakAt([{ line: 5 }], program)).breakpoints.map(({ id }) => id);
  });
  assert.deepEqual([await client.value("value"), first.hitBreakpointIds], ["1", ids]);
  await client.value("break put", "repl");

  writeFileSync(program, programText("absent"));
  const { message } = await client.failingRequest("restart", {});
  assert.match(client.output + message, /k.CU\(4\): error/);
  assert.equal(await client.value("value"), "1");

  writeFileSync(program, programText(2));
  const second = await client.requestUntil("stopped", "restart", { arguments: { program, target: "virtual", arch: "sm_80", args: ["new"], env: { WORD: "too" } } });
  assert.deepEqual([await client.value("value"), second.hitBreakpointIds], ["2", ids]);
  assert.equal((await client.requestUntil("stopped", "continue")).threadId, GPU);
  await client.requestUntil("exited", "continue");
  assert.match(client.output, /kernel 2\nhost new too 8\n/);
});

test("a restart after make has the new host lines", async (context) => {
  const client = new Client(context);
  const folder = scratch(context);
  const [file, program] = ["k.cu", "k"].map((name) => join(folder, name));
  const nvcc = /^nvcc: (\/.*)$/m.exec(spawnSync(warpstep, ["doctor"], { encoding: "utf8" }).stdout)[1];
  const build = (text) => {
    writeFileSync(file, text);
    execFileSync(nvcc, ["-g", "-G", file, "-o", program, "-L", join(dirname(nvcc), "../lib")]);
  };
  build(programText(1));
  await client.startSession({ program }, () => client.breakAt([{ line: 5 }], file));
  build(programText(2, 20));
  await client.breakAt([{ line: 25 }], file);
  for (const [command, body] of [["evaluate", { expression: "`run", context: "repl" }], ["restart", {}]]) {
    const { threadId } = await client.requestUntil("stopped", command, body);
    const [{ name, line }] = await client.frames(threadId);
    assert.deepEqual([name, line, await client.value("value")], ["main", 25, "2"]);
  }
});

test("a restart counts hits anew, here and on another machine", async (context) => {
  for (const place of [{}, { via: "env" }]) {
    const client = new Client(context);
    await client.startSession(place, () => client.breakAt([{ line: line("paint"), condition: "index % 32 == 0", hitCondition: "2" }]));
    const second = await client.value("index");
    assert.notEqual(second, "0");
    for (const body of [{}, { arguments: { program: source, target, ...place, args: ["other"] } }]) {
      await client.requestUntil("stopped", "restart", body);
      assert.equal(await client.value("index"), second);
    }
  }
});

test("a fault still stops after a restart, in an editor that sets no exception filters", async (context) => {
  const client = new Client(context);
  const program = inRepository("tests/programs/bugs/ramp_tail.cu");
  assert.equal((await client.startSession({ program })).reason, "exception");
  const changed = { arguments: { program, target, env: { WORD: "new" } } };
  assert.equal((await client.requestUntil("stopped", "restart", changed)).reason, "exception");
});

test("only a breakpoint in the program replaces the stop in main", async (context) => {
  const sameName = join(scratch(context), "both.cu");
  writeFileSync(sameName, programText(1, 40));
  for (const [path, reason] of [[sameName, "entry"], [source, "breakpoint"]]) {
    const client = new Client(context);
    assert.equal((await client.startSession({ stopAtEntry: "auto" }, () => client.breakAt([{ line: line("paint") }], path))).reason, reason);
  }
});

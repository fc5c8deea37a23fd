// Checks that the editor sees each rank, and sources that have moved.
import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { copyFileSync, rmSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { Client } from "./client.mjs";
import { inRepository, line, scratch, warpstep } from "./support.mjs";

const source = inRepository("tests/programs/ranks.cu");

function build(file, folder) {
  const nvcc = /^nvcc: (\/.*)$/m.exec(spawnSync(warpstep, ["doctor"], { encoding: "utf8" }).stdout)[1];
  const program = join(folder, "ranks");
  execFileSync(nvcc, ["-g", "-G", file, "-o", program, "-L", join(dirname(nvcc), "../lib")]);
  return program;
}

test("each rank has its GPU thread, with its own stack and steps", async (context) => {
  const client = new Client(context);
  const args = ["-c", 'for r in 1 0; do RANK=$r WORLD_SIZE=2 "$0" & done; wait', build(source, scratch(context))];
  const stop = await client.startSession({ program: "/bin/sh", args }, () => client.breakAt([{ line: line("store", source) }], source));
  const gpus = (await client.request("threads")).threads.filter(({ name }) => /^Rank .*GPU/.test(name));
  assert.deepEqual(gpus.map(({ name }) => name), [0, 1].map((rank) => `Rank ${rank}, GPU: block (0,0,0), thread (0,0,0)`));
  assert.equal(stop.threadId, gpus[0].id);
  assert.equal((await client.variables(await client.scope(gpus[1].id))).factor.value, "3");
  assert.equal((await client.requestUntil("stopped", "next", { threadId: gpus[1].id })).threadId, gpus[1].id);
  assert.equal((await client.frames(gpus[0].id))[0].line, line("store", source));
  assert.equal((await client.frames(gpus[1].id))[0].line, line("add", source));
  await client.requestUntil("exited", "continue", { threadId: gpus[0].id });
  assert.match(client.output, /rank 1 has 94/);
});

test("frames and breakpoints follow set substitute-path", async (context) => {
  const client = new Client(context);
  const [old, moved] = [scratch(context), scratch(context)];
  [old, moved].forEach((folder) => copyFileSync(source, join(folder, "ranks.cu")));
  const program = build(join(old, "ranks.cu"), old);
  rmSync(join(old, "ranks.cu"));
  const initCommands = [`set substitute-path "${old}" "${moved}"`];
  await client.startSession({ program, initCommands }, () => client.breakAt([{ line: line("store", source) }], join(moved, "ranks.cu")));
  assert.equal((await client.frames())[0].source.path, join(moved, "ranks.cu"));
});

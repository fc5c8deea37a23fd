import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";

export const inRepository = (path) => fileURLToPath(new URL(`../../../${path}`, import.meta.url));
export const warpstep = process.env.WARPSTEP ?? inRepository("target/debug/warpstep");
export const source = inRepository("tests/programs/both.cu");
/** The number of the line that ends in `// @name`. */
export const line = (name, path = source) => readFileSync(path, "utf8").split("\n").findIndex((text) => text.endsWith(`// @${name}`)) + 1;

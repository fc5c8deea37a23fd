// Follows a profile's lines into a file that has been edited since, or that was built on another machine.
import { diffArrays } from "diff";

const PATIENCE_MS = 500;
/** A file with less of the profiled text in it is another file of the same name. */
const LEAST_LIKENESS = 0.5;

export const linesOf = (text: string): string[] => text.split(/\r\n|\r|\n/);

/** For each old line that is unchanged but for its indentation, its number now. Both count from 1. */
export function lineMap(old: string[], now: string[]): Map<number, number> {
  const trimmed = (lines: string[]): string[] => lines.map((line) => line.trim());
  const map = new Map<number, number>();
  let oldLine = 1;
  let newLine = 1;
  for (const { added, removed, count } of diffArrays(trimmed(old), trimmed(now), { timeout: PATIENCE_MS }) ?? []) {
    if (!added && !removed) for (let index = 0; index < count; index++) map.set(oldLine + index, newLine + index);
    if (!added) oldLine += count;
    if (!removed) newLine += count;
  }
  return map;
}

/** The share of the old lines that are still there. Blank lines and lone braces are in every file, so they do not count. */
function likeness(old: string[], now: string[]): number {
  const kept = lineMap(old, now);
  const telling = old.flatMap((line, index) => (/\w/.test(line) ? [index + 1] : []));
  return telling.filter((line) => kept.has(line)).length / (telling.length || 1);
}

/** How many names two paths have in common at their ends. */
function commonEnding(one: string, other: string): number {
  const names = other.split("/").reverse();
  return [...one.split("/").reverse(), null].findIndex((name, index) => name !== names[index]);
}

export interface SourceFile {
  path: string;
  lines: string[];
}

/** Which of the files of its name a profiled file is. Without its text, the folder's name must agree too. */
export function bestMatch(path: string, lines: string[] | undefined, candidates: SourceFile[]): SourceFile | undefined {
  const scored = candidates.map((file) => ({ file, alike: lines ? likeness(lines, file.lines) : 0, ending: commonEnding(path, file.path) }));
  const [best, second] = scored
    .filter(({ alike, ending }) => (lines ? alike >= LEAST_LIKENESS : ending >= 2))
    .sort((a, b) => b.alike - a.alike || b.ending - a.ending);
  const isTied = second?.alike === best?.alike && second?.ending === best?.ending;
  return isTied && !lines ? undefined : best?.file;
}

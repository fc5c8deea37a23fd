// Maps a profile's line numbers to those of a file that has been edited since, or that was built on another machine.
import { diffArrays } from "diff";

const DIFF_TIMEOUT_MS = 500;
/** A file with less of the profiled text in it is another file of the same name. */
const MIN_SIMILARITY = 0.5;

export const linesOf = (text: string): string[] => text.split(/\r\n|\r|\n/);

/** Maps each old line that is unchanged, except for its indentation, to its current number. Both count from 1. */
export function lineMap(old: string[], current: string[]): Map<number, number> {
  const trimmed = (lines: string[]): string[] => lines.map((line) => line.trim());
  const map = new Map<number, number>();
  let oldLine = 1;
  let newLine = 1;
  for (const { added, removed, count } of diffArrays(trimmed(old), trimmed(current), { timeout: DIFF_TIMEOUT_MS }) ?? []) {
    if (!added && !removed) for (let index = 0; index < count; index++) map.set(oldLine + index, newLine + index);
    if (!added) oldLine += count;
    if (!removed) newLine += count;
  }
  return map;
}

/** Returns the share of the old lines that remain. Blank lines and lone braces are in every file, so they do not count. */
function similarity(old: string[], current: string[]): number {
  const kept = lineMap(old, current);
  const significant = old.flatMap((line, index) => (/\w/.test(line) ? [index + 1] : []));
  return significant.filter((line) => kept.has(line)).length / (significant.length || 1);
}

/** Returns how many components two paths have in common at their ends. */
function commonSuffixLength(one: string, other: string): number {
  const names = other.split(/[\\/]/).reverse();
  return [...one.split(/[\\/]/).reverse(), null].findIndex((name, index) => name !== names[index]);
}

export interface SourceFile {
  path: string;
  lines: string[];
}

/** Picks the candidate that is a profiled file. If the profile lacks the file's text, the folder's name must agree. */
export function bestMatch(path: string, lines: string[] | undefined, candidates: SourceFile[]): SourceFile | undefined {
  const scored = candidates.map((file) => ({ file, score: lines ? similarity(lines, file.lines) : 0, suffix: commonSuffixLength(path, file.path) }));
  const [best, second] = scored
    .filter(({ score, suffix }) => (lines ? score >= MIN_SIMILARITY : suffix >= 2))
    .sort((a, b) => b.score - a.score || b.suffix - a.suffix);
  const isTied = second?.score === best?.score && second?.suffix === best?.suffix;
  return isTied && !lines ? undefined : best?.file;
}

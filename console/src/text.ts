// Names and values as SQL spells them, and numbers as people read them.

import type { Cell } from "./api";

export type Path = readonly [database: string, schema: string, table: string];

export const quote = (...parts: readonly string[]): string =>
  parts.map((part) => `"${part.replaceAll('"', '""')}"`).join(".");

export const literal = (text: string): string => `'${text.replaceAll("'", "''")}'`;

const keywords = new Set<string>();

export function learnKeywords(words: string[]): void {
  for (const word of words) keywords.add(word.toLowerCase());
}

/** For SQL that the user sees: with quotes only where they may be needed. */
export const spell = (...parts: readonly string[]): string =>
  parts.map((part) => (/^[a-z_][a-z0-9_]*$/.test(part) && !keywords.has(part) ? part : quote(part))).join(".");

type Amount = Cell | number | undefined;

export const count = (amount: Amount): string => (amount == null ? "" : Number(amount).toLocaleString("en"));

export const counted = (amount: Amount, noun: string): string =>
  `${count(amount)} ${noun}${Number(amount) === 1 ? "" : "s"}`;

export function bytes(amount: Amount): string {
  if (amount == null) return "";
  const power = Math.min(5, Math.floor(Math.log2(Math.max(1, Number(amount))) / 10));
  const scaled = Number(amount) / 1024 ** power;
  return `${Number(scaled.toFixed(scaled < 10 ? 1 : 0))} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

export function duration(milliseconds: Amount): string {
  if (milliseconds == null) return "";
  const amount = Number(milliseconds);
  const units = [
    [86_400_000, "d"],
    [3_600_000, "h"],
    [60_000, "min"],
    [1000, "s"],
  ] as const;
  const [length, unit] = units.find(([length]) => amount >= length) ?? [1, "ms"];
  return `${Number((amount / length).toFixed(amount / length < 10 ? 1 : 0))} ${unit}`;
}

/** In the browser's zone. */
export const moment = (time: Amount): string => (time == null ? "" : new Date(time).toLocaleString("sv"));

export const messageOf = (error: unknown): string => (error instanceof Error ? error.message : String(error));

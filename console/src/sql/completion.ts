// The schemas, tables and columns that fit at the cursor.

import type { Completion, CompletionSource } from "@codemirror/autocomplete";
import type { Standing } from "../api";
import { columns, databases, relations, schemas } from "../catalog";
import { quote, spell } from "../text";

const PART = String.raw`(?:"(?:[^"]|"")+"|[\p{L}_][\p{L}\p{N}_$]*)`;
const NAME = String.raw`${PART}(?:\.${PART}){0,2}`;
const TYPED = new RegExp(String.raw`((?:${PART}\.){0,3})([\p{L}\p{N}_$]*)$`, "u");
const LEAD = String.raw`\b(?:from|join|into|update|table|describe)\s+`;
const MENTION = new RegExp(String.raw`${LEAD}(${NAME})(?=(?:\s+(?:as\s+)?(${PART}))?)`, "giu");
/** How far around the cursor a statement is read. */
const REACH = 5000;

const partsOf = (name: string): string[] =>
  (name.match(new RegExp(PART, "gu")) ?? []).map((part) =>
    part.startsWith('"') ? part.slice(1, -1).replaceAll('""', '"') : part.toLowerCase(),
  );

const offer = (type: string) => (name: string, detail?: string) => ({
  label: name,
  apply: spell(name),
  type,
  detail,
  boost: 50,
});

async function containers([first, second]: string[], { database, schema }: Standing): Promise<Completion[]> {
  const tables = async (...place: [string, string]) =>
    (await relations(...place)).map((row) => offer("class")(row.name ?? "", row.kind?.toLowerCase()));
  const spaces = async (names: Promise<string[]>, kind: string) =>
    (await names).map((name) => offer("namespace")(name, kind));
  const lists =
    first === undefined
      ? [tables(database, schema), spaces(schemas(database), "schema"), spaces(databases(), "database")]
      : second === undefined
        ? [tables(database, first), spaces(schemas(first), "schema")]
        : [tables(first, second)];
  return settled(lists);
}

function fields(statement: string, parent: string | undefined, { database, schema }: Standing): Promise<Completion[]> {
  const lists = [...statement.matchAll(MENTION)].flatMap(([, name = "", alias = ""]) => {
    const path = partsOf(name);
    if (parent !== undefined && parent !== path.at(-1) && parent !== partsOf(alias)[0]) return [];
    const listed = columns(quote(...[database, schema].slice(0, 3 - path.length), ...path));
    return listed.then((rows) => rows.map((row) => offer("property")(row.name ?? "", row.type ?? "")));
  });
  return settled(lists);
}

/** A name that is half typed has nothing in it. */
const settled = async (lists: Promise<Completion[]>[]): Promise<Completion[]> =>
  (await Promise.allSettled(lists)).flatMap((list) => (list.status === "fulfilled" ? list.value : []));

export const names =
  (standing: () => Standing): CompletionSource =>
  async ({ state, pos, explicit }) => {
    const before =
      state
        .sliceDoc(Math.max(0, pos - REACH), pos)
        .split(";")
        .pop() ?? "";
    const [whole = "", dotted = "", word = ""] = before.slice(-300).match(TYPED) ?? [];
    if (!whole && !explicit) return null;
    const after = state.sliceDoc(pos, pos + REACH).split(";")[0];
    const options = new RegExp(`${LEAD}$`, "i").test(before.slice(0, before.length - whole.length))
      ? await containers(partsOf(dotted), standing())
      : await fields(before + after, partsOf(dotted).at(-1), standing());
    return { from: pos - word.length, options, validFor: /^[\p{L}\p{N}_$]*$/u };
  };

// The names in the catalog, each list fetched once until the console may have changed it, or others have had time to.

import { useEffect, useState } from "preact/hooks";
import { query, type Row } from "./api";
import { literal, quote } from "./text";

const CHANGED = "calve-catalog-changed";
const KEPT_MILLISECONDS = 30_000;
const lists = new Map<string, Promise<Row[]>>();

function list(sql: string): Promise<Row[]> {
  const kept = lists.get(sql);
  if (kept) return kept;
  const rows = query(sql);
  lists.set(sql, rows);
  setTimeout(() => lists.delete(sql), KEPT_MILLISECONDS);
  rows.catch(() => lists.delete(sql));
  return rows;
}

const names = (rows: Row[]): string[] => rows.map((row) => row.name ?? "");

export const databases = async (): Promise<string[]> => names(await list("SHOW DATABASES"));

export const schemas = async (database: string): Promise<string[]> =>
  names(await list(`SHOW SCHEMAS IN DATABASE ${quote(database)}`));

/** A query of a schema's tables and views, for their `name`, their `kind` and the columns in `more`. */
export const relationsIn = (database: string, schema: string, more = ""): string =>
  `SELECT table_name AS name, CASE WHEN is_dynamic = 'YES' THEN 'DYNAMIC' ELSE REPLACE(REPLACE(table_type, 'BASE ', ''), ' TABLE', '') END AS kind${more}
  FROM ${quote(database)}.information_schema.tables WHERE table_schema = ${literal(schema)}`;

export const relations = (database: string, schema: string): Promise<Row[]> => list(relationsIn(database, schema));

/** `table` is SQL. */
export const columns = (table: string): Promise<Row[]> => list(`DESCRIBE TABLE ${table}`);

let version = 0;

export function forget(): void {
  lists.clear();
  version += 1;
  dispatchEvent(new Event(CHANGED));
}

// Whoever comes back to the page may have changed the catalog elsewhere.
addEventListener("focus", forget);

/** A number that changes with each `forget`. */
export function useCatalogVersion(): number {
  const [, setSeen] = useState(version);
  useEffect(() => {
    const follow = () => setSeen(version);
    addEventListener(CHANGED, follow);
    return () => removeEventListener(CHANGED, follow);
  }, []);
  return version;
}

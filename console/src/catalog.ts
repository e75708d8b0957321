// The names in the catalog, each list fetched once until the console may have changed it, or others have had time to.

import { useEffect, useState } from "preact/hooks";
import { query, type Row } from "./api";
import { quote } from "./text";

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

/** Tables and views, with the columns of `SHOW TABLES`. */
export async function relations(database: string, schema: string): Promise<Row[]> {
  const place = `IN SCHEMA ${quote(database, schema)}`;
  const [tables, views] = await Promise.all([list(`SHOW TABLES ${place}`), list(`SHOW VIEWS ${place}`)]);
  return [...tables, ...views.map((view) => ({ ...view, kind: "VIEW" }))];
}

/** `table` is SQL. */
export const columns = (table: string): Promise<Row[]> => list(`DESCRIBE TABLE ${table}`);

let version = 0;

export function forget(): void {
  lists.clear();
  version += 1;
  dispatchEvent(new Event(CHANGED));
}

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

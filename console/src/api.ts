// The calls to the server, and the two sessions in which they are made.

export interface Column {
  name: string;
  type: string;
  isNumber: boolean;
}

/** Values are text, so that no digit is lost. */
export type Cell = string | null;
export type Row = Record<string, Cell>;

/** Where a session stands after a statement. */
export interface Standing {
  database: string;
  schema: string;
  branch: string;
  inTransaction: boolean;
}

export interface Welcome extends Standing {
  user: string;
  version: string;
  isOpen: boolean;
  grpcPort: number;
  keywords: string[];
}

/** The last line of a statement's answer. `place` counts UTF-16 units. */
export interface Ending extends Standing {
  message?: string;
  error?: string;
  place?: [number, number];
}

export class Refusal extends Error {
  constructor(
    message: string,
    readonly status: number,
  ) {
    super(message);
  }
}

/** Fires when a session has ended. */
export const SIGNED_OUT = "calve-signed-out";
const UNREACHABLE = "The server did not answer. Check that it is running.";

/** Its token is kept for this tab alone. It is no cookie, so no other site's request carries it. */
export class Session {
  constructor(private readonly key: string) {}

  async open(credentials?: string): Promise<Welcome> {
    if (credentials) sessionStorage.setItem(this.key, credentials);
    try {
      return await (await this.send("session")).json();
    } catch (error) {
      if (credentials || (error instanceof Refusal && error.status === 401)) sessionStorage.removeItem(this.key);
      throw error;
    }
  }

  async close(): Promise<void> {
    await this.send("close").finally(() => sessionStorage.removeItem(this.key));
  }

  async json<T>(route: string, body?: BodyInit, signal?: AbortSignal): Promise<T> {
    return (await this.call(route, body, signal)).json();
  }

  /** Runs one statement. Each row comes as its line of JSON, which is parsed only when it is wanted.
   * It is refused unless the session stands as `shown`. */
  async run(
    sql: string,
    signal: AbortSignal | undefined,
    onColumns: (columns: Column[]) => void,
    onRows: (lines: string[]) => void,
    shown?: Standing,
  ): Promise<Ending> {
    const where =
      shown &&
      new URLSearchParams({
        database: shown.database,
        schema: shown.schema,
        branch: shown.branch,
        inTransaction: String(shown.inTransaction),
      });
    const body = (await this.call(where ? `sql?${where}` : "sql", sql, signal)).body;
    const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
    let rest = "";
    for (;;) {
      const chunk = await reader?.read().catch((error) => (signal?.aborted ? Promise.reject(error) : undefined));
      if (!chunk || chunk.done) throw new Error("The connection broke before the statement had ended.");
      const lines = chunk.value.split("\n");
      lines[0] = rest + lines[0];
      rest = lines.pop() ?? "";
      if (lines[0]?.startsWith('{"columns"')) onColumns(JSON.parse(lines.shift() ?? "").columns);
      const ending = lines.at(-1)?.startsWith("{") ? lines.pop() : undefined;
      onRows(lines);
      if (ending) return JSON.parse(ending);
    }
  }

  private async call(route: string, body?: BodyInit, signal?: AbortSignal): Promise<Response> {
    try {
      return await this.send(route, body, signal);
    } catch (error) {
      if (error instanceof Refusal && error.status === 401) {
        dispatchEvent(new CustomEvent(SIGNED_OUT, { detail: error.message }));
      }
      throw error;
    }
  }

  private async send(route: string, body?: BodyInit, signal?: AbortSignal): Promise<Response> {
    const authorization = sessionStorage.getItem(this.key);
    const headers = { "x-calve-console": "1", ...(authorization && { authorization }) };
    const response = await fetch(`console/${route}`, {
      method: "POST",
      headers,
      body,
      signal,
      credentials: "omit",
    }).catch((error) => Promise.reject(signal?.aborted ? error : new Error(UNREACHABLE)));
    const renewed = response.headers.get("authorization");
    if (renewed) sessionStorage.setItem(this.key, renewed);
    if (!response.ok) throw new Refusal((await response.text()) || response.statusText, response.status);
    return response;
  }
}

/** The user's own statements, with their `USE` and their transaction. */
export const editing = new Session("calve.editing");
/** Everything that the pages look up, which that transaction must not touch. */
export const browsing = new Session("calve.browsing");

/** Ends the statements that the pages make, so that the history can leave them out. */
export const OWN_MARK = "/* console */";

export async function query(sql: string, signal?: AbortSignal): Promise<Row[]> {
  let names: string[] = [];
  const rows: Row[] = [];
  const { error } = await browsing.run(
    `${sql} ${OWN_MARK}`,
    signal,
    (columns) => {
      names = columns.map((column) => column.name);
    },
    (lines) => {
      for (const line of lines) {
        const cells: Cell[] = JSON.parse(line);
        rows.push(Object.fromEntries(names.map((name, index) => [name, cells[index] ?? null])));
      }
    },
  );
  if (error) throw new Error(error);
  return rows;
}

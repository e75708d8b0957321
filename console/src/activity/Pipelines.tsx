// A database's pipelines as a graph, from the sources on the left to what is made of them.

import { query, type Row } from "../api";
import { databases } from "../catalog";
import { Choice, Empty, Listing, Loaded, State, useLoad } from "../parts";
import { link } from "../route";
import { count, counted, duration, literal, moment, type Path, quote } from "../text";

interface Node {
  kind: string;
  path: Path;
  state?: string | null;
  note?: string;
  /** What it did last. */
  lately?: string;
  failure?: { time?: string | null; message?: string | null };
  inputs: Node[];
  column: number;
  row: number;
}

const [WIDTH, HEIGHT, GAP_X, GAP_Y] = [166, 92, 28, 18];
const MOST_NODES = 500;

const since = (time?: string | null): string => duration(Math.max(0, Date.now() - Date.parse(time ?? "")));

/** What to list, and each one's kind, state and note. */
const KINDS: Record<string, (row: Row) => Pick<Node, "kind" | "state" | "note" | "lately">> = {
  PIPES: (row) => ({
    kind: "pipe",
    state: row.state?.startsWith("STALLED") ? "failing" : row.state,
    note: row.auto_ingest === "true" ? `looks every ${row.poll_interval_seconds} s` : "by hand",
  }),
  STREAMS: (row) => ({
    kind: "stream",
    state: row.stale === "true" ? "stale" : null,
    note: row.mode === "DEFAULT" ? "all changes" : "inserts only",
  }),
  TASKS: (row) => ({ kind: "task", state: row.state, note: row.schedule ?? undefined }),
  "DYNAMIC TABLES": (row) => ({
    kind: "dynamic table",
    state: row.scheduling_state,
    note: `target: ${row.target_lag?.toLowerCase()}`,
    lately: `${since(row.data_timestamp)} behind`,
  }),
  "MATERIALIZED VIEWS": (row) => ({ kind: "materialized view", state: row.scheduling_state, note: "never stale" }),
};

/** Derived tables share their names with plain ones. */
const keyOf = (kind: string, path: Path): string => link(/table|view/.test(kind) ? "table" : kind, ...path);

async function graphOf(database: string, signal: AbortSignal): Promise<Node[]> {
  const show = (what: string) => query(`SHOW ${what} IN DATABASE ${quote(database)}`, signal);
  const [links, channels, ...listed] = await Promise.all([
    query(`SELECT * FROM ${quote(database)}.information_schema.pipeline_links`, signal),
    ...["CHANNELS", ...Object.keys(KINDS)].map(show),
  ]);
  const nodes = new Map<string, Node>();
  const node = (kind: string, ...names: (string | null | undefined)[]): Node => {
    const path = names.map((name) => name ?? "") as unknown as Path;
    const key = keyOf(kind, path);
    const found = nodes.get(key) ?? { kind, path, inputs: [], column: 0, row: 0 };
    nodes.set(key, found);
    return found;
  };
  for (const [index, describe] of Object.values(KINDS).entries()) {
    for (const row of listed[index] ?? []) {
      Object.assign(node(describe(row).kind, row.database_name, row.schema_name, row.name), describe(row));
    }
  }
  for (const row of links) {
    const end = (side: string) =>
      node(
        row[`${side}_kind`]?.toLowerCase() ?? "",
        ...["catalog", "schema", "name"].map((part) => row[`${side}_${part}`]),
      );
    end("target").inputs.push(end("source"));
  }
  for (const [table, rows = []] of Map.groupBy(channels ?? [], (row) =>
    link(row.table_schema ?? "", row.table_name ?? ""),
  )) {
    const last = Math.max(...rows.map((row) => Date.parse(row.committed_on ?? "") || 0));
    const channel = node("channel", table, "", rows.length === 1 ? rows[0]?.name : `${count(rows.length)} channels`);
    channel.note = last ? `committed ${duration(Math.max(0, Date.now() - last))} ago` : "nothing committed";
    node("table", database, rows[0]?.table_schema, rows[0]?.table_name).inputs.push(channel);
  }
  const all = arranged([...nodes.values()]);
  const pipes = all.slice(0, MOST_NODES).filter((each) => each.kind === "pipe" && each.state);
  await Promise.all([addPipeStatus(pipes, signal), addLastRuns(database, all, signal)]);
  return all;
}

async function addPipeStatus(pipes: Node[], signal: AbortSignal): Promise<void> {
  if (pipes.length === 0) return;
  const asked = pipes.map((pipe, index) => `SYSTEM$PIPE_STATUS(${literal(quote(...pipe.path))}) AS p${index}`);
  const [answers] = await query(`SELECT ${asked.join(", ")}`, signal);
  for (const [index, pipe] of pipes.entries()) {
    const status = JSON.parse(answers?.[`p${index}`] ?? "{}");
    const loaded = status.lastIngestedTimestamp
      ? `loaded ${since(status.lastIngestedTimestamp)} ago`
      : "nothing loaded";
    pipe.lately = status.pendingFileCount ? `${counted(status.pendingFileCount, "file")} waiting` : loaded;
    const hasRecovered = Date.parse(status.lastIngestedTimestamp) > Date.parse(status.lastErrorTimestamp);
    if (status.lastError && !hasRecovered)
      pipe.failure = { time: status.lastErrorTimestamp, message: status.lastError };
  }
}

/** The last run that has ended, of each task and derived table. */
async function addLastRuns(database: string, nodes: Node[], signal: AbortSignal): Promise<void> {
  const last = (kind: string, view: string, end: string) =>
    `SELECT '${kind}' AS kind, schema_name, name, error_message, ${end} AS ended
    FROM ${quote(database)}.information_schema.${view} WHERE ${end} IS NOT NULL
    QUALIFY row_number() OVER (PARTITION BY schema_name, name ORDER BY ${end} DESC) = 1`;
  const tasks = last("task", "task_history", "completed_time");
  const runs = await query(
    `${tasks} UNION ALL ${last("table", "dynamic_table_refresh_history", "refresh_end_time")}`,
    signal,
  );
  const byKey = new Map(nodes.map((node) => [keyOf(node.kind, node.path), node]));
  for (const run of runs) {
    const node = byKey.get(keyOf(run.kind ?? "", [database, run.schema_name ?? "", run.name ?? ""]));
    if (!node) continue;
    node.lately ??= `ran ${since(run.ended)} ago`;
    if (!run.error_message) continue;
    node.failure = { time: run.ended, message: run.error_message };
    if (node.state === "started") node.state = "failing";
  }
}

/** Each node lies right of its inputs, and as near their row as there is room. A circle is cut where it closes. */
function arranged(nodes: Node[]): Node[] {
  const [seen, heights] = [new Set<Node>(), [] as number[]];
  const place = (node: Node) => {
    if (seen.has(node)) return;
    seen.add(node);
    node.inputs.forEach(place);
    node.column = Math.max(-1, ...node.inputs.map((input) => input.column)) + 1;
    const wanted =
      node.inputs.length > 0
        ? Math.min(...node.inputs.map((input) => input.row))
        : Math.max(0, ...heights.filter(Boolean));
    node.row = Math.max(wanted, heights[node.column] ?? 0);
    heights[node.column] = node.row + 1;
  };
  nodes.forEach(place);
  return [...seen];
}

export function Pipelines({ database }: { database: string }) {
  const graph = useLoad((signal) => graphOf(database, signal), database, 60_000);
  const names = useLoad(databases, "");
  return (
    <section class="page wide">
      <h1>Pipelines</h1>
      <div class="fields">
        <Choice
          label="Database"
          value={database}
          options={names.value ?? [database]}
          onChange={(name) => location.assign(link("pipelines", name))}
        />
        <button type="button" onClick={graph.reload}>
          Refresh
        </button>
      </div>
      <Loaded of={graph}>
        {(nodes) =>
          nodes.length > 0 ? (
            <Graph all={nodes} />
          ) : (
            <Empty>
              This database has no pipes, channels, streams, tasks or derived tables that you may see. Try{" "}
              <code>CREATE DYNAMIC TABLE totals TARGET_LAG = '1 minute' AS SELECT …</code>
            </Empty>
          )
        }
      </Loaded>
    </section>
  );
}

function Graph({ all }: { all: Node[] }) {
  const nodes = all.slice(0, MOST_NODES);
  const x = (node: Node) => node.column * (WIDTH + GAP_X);
  const y = (node: Node) => node.row * (HEIGHT + GAP_Y);
  const edge = (from: Node, to: Node) => {
    const [x1, y1, x2, y2] = [x(from) + WIDTH, y(from) + HEIGHT / 2, x(to), y(to) + HEIGHT / 2];
    return `M${x1} ${y1}C${x1 + GAP_X / 2} ${y1} ${x2 - GAP_X / 2} ${y2} ${x2} ${y2}m-6 -4l6 4l-6 4`;
  };
  return (
    <>
      {all.length > nodes.length && (
        <p class="quiet">
          The first {count(nodes.length)} of {count(all.length)} objects.
        </p>
      )}
      <div class="graph">
        <svg width={Math.max(...nodes.map(x)) + WIDTH} height={Math.max(...nodes.map(y)) + HEIGHT} aria-hidden="true">
          <path d={nodes.flatMap((to) => to.inputs.map((from) => edge(from, to))).join("")} />
        </svg>
        {nodes.map((node, index) => (
          <section
            key={index}
            class={node.failure ? "failed" : ""}
            style={{ left: `${x(node)}px`, top: `${y(node)}px`, width: `${WIDTH}px`, height: `${HEIGHT}px` }}
          >
            <small>
              {node.kind} {node.state && <State of={node.state} />}
            </small>
            <strong title={node.path[2]}>
              {/table|view/.test(node.kind) ? <a href={link("table", ...node.path)}>{node.path[2]}</a> : node.path[2]}
            </strong>
            <span class="quiet" title={node.note}>
              {node.note}
            </span>
            {node.lately && <span class="quiet">{node.lately}</span>}
            {node.inputs.length > 0 && (
              <span class="unseen">From {node.inputs.map((input) => input.path[2]).join(", ")}</span>
            )}
          </section>
        ))}
      </div>
      <h2>Last errors</h2>
      <Listing
        rows={all.filter((node) => node.failure)}
        empty="There are none that you may see."
        fields={[
          ["Of", (node) => `${node.kind} ${node.path[2]}`, "code"],
          ["When", (node) => <time key="time">{moment(node.failure?.time)}</time>],
          ["Error", (node) => node.failure?.message, "prose"],
        ]}
      />
    </>
  );
}

// A database's pipelines as a graph, from the sources on the left to what is made of them.

import { query, type Row } from "../api";
import { databases } from "../catalog";
import { Choice, Empty, Loaded, State, useLoad } from "../parts";
import { link } from "../route";
import { count, duration, type Path, quote } from "../text";

interface Node {
  kind: string;
  path: Path;
  state?: string | null;
  note?: string;
  inputs: Node[];
  column: number;
  row: number;
}

const [WIDTH, HEIGHT, GAP_X, GAP_Y] = [184, 76, 36, 18];
const MOST_NODES = 500;

const lag = (row: Row) => `${duration(Math.max(0, Date.now() - Date.parse(row.data_timestamp ?? "")))} behind`;

/** What to list, and each one's kind, state and note. */
const KINDS: Record<string, (row: Row) => Pick<Node, "kind" | "state" | "note">> = {
  PIPES: (row) => ({
    kind: "pipe",
    state: row.state,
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
    note: `${lag(row)}, of ${row.target_lag?.toLowerCase()}`,
  }),
  "MATERIALIZED VIEWS": (row) => ({ kind: "materialized view", state: row.scheduling_state, note: "never stale" }),
};

async function graphOf(database: string, signal: AbortSignal): Promise<Node[]> {
  const show = (what: string) => query(`SHOW ${what} IN DATABASE ${quote(database)}`, signal);
  const [links, channels, ...listed] = await Promise.all([
    query(`SELECT * FROM ${quote(database)}.information_schema.pipeline_links`, signal),
    ...["CHANNELS", ...Object.keys(KINDS)].map(show),
  ]);
  const nodes = new Map<string, Node>();
  const node = (kind: string, ...names: (string | null | undefined)[]): Node => {
    const path = names.map((name) => name ?? "") as unknown as Path;
    // Derived tables share their names with plain ones.
    const key = link(/table|view/.test(kind) ? "table" : kind, ...path);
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
  return arranged([...nodes.values()]);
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
              This database has no pipes, channels, streams, tasks or derived tables. Try{" "}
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
            style={{ left: `${x(node)}px`, top: `${y(node)}px`, width: `${WIDTH}px`, height: `${HEIGHT}px` }}
          >
            <small>
              {node.kind} {node.state && <State of={node.state} />}
            </small>
            <strong title={node.path[2]}>
              {/table|view/.test(node.kind) ? <a href={link("table", ...node.path)}>{node.path[2]}</a> : node.path[2]}
            </strong>
            <span class="quiet">{node.note}</span>
            {node.inputs.length > 0 && (
              <span class="unseen">From {node.inputs.map((input) => input.path[2]).join(", ")}</span>
            )}
          </section>
        ))}
      </div>
    </>
  );
}

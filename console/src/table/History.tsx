// A table's snapshots as a timeline, with a lane for each branch.

import { query, type Row } from "../api";
import { Empty, Loaded, useFirst, useLoad } from "../parts";
import { openInEditor } from "../route";
import { count, counted, moment, type Path, spell } from "../text";
import { metadata } from "./Storage";

const MOST_SNAPSHOTS = 1000;
const [LANE, HEIGHT] = [16, 40];

/** A branch's ancestors lie in its lane until they meet an earlier one's. `main` is first, and rolled-back ones last. */
function lanesOf(snapshots: Row[], refs: Row[]): Map<Row, number> {
  const byId = new Map(snapshots.map((row) => [row.snapshot_id, row]));
  const branches = refs
    .filter((ref) => ref.type === "BRANCH")
    .toSorted((a, b) => Number(b.name === "main") - Number(a.name === "main"));
  const lanes = new Map<Row, number>();
  let lane = 0;
  for (const head of [...branches, ...snapshots]) {
    const size = lanes.size;
    for (let row = byId.get(head.snapshot_id); row && !lanes.has(row); row = byId.get(row.parent_id)) {
      lanes.set(row, Math.min(lane, 7));
    }
    lane += Number(lanes.size > size);
  }
  return lanes;
}

function changeOf(snapshot: Row): string {
  const summary: Record<string, string> = JSON.parse(snapshot.summary ?? "{}");
  if (snapshot.operation === "replace") {
    const files = summary["deleted-data-files"];
    return `the same rows${files ? `, from ${counted(files, "file")} into ${count(summary["added-data-files"] ?? 0)}` : ""}`;
  }
  const deleted = ["deleted-records", "added-position-deletes"].reduce(
    (sum, key) => sum + Number(summary[key] ?? 0),
    0,
  );
  const removed = deleted - Number(summary["removed-position-deletes"] ?? 0);
  const parts = [
    summary["added-records"] && `+${counted(summary["added-records"], "row")}`,
    removed > 0 && `−${counted(removed, "row")}`,
    summary["added-data-files"] && counted(summary["added-data-files"], "new file"),
  ];
  return parts.filter(Boolean).join(", ");
}

export function History({ path }: { path: Path }) {
  const sql = `SELECT committed_at, snapshot_id, parent_id, operation, summary, count(*) OVER () AS total
    FROM ${metadata(path, "snapshots")} ORDER BY committed_at DESC LIMIT ${MOST_SNAPSHOTS}`;
  const loaded = useLoad(
    (signal) => Promise.all([query(sql, signal), query(`SELECT * FROM ${metadata(path, "refs")}`, signal)]),
    "",
  );
  return (
    <Loaded of={loaded}>{([snapshots, refs]) => <Timeline path={path} snapshots={snapshots} refs={refs} />}</Loaded>
  );
}

function Timeline({ path, snapshots, refs }: { path: Path; snapshots: Row[]; refs: Row[] }) {
  const [rows, more] = useFirst(snapshots);
  if (rows.length === 0) return <Empty>Nothing has been written to the table yet.</Empty>;
  const lanes = lanesOf(snapshots, refs);
  const indexes = new Map(snapshots.map((row, index) => [row.snapshot_id, index]));
  const x = (index: number) => ((lanes.get(snapshots[index] ?? {}) ?? 0) + 0.5) * LANE;
  const y = (index: number) => (index + 0.5) * HEIGHT;
  return (
    <>
      <div class="timeline">
        <svg width={(Math.max(...lanes.values()) + 1) * LANE} height={rows.length * HEIGHT} aria-hidden="true">
          {rows.map((row, index) => {
            const parent = indexes.get(row.parent_id);
            return (
              <g key={row.snapshot_id} class={lanes.get(row) ? "aside" : ""}>
                {parent !== undefined && (
                  <path d={`M${x(index)} ${y(index)}V${y(parent) - HEIGHT / 2}L${x(parent)} ${y(parent)}`} />
                )}
                <circle cx={x(index)} cy={y(index)} r={4} />
              </g>
            );
          })}
        </svg>
        <ol>
          {rows.map((row) => (
            <li key={row.snapshot_id} style={{ height: `${HEIGHT}px` }}>
              <time class="quiet">{moment(row.committed_at)}</time>
              <strong>{row.operation}</strong>
              <span class="summary">
                {changeOf(row)}{" "}
                {refs
                  .filter((ref) => ref.snapshot_id === row.snapshot_id)
                  .map((ref) => (
                    <span key={ref.name} class={`badge ${ref.type === "BRANCH" ? "busy" : ""}`}>
                      {ref.type?.toLowerCase()} {ref.name}
                    </span>
                  ))}
              </span>
              <code class="quiet">{row.snapshot_id}</code>
              <button
                type="button"
                onClick={() =>
                  openInEditor(`SELECT * FROM ${spell(...path)} AT(SNAPSHOT => ${row.snapshot_id}) LIMIT 100;`)
                }
              >
                Query
              </button>
            </li>
          ))}
        </ol>
      </div>
      {more}
      {Number(rows[0]?.total) > snapshots.length && (
        <p class="quiet">
          The newest {count(snapshots.length)} of {count(rows[0]?.total)}.
        </p>
      )}
    </>
  );
}

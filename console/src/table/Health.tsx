// How a table fares, and what upkeep has done to it.

import { query } from "../api";
import { Empty, Facts, Listing, Loaded, Problem, useLoad } from "../parts";
import { openInEditor } from "../route";
import { bytes, count, duration, literal, moment, type Path, quote, spell } from "../text";

export function Health({ path }: { path: Path }) {
  const of = (view: string) =>
    `SELECT * FROM ${quote(path[0])}.information_schema.${view} WHERE table_schema = ${literal(path[1])} AND table_name = ${literal(path[2])}`;
  const health = useLoad((signal) => query(of("table_health"), signal), "");
  const runs = useLoad((signal) => query(`${of("upkeep_history")} ORDER BY start_time DESC`, signal), "");
  return (
    <>
      <Loaded of={health}>
        {([row]) =>
          row ? (
            <>
              {row.last_error && <Problem>{row.last_error}</Problem>}
              <Facts
                of={[
                  ["Data files", count(row.data_files)],
                  ["Small files", count(row.small_files)],
                  ["Files to rewrite", count(row.files_to_rewrite)],
                  ["Delete files", count(row.delete_files)],
                  ["Rows that they delete", count(row.delete_rows)],
                  ["Manifests", count(row.manifests)],
                  ["Snapshots", count(row.snapshots)],
                  ["Oldest snapshot", moment(row.oldest_snapshot)],
                  ["Upkeep is limited by", row.upkeep_limit],
                ]}
              />
              <button type="button" onClick={() => openInEditor(`ALTER TABLE ${spell(...path)} EXECUTE optimize;`)}>
                Compact in SQL
              </button>
            </>
          ) : (
            <Empty>Calve does not look after this table, or you may not see its size.</Empty>
          )
        }
      </Loaded>
      <h2>Upkeep</h2>
      <Loaded of={runs}>
        {(rows) => (
          <Listing
            rows={rows}
            empty="Upkeep has had nothing to do yet."
            fields={[
              ["When", (row) => moment(row.start_time)],
              ["What", (row) => row.action, "code"],
              ["By", (row) => row.user_name ?? "the scheduler"],
              ["Time", (row) => duration(row.total_elapsed_time), "number"],
              ["Files replaced", (row) => count(row.files_replaced), "number"],
              ["Written", (row) => bytes(row.bytes_written), "number"],
              ["Deleted", (row) => bytes(row.bytes_deleted), "number"],
              ["Note", (row) => row.error_message ?? row.note],
            ]}
          />
        )}
      </Loaded>
    </>
  );
}

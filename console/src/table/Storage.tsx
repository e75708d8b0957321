// How a table's rows are spread over partitions and files.

import { query } from "../api";
import { Plot } from "../Plot";
import { Empty, Listing, Loaded, useLoad } from "../parts";
import { bytes, count, type Path, quote } from "../text";

const MOST_PARTITIONS = 1000;

/** One of the table's metadata tables, as SQL. */
export const metadata = ([database, schema, table]: Path, name: string): string =>
  quote(database, schema, `${table}$${name}`);

export function Partitions({ path }: { path: Path }) {
  const sql = `SELECT * EXCLUDE (data), count(*) OVER () AS total FROM ${metadata(path, "partitions")}
    ORDER BY total_size DESC LIMIT ${MOST_PARTITIONS}`;
  return (
    <Loaded of={useLoad((signal) => query(sql, signal), "")}>
      {(rows) =>
        rows[0] && !("partition" in rows[0]) ? (
          <Empty>
            The table is not partitioned. <code>ALTER TABLE … ADD PARTITION FIELD</code> changes that.
          </Empty>
        ) : (
          <>
            {Number(rows[0]?.total) > rows.length && (
              <p class="quiet">
                The {count(rows.length)} largest of {count(rows[0]?.total)}.
              </p>
            )}
            <Listing
              rows={rows}
              empty="The table has no data files."
              fields={[
                ["Partition", (row) => row.partition, "code"],
                ["Rows", (row) => count(row.record_count), "number"],
                ["Files", (row) => count(row.file_count), "number"],
                ["Size", (row) => bytes(row.total_size), "number"],
                [
                  "Share of the largest",
                  (row) => <meter key="share" value={Number(row.total_size)} max={Number(rows[0]?.total_size)} />,
                ],
              ]}
            />
          </>
        )
      }
    </Loaded>
  );
}

export function Files({ path }: { path: Path }) {
  const sql = `SELECT CEIL(LOG(2, GREATEST(file_size_in_bytes, 1024)::DOUBLE))::INT AS power, count(*) AS files,
    sum(file_size_in_bytes) AS size, sum(record_count) AS records FROM ${metadata(path, "files")}
    WHERE content = 0 GROUP BY 1 ORDER BY 1`;
  return (
    <Loaded of={useLoad((signal) => query(sql, signal), "")}>
      {(rows) => {
        if (rows.length === 0) return <Empty>The table has no data files.</Empty>;
        // Up to the usual size of a file at least, so that small ones look small.
        const [first, last] = [Math.min(20, Number(rows[0]?.power)), Math.max(28, Number(rows.at(-1)?.power))];
        const points = Array.from({ length: last - first + 1 }, (_, index) => ({
          label: bytes(2 ** (first + index)),
          value: Number(rows.find((row) => Number(row.power) === first + index)?.files ?? 0),
        }));
        return (
          <>
            <p class="quiet">Data files by size. Each bar has those up to its size, and above half of it.</p>
            <Plot title="Data files by size" points={points} kind="bars" />
            <Listing
              rows={rows}
              empty=""
              fields={[
                ["Up to", (row) => bytes(2 ** Number(row.power))],
                ["Files", (row) => count(row.files), "number"],
                ["Rows", (row) => count(row.records), "number"],
                ["Size", (row) => bytes(row.size), "number"],
              ]}
            />
          </>
        );
      }}
    </Loaded>
  );
}

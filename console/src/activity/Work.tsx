// The workers, and the jobs that load files.

import { browsing, query } from "../api";
import { Listing, Loaded, State, useLoad } from "../parts";
import { link } from "../route";
import { bytes, count, counted, duration, moment } from "../text";
import { Cancel } from "./Queries";

export interface Job {
  id: string;
  table: string;
  state: string;
  error: string;
  user: string;
  rows: number;
  /** Absent unless the files say so in advance. */
  sourceRows: number | null;
  sourceFiles: number;
  sourceBytes: number;
  submitted: number;
  elapsed: number;
}

export const Progress = ({ job }: { job: Job }) => (
  <>
    {job.sourceRows ? <progress value={job.rows} max={job.sourceRows} /> : <progress />} {counted(job.rows, "row")} so
    far
  </>
);

export function Work() {
  const workers = useLoad((signal) => query("SHOW WORKERS", signal), "", 30_000);
  const jobs = useLoad((signal) => browsing.json<Job[]>("jobs", "", signal), "", 2000);
  return (
    <section class="page">
      <h1>Workers and jobs</h1>
      <h2>Workers</h2>
      <Loaded of={workers}>
        {(rows) => (
          <Listing
            rows={rows}
            empty={
              <>
                There are none. <code>calve serve</code> runs statements itself, and a coordinator needs a{" "}
                <code>calve worker</code>.
              </>
            }
            fields={[
              ["State", (row) => <State key="state" of={row.state} />],
              ["Address", (row) => row.address, "code"],
              ["Threads", (row) => count(row.threads), "number"],
              ["Version", (row) => row.version],
            ]}
          />
        )}
      </Loaded>
      <h2>Jobs</h2>
      <Loaded of={jobs}>
        {(rows) => (
          <Listing
            rows={rows}
            empty={
              <>
                No job has run in the last seven days. <a href={link("load")}>Load a file.</a>
              </>
            }
            fields={[
              ["State", (job) => <State key="state" of={job.state} />],
              ["Table", (job) => job.table, "code"],
              ["From", (job) => `${counted(job.sourceFiles, "file")}, ${bytes(job.sourceBytes)}`],
              [
                "Progress",
                (job) =>
                  job.state === "running" ? (
                    <>
                      <Progress job={job} /> <Cancel kind="JOB" id={job.id} />
                    </>
                  ) : (
                    job.error || (job.state === "succeeded" && counted(job.rows, "row"))
                  ),
                "prose",
              ],
              ["User", (job) => job.user],
              ["Started", (job) => <time key="time">{moment(job.submitted)}</time>],
              ["Time", (job) => duration(job.elapsed), "number"],
            ]}
          />
        )}
      </Loaded>
    </section>
  );
}

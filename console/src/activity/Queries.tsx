// Running and past statements, and each one's plan.

import { useState } from "preact/hooks";
import { browsing, OWN_MARK, query, type Row } from "../api";
import { databases } from "../catalog";
import { Choice, Code, Empty, Facts, Listing, Loaded, type Loading, Problem, State, useLoad } from "../parts";
import { link, openInEditor } from "../route";
import { bytes, count, duration, literal, messageOf, moment, quote } from "../text";
import { Plan, type Step } from "./Plan";

interface Running {
  id: string;
  state: string;
  user: string;
  elapsed: number;
  text: string;
  plan: Step[];
}

const MOST_PAST = 500;

/** Anyone can write the mark, so it hides only what changed nothing, opened no data file and was not refused. */
const IS_OWN = `ENDSWITH(query_text, ${literal(OWN_MARK)}) AND SPLIT_PART(query_text, ' ', 1) IN ('SELECT', 'SHOW', 'DESCRIBE')
  AND bytes_scanned = 0 AND execution_status <> 'denied'`;

/** The history is the same in every database, but one must be named. */
const view = async (name: string): Promise<string> =>
  `${quote((await databases())[0] ?? "main")}.information_schema.${name}`;

export function Cancel({ kind, id }: { kind: "QUERY" | "JOB"; id: string }) {
  const [problem, setProblem] = useState<string>();
  const cancel = () => query(`CANCEL ${kind} ${literal(id)}`).catch((error) => setProblem(messageOf(error)));
  return problem ? (
    <Problem>{problem}</Problem>
  ) : (
    <button type="button" onClick={cancel}>
      Cancel
    </button>
  );
}

const opening = (id: string, text: string) => <a href={link("queries", id)}>{text.slice(0, 160) || id}</a>;

export function Queries({ id }: { id?: string }) {
  const running = useLoad((signal) => browsing.json<Running[]>("running", "", signal), "", 1000);
  return <section class="page">{id ? <One id={id} running={running} /> : <All running={running} />}</section>;
}

function All({ running }: { running: Loading<Running[]> }) {
  const [status, setStatus] = useState("");
  const [own, setOwn] = useState<"hidden" | "shown">("hidden");
  const [search, setSearch] = useState("");
  const past = useLoad(
    async (signal) =>
      query(
        `SELECT query_id, start_time, total_elapsed_time, user_name, LEFT(query_text, 160) AS text, row_count, execution_status
        FROM ${await view("query_history")} WHERE (${own === "shown"} OR NOT (${IS_OWN}))
        AND CONTAINS(LOWER(query_text), LOWER(${literal(search)})) AND STARTSWITH(execution_status, ${literal(status)})
        ORDER BY start_time DESC LIMIT ${MOST_PAST}`,
        signal,
      ),
    link(status, search, own),
  );
  return (
    <>
      <h1>Queries</h1>
      <h2>Running</h2>
      <Loaded of={running}>
        {(rows) => (
          <Listing
            rows={rows.filter((row) => own === "shown" || !row.text.endsWith(OWN_MARK) || row.elapsed > 2000)}
            empty="Nothing is running."
            fields={[
              ["State", (row) => <State key="state" of={row.state} />],
              ["Statement", (row) => opening(row.id, row.text), "code"],
              ["User", (row) => row.user],
              ["Time", (row) => duration(row.elapsed), "number"],
              ["Stop", (row) => <Cancel key={row.id} kind="QUERY" id={row.id} />],
            ]}
          />
        )}
      </Loaded>
      <h2>Past</h2>
      <div class="fields">
        <label>
          With the text
          <input type="search" onChange={(event) => setSearch(event.currentTarget.value)} />
        </label>
        <Choice
          label="Outcome"
          value={status}
          options={[["", "any"], "success", "failed", "denied", "cancelled"]}
          onChange={setStatus}
        />
        <Choice label="The console's own" value={own} options={["hidden", "shown"]} onChange={setOwn} />
        <button type="button" onClick={past.reload}>
          Refresh
        </button>
      </div>
      <Loaded of={past}>
        {(rows) => (
          <Listing
            rows={rows}
            empty="No statement of the last 30 days fits."
            fields={[
              ["Outcome", (row) => <State key="state" of={row.execution_status} />],
              ["Statement", (row) => opening(row.query_id ?? "", row.text ?? ""), "code"],
              ["User", (row) => row.user_name],
              ["Started", (row) => <time key="time">{moment(row.start_time)}</time>],
              ["Time", (row) => duration(row.total_elapsed_time), "number"],
              ["Rows", (row) => count(row.row_count), "number"],
            ]}
          />
        )}
      </Loaded>
    </>
  );
}

function One({ id, running }: { id: string; running: Loading<Running[]> }) {
  return (
    <Loaded of={running}>
      {(all) => {
        const live = all.find((each) => each.id === id);
        if (!live) return <Past id={id} />;
        return (
          <>
            <div class="bar">
              <h1 class="summary">
                Query <State of={live.state} />
              </h1>
              <Cancel kind="QUERY" id={id} />
            </div>
            <Facts
              of={[
                ["User", live.user],
                ["Time", duration(live.elapsed)],
                ["Id", id],
              ]}
            />
            <Code>{live.text}</Code>
            <h2>Plan</h2>
            {live.plan.length > 0 ? (
              <Plan steps={live.plan} />
            ) : (
              <Empty>Its plan may be shown when it has ended.</Empty>
            )}
          </>
        );
      }}
    </Loaded>
  );
}

/** The history cuts a long statement and one that it cannot parse, and hides secrets. Half a DELETE is another DELETE. */
const isWhole = ({ interface: door, query_text: text, error_message: error }: Row): boolean =>
  door === "sql" &&
  new Blob([text ?? ""]).size < 16_000 &&
  !text?.includes("***") &&
  !error?.startsWith("it is not a statement");

function Past({ id }: { id: string }) {
  const found = useLoad(async (signal) => {
    const of = async (name: string, rest = "") =>
      query(`SELECT * FROM ${await view(name)} WHERE query_id = ${literal(id)} ${rest}`, signal);
    return Promise.all([of("query_history"), of("query_plans", "ORDER BY step")]);
  }, id);
  return (
    <Loaded of={found}>
      {([[row], steps]) =>
        row ? (
          <>
            <div class="bar">
              <h1 class="summary">
                Query <State of={row.execution_status} />
              </h1>
              {isWhole(row) && (
                <button type="button" onClick={() => openInEditor(`${row.query_text}\n;`)}>
                  Open in the editor
                </button>
              )}
            </div>
            {row.error_message && <Problem>{row.error_message}</Problem>}
            <Facts
              of={[
                ["User", row.user_name],
                ["Started", moment(row.start_time)],
                ["Time", duration(row.total_elapsed_time)],
                ["Rows", count(row.row_count)],
                ["Scanned", bytes(row.bytes_scanned)],
                ["Written", bytes(row.bytes_written)],
              ]}
            />
            <Code>{row.query_text ?? ""}</Code>
            <h2>Plan</h2>
            {steps.length > 0 ? (
              <Plan steps={steps} />
            ) : (
              <Empty>It scanned no table, or one that a policy or a secure view hides.</Empty>
            )}
          </>
        ) : (
          <Problem retry={found.reload}>
            The history has no such query. One that has just ended may take a second to appear.
          </Problem>
        )
      }
    </Loaded>
  );
}

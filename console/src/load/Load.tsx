// Loads a file into a new table or an existing one, after showing the types that it has.

import { useState } from "preact/hooks";
import { type Job, Progress } from "../activity/Work";
import { browsing } from "../api";
import { columns, databases, forget, relations, schemas } from "../catalog";
import { Choice, Listing, Loaded, Problem, useLoad } from "../parts";
import { link, openInEditor } from "../route";
import { bytes, counted, messageOf, type Path, quote, spell } from "../text";
import { choose, release, useChosen } from "./chosen";
import { type Options, Reading, Start } from "./Reading";

/** Twice what the server looks at to choose the types of a text file. */
const SAMPLE_BYTES = 16 << 20;
const PLAIN_TEXT = /\.(csv|tsv|json|jsonl|ndjson)$/i;

const newId = (): string => `console-${crypto.getRandomValues(new BigUint64Array(2)).join("-")}`;

const focus = (button: HTMLElement | null) => button?.focus();

function tableFor(file: File): string {
  const stem = file.name.replace(/(\.\w+)?(\.(gz|zst|bz2|xz))?$/i, "").toLowerCase();
  return stem.replace(/[^\p{L}\p{N}]+/gu, "_").replace(/^_|_$/g, "") || "loaded";
}

export function Load({ place }: { place: readonly [string, string, string | undefined] }) {
  const { files, number } = useChosen();
  const file = files.length === 1 ? files[0] : undefined;
  return (
    <section class="page">
      <h1>Load a file</h1>
      <label class="drop">
        <strong>{file ? `${file.name}, ${bytes(file.size)}` : "Drop a file here, or choose one"}</strong>
        <span class="quiet">CSV, JSON, Parquet, Avro or Arrow. The table gets every row, or none.</span>
        <input type="file" onChange={(event) => choose(event.currentTarget.files)} />
      </label>
      {files.length > 1 && (
        <Problem>
          That was {files.length} files. Drop one at a time, or load them together with <code>calve ingest</code>.
        </Problem>
      )}
      {file && <Target key={number} file={file} first={[place[0], place[1], place[2] ?? tableFor(file)]} />}
    </section>
  );
}

function Target({ file, first }: { file: File; first: Path }) {
  // Replacing is chosen for one table, and does not follow to another.
  const [{ path, mode }, setAim] = useState({ path: first, mode: "append" });
  const setPath = (path: Path) => setAim({ path, mode: "append" });
  // It stays until its job is known to have failed, so that a lost answer leads to no second load.
  const [id, setId] = useState(newId);
  const [reading, setReading] = useState<Options>({});
  const [upload, setUpload] = useState<{ job?: Job; problem?: string }>();
  const [database, schema, table] = path;
  const places = useLoad(
    async () => ({
      databases: await databases(),
      schemas: await schemas(database),
      tables: await relations(database, schema).catch(() => []),
    }),
    link(database, schema),
  );
  const existing = places.value?.tables.find((row) => row.name === table);
  const route = (name: string) =>
    `${name}?${new URLSearchParams({ table: quote(...path), file: file.name, mode: existing ? mode : "create", id, ...reading })}`;
  const sample = PLAIN_TEXT.test(file.name) ? file.slice(0, SAMPLE_BYTES) : file;
  const preview = useLoad(
    (signal) => browsing.json<{ name: string; type: string }[]>(route("preview"), sample, signal),
    link(database, schema, String(!existing), JSON.stringify(reading)),
  );
  const load = () => {
    setUpload({});
    release();
    browsing.json<Job>(route("load"), file).then(
      (job) => setUpload({ job }),
      (error) => setUpload({ problem: messageOf(error) }),
    );
  };
  if (upload && !upload.problem) {
    return upload.job ? (
      <Following
        first={upload.job}
        path={path}
        replaces={existing !== undefined && mode === "overwrite"}
        back={() => {
          forget();
          places.reload();
          setId(newId());
          setUpload(undefined);
        }}
      />
    ) : (
      <p role="status">
        <progress /> Sending {bytes(file.size)}…
      </p>
    );
  }
  return (
    <form
      onSubmit={(event) => {
        event.preventDefault();
        load();
      }}
    >
      <div class="fields">
        <Choice
          label="Database"
          value={database}
          options={places.value?.databases ?? [database]}
          onChange={(name) => setPath([name, "public", table])}
        />
        <Choice
          label="Schema"
          value={schema}
          options={places.value?.schemas ?? [schema]}
          onChange={(name) => setPath([database, name, table])}
        />
        <label>
          Table
          <input value={table} required onInput={(event) => setPath([database, schema, event.currentTarget.value])} />
        </label>
        {existing && (
          <Choice
            label="Its rows"
            value={mode}
            options={[
              ["append", "Keep them"],
              ["overwrite", "Replace them all"],
            ]}
            onChange={(mode) => setAim({ path, mode })}
          />
        )}
        <button type="submit" class="primary" disabled={!places.value}>
          {!existing ? "Create the table" : mode === "append" ? `Add to ${table}` : `Replace all rows of ${table}`}
        </button>
      </div>
      <Reading options={reading} onChange={setReading} isNeeded={/--\w/.test(preview.error ?? "")} />
      {upload?.problem && <Problem>{upload.problem}</Problem>}
      <h2>The file's columns</h2>
      <Loaded of={preview}>
        {(columns) => (
          <>
            <Listing
              rows={columns}
              empty="The file has no columns."
              fields={[
                ["Column", (column) => column.name],
                ["Type", (column) => column.type, "code"],
              ]}
            />
            {existing ? (
              <Matching names={columns.map((column) => column.name)} path={path} />
            ) : (
              <button
                type="button"
                onClick={() =>
                  openInEditor(
                    `CREATE TABLE ${spell(...path)} (\n${columns.map((it) => `  ${spell(it.name)} ${it.type}`).join(",\n")}\n);`,
                  )
                }
              >
                Choose other types in SQL first
              </button>
            )}
          </>
        )}
      </Loaded>
      <Start file={file} />
    </form>
  );
}

/** Where the file's columns and the table's differ. */
function Matching({ names, path }: { names: string[]; path: Path }) {
  const table = useLoad(() => columns(quote(...path)), link(...path)).value?.map((row) => row.name ?? "") ?? names;
  const only = (these: string[], others: string[]) =>
    these.filter((name) => !others.some((other) => other.toLowerCase() === name.toLowerCase())).join(", ");
  const [extra, missing] = [only(names, table), only(table, names)];
  return (
    <>
      <p class="quiet">They are matched by name, and take the types that the table has.</p>
      {extra && <p class="bad">Not in the table: {extra}.</p>}
      {missing && <p>Not in the file, and so left null or at their defaults: {missing}.</p>}
    </>
  );
}

function Following({ first, path, replaces, back }: { first: Job; path: Path; replaces: boolean; back(): void }) {
  const [ended, setEnded] = useState<Job>();
  const followed = useLoad(
    async (signal) => {
      const now = ended ?? (await browsing.json<Job>("job", first.id, signal));
      if (now.state !== "running" && !ended) {
        setEnded(now);
        forget();
      }
      return now;
    },
    String(ended?.state),
    ended ? undefined : 300,
  );
  const job = ended ?? followed.value ?? first;
  if (followed.error) return <Problem>{followed.error} The job may still finish: see Workers and jobs.</Problem>;
  if (job.state === "running")
    return (
      <p role="status">
        <Progress job={job} />
      </p>
    );
  if (job.state !== "succeeded")
    return <Problem retry={back}>Nothing was loaded: {job.error || "the job was cancelled"}</Problem>;
  return (
    <p class="done" role="status">
      Loaded {counted(job.rows, "row")} into <a href={link("table", ...path)}>{spell(...path)}</a>
      {replaces && ", in place of those that it had. Its history still has them"}.{" "}
      <button
        type="button"
        class="primary"
        ref={focus}
        onClick={() => openInEditor(`SELECT * FROM ${spell(...path)} LIMIT 100;`)}
      >
        Query it
      </button>
    </p>
  );
}

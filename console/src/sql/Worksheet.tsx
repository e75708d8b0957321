// The editor's page: runs its statements one after another, and remembers them.

import { setDiagnostics } from "@codemirror/lint";
import type { EditorView } from "@codemirror/view";
import { useEffect, useReducer, useRef, useState } from "preact/hooks";
import { editing, Refusal, type Standing, type Welcome } from "../api";
import { forget } from "../catalog";
import { Empty, Listing, Problem } from "../parts";
import { link, OPEN_SQL } from "../route";
import { messageOf, moment, spell } from "../text";
import { createEditor } from "./editor";
import { Outcome } from "./Outcome";
import { Result } from "./result";

/** A statement of a script. Its places count UTF-16 units. */
interface Piece {
  from: number;
  to: number;
  holdsSecret: boolean;
}

interface Remembered {
  sql: string;
  at: number;
}

const UNKNOWN = "A change may have been committed all the same, and if so whole: Queries tells.";
/** Of a script's results, only the last are kept. */
const MOST_RESULTS = 10;
const CUT = "The result is larger than the console holds, and was cut off. `calve sql --format csv` writes all of it.";

/** The selected statements, or all, or the one at the cursor. */
async function chosen(view: EditorView, isAll: boolean): Promise<(Piece & { sql: string })[]> {
  const { from, to, empty } = view.state.selection.main;
  const [start, script] = empty || isAll ? [0, view.state.doc.toString()] : [from, view.state.sliceDoc(from, to)];
  const pieces = (await editing.json<Piece[]>("split", script)).map((piece) => ({
    ...piece,
    from: start + piece.from,
    sql: script.slice(piece.from, piece.to),
  }));
  if (!empty || isAll) return pieces;
  // After a statement's last line, the cursor is before the next one, if there is one.
  const line = view.state.doc.lineAt(from);
  const last = pieces.findLast((piece) => piece.from <= from);
  return [(last && last.to >= line.from ? last : pieces.find((piece) => piece.from > from)) ?? last ?? []].flat();
}

/** Gives whether it succeeded. */
async function execute(result: Result, shown: Standing, control: AbortController): Promise<boolean> {
  const started = performance.now();
  const clock = () => {
    result.milliseconds = performance.now() - started;
  };
  const timer = setInterval(clock, 100);
  try {
    result.ending = await editing.run(
      result.sql,
      control.signal,
      (columns) => {
        result.columns = columns;
      },
      (lines) => {
        result.add(lines);
        if (result.isFull) control.abort();
      },
      shown,
    );
  } catch (error) {
    const cause = control.signal.aborted ? "Cancelled." : messageOf(error);
    const changedNothing = result.columns || error instanceof Refusal || /^(select|from|show)\b/i.test(result.sql);
    result.stopped = result.isFull ? CUT : changedNothing ? cause : `${cause} ${UNKNOWN}`;
  }
  clearInterval(timer);
  clock();
  return result.isWhole;
}

/** It outlasts a new sign-in, so that the first statement after one is refused if it was meant for something else. */
let lastStanding: Standing | undefined;

export function Worksheet({
  welcome,
  isShown,
  onMove,
}: {
  welcome: Welcome;
  isShown: boolean;
  onMove(to: Standing): void;
}) {
  const historyKey = `calve.history.${welcome.user}`;
  const remembered = (): Remembered[] => JSON.parse(localStorage.getItem(historyKey) ?? "[]");
  const host = useRef<HTMLDivElement>(null);
  const view = useRef<EditorView | null>(null);
  const standing = useRef<Standing>(lastStanding ?? welcome);
  const running = useRef<AbortController | null>(null);
  const [, redraw] = useReducer<number, void>((frames) => frames + 1, 0);
  const [results, setResults] = useState<Result[]>([]);
  const [picked, setPicked] = useState<Result | "history">();
  const [problem, setProblem] = useState<string>();

  const remember = (sql: string) => {
    const others = remembered().filter((each) => each.sql !== sql);
    try {
      localStorage.setItem(historyKey, JSON.stringify([{ sql, at: Date.now() }, ...others].slice(0, 100)));
    } catch {
      // A full store must not keep the statement from running.
    }
  };
  const runEach = async (editor: EditorView, isAll: boolean, control: AbortController) => {
    const [text, done] = [editor.state.doc, [] as Result[]];
    editor.dispatch(setDiagnostics(editor.state, []));
    const pieces = await chosen(editor, isAll);
    let ran = 0;
    for (const { sql, from, holdsSecret } of pieces) {
      if (control.signal.aborted) break;
      const result = new Result(sql, ++ran);
      if (!holdsSecret && sql.length < 20_000) remember(sql);
      if (done.push(result) > MOST_RESULTS) done.shift();
      setResults([...done]);
      const succeeded = await execute(result, standing.current, control);
      standing.current = result.ending ?? (await editing.open());
      lastStanding = standing.current;
      onMove(standing.current);
      const { error, place } = result.ending ?? {};
      if (error && place && editor.state.doc === text) {
        const mark = { from: from + place[0], to: from + place[1], severity: "error", message: error } as const;
        editor.dispatch(setDiagnostics(editor.state, [mark]));
      }
      if (!succeeded) break;
    }
    if (pieces.length === 0) setProblem("There is no statement at the cursor.");
    if (ran < pieces.length) setProblem(`Stopped after statement ${ran} of ${pieces.length}. The rest were not run.`);
    if (ran > done.length || done.some((result) => !result.columns)) forget();
  };
  const run = async (isAll: boolean) => {
    if (!view.current || running.current) return;
    running.current = new AbortController();
    setProblem(undefined);
    setPicked(undefined);
    const timer = setInterval(redraw, 200);
    redraw();
    await runEach(view.current, isAll, running.current).catch((error) => setProblem(messageOf(error)));
    clearInterval(timer);
    running.current = null;
    redraw();
  };
  const append = (sql: string) => {
    const end = view.current?.state.doc.length ?? 0;
    // A semicolon keeps it apart from a statement that has none.
    const gap = end === 0 ? "" : /;\s*$/.test(view.current?.state.doc.toString() ?? "") ? "\n\n" : "\n;\n\n";
    const selection = { anchor: end + gap.length };
    view.current?.dispatch({ changes: { from: end, insert: gap + sql }, selection, scrollIntoView: true });
    view.current?.focus();
  };

  useEffect(() => {
    if (host.current) view.current = createEditor(host.current, welcome, () => standing.current, run);
    const open = (event: Event) => append((event as CustomEvent).detail);
    const warn = (event: Event) => (standing.current.inTransaction || running.current) && event.preventDefault();
    addEventListener(OPEN_SQL, open);
    addEventListener("beforeunload", warn);
    return () => {
      removeEventListener(OPEN_SQL, open);
      removeEventListener("beforeunload", warn);
      view.current?.destroy();
    };
  }, []);
  useEffect(() => {
    if (isShown) view.current?.focus();
  }, [isShown]);

  const shown = picked ?? results.at(-1);
  const { database, schema, branch, inTransaction } = standing.current;
  const isRunning = running.current !== null;
  return (
    // biome-ignore lint/a11y/noStaticElementInteractions: it only adds a key for the Cancel button.
    <div
      class="worksheet"
      hidden={!isShown}
      onKeyDown={(event) => event.key === "Escape" && !event.defaultPrevented && running.current?.abort()}
    >
      <div class="editor" ref={host} />
      <div class="bar">
        <button type="button" class="primary" disabled={isRunning} onClick={() => run(false)} title="Ctrl-Enter">
          Run
        </button>
        <button type="button" disabled={isRunning} onClick={() => run(true)} title="Ctrl-Shift-Enter">
          Run all
        </button>
        <button type="button" disabled={!isRunning} onClick={() => running.current?.abort()} title="Escape">
          Cancel
        </button>
        <span class="summary">
          <span class="quiet">in {spell(database, schema)}</span>{" "}
          {branch !== "main" && <span class="badge busy">branch {branch}</span>}
          {inTransaction && <span class="badge busy">transaction open</span>}
        </span>
        {results.length > 1 && (
          <select
            aria-label="Statement"
            value={results.indexOf(shown as Result)}
            onChange={(event) => setPicked(results[Number(event.currentTarget.value)])}
          >
            {results.map((result, index) => (
              <option key={index} value={index}>
                {result.number}: {result.sql.slice(0, 50)}
              </option>
            ))}
          </select>
        )}
        <button
          type="button"
          aria-pressed={shown === "history"}
          onClick={() => setPicked(shown === "history" ? undefined : "history")}
        >
          History
        </button>
      </div>
      {problem && <Problem>{problem}</Problem>}
      {shown === "history" ? (
        <Listing
          rows={remembered()}
          empty="The statements that you run in this browser appear here."
          fields={[
            ["When", (each) => moment(each.at)],
            [
              "Statement",
              (each) => (
                <button
                  type="button"
                  class="plain"
                  onClick={() => append(`${each.sql}${/--|\/\//.test(each.sql) ? "\n" : ""};`)}
                >
                  {each.sql.slice(0, 300)}
                </button>
              ),
              "code",
            ],
          ]}
        />
      ) : shown ? (
        <Outcome key={shown} result={shown} />
      ) : (
        <Empty>
          Ctrl-Enter runs the statement at the cursor, or the selection. Drop a file anywhere to{" "}
          <a href={link("load")}>load it</a>.
        </Empty>
      )}
    </div>
  );
}

// What came of one statement.

import { useState } from "preact/hooks";
import { Problem } from "../parts";
import { counted, duration } from "../text";
import { Chart } from "./Chart";
import { Grid } from "./Grid";
import type { Result } from "./result";

async function download(result: Result): Promise<void> {
  const href = URL.createObjectURL(await result.toCsv());
  Object.assign(document.createElement("a"), {
    href,
    download: result.isWhole ? "result.csv" : "result-part.csv",
  }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export function Outcome({ result }: { result: Result }) {
  const [isChart, setChart] = useState(false);
  const [isSaving, setSaving] = useState(false);
  const { columns, ending, stopped } = result;
  const isRunning = !ending && !stopped;
  const rows = columns && `${counted(result.length, "row")}${result.isWhole ? "" : " so far"}`;
  if (ending?.error) return <Problem>{ending.error}</Problem>;
  const save = () => {
    setSaving(true);
    download(result).finally(() => setSaving(false));
  };
  return (
    <>
      {stopped && <Problem>{stopped}</Problem>}
      <div class="bar">
        <span role="status" aria-busy={isRunning} class="summary">
          {isRunning && <progress />} {rows ?? ending?.message ?? (isRunning && "Running")}{" "}
          <span class="quiet">· {duration(result.milliseconds)}</span>
        </span>
        {columns && (
          <>
            <button type="button" aria-pressed={isChart} onClick={() => setChart(!isChart)}>
              Chart
            </button>
            <button type="button" disabled={isRunning || isSaving} onClick={save}>
              {result.isWhole || isRunning ? "Download CSV" : "Download these rows"}
            </button>
          </>
        )}
      </div>
      {columns && (isChart ? <Chart result={result} /> : <Grid result={result} />)}
    </>
  );
}

// A quick chart of one column against another. A line over numbers or times is to scale; the rest follow the rows.

import { useState } from "preact/hooks";
import type { Column } from "../api";
import { Plot, type Point } from "../Plot";
import { Choice, Empty } from "../parts";
import { count, counted } from "../text";
import type { Result } from "./result";

const MOST_POINTS = { bars: 200, line: 5000 };

function toScale(points: Point[], { type, isNumber }: Column): Point[] {
  if (!isNumber && !/^(DATE|TIME)/.test(type)) return points;
  const time = (label: string) => Date.parse(type === "TIME" ? `1970-01-01T${label}` : label);
  const placed = points.map((point) => ({ ...point, at: (isNumber ? Number : time)(point.label) }));
  return placed.filter((point) => Number.isFinite(point.at)).sort((a, b) => a.at - b.at);
}

export function Chart({ result }: { result: Result }) {
  const columns = (result.columns ?? []).map((column, index) => ({ ...column, key: String(index) }));
  const numbers = columns.filter((column) => column.isNumber);
  const label = columns.find((column) => !column.isNumber) ?? columns[0];
  const [x, setX] = useState(label?.key ?? "");
  const [y, setY] = useState((numbers.find((column) => column !== label) ?? numbers[0])?.key ?? "");
  const [kind, setKind] = useState<"bars" | "line">(/^(DATE|TIME)/.test(label?.type ?? "") ? "line" : "bars");
  if (numbers.length === 0 || result.length === 0) return <Empty>A chart needs rows with a column of numbers.</Empty>;
  const rows = result.rows(0, MOST_POINTS[kind]);
  const all = rows.map((row) => ({ label: row[Number(x)] ?? "NULL", value: Number(row[Number(y)] ?? Number.NaN) }));
  const by = columns[Number(x)];
  const points = kind === "line" && by ? toScale(all, by) : all;
  const undrawn = rows.length - points.filter((point) => Number.isFinite(point.value)).length;
  const options = (of: typeof columns) => of.map((column) => [column.key, column.name] as const);
  return (
    <div class="chart">
      <div class="fields">
        <Choice label="Draw" value={kind} options={["bars", "line"]} onChange={setKind} />
        <Choice label="Of" value={y} options={options(numbers)} onChange={setY} />
        <Choice label="By" value={x} options={options(columns)} onChange={setX} />
        {rows.length < result.length && <span class="quiet">Only the first {count(rows.length)} rows are drawn.</span>}
        {undrawn > 0 && <span class="quiet">Left out as NULL, NaN or infinite: {counted(undrawn, "row")}.</span>}
      </div>
      <Plot title={`${columns[Number(y)]?.name} by ${by?.name}`} points={points} kind={kind} />
    </div>
  );
}

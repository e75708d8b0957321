// A result's rows, a page at a time.

import { useState } from "preact/hooks";
import { count } from "../text";
import type { Result } from "./result";

const MOST_CELLS = 10_000;
const LONGEST_CELL = 2000;

export function Grid({ result }: { result: Result }) {
  const columns = result.columns ?? [];
  const size = Math.max(1, Math.min(100, Math.floor(MOST_CELLS / columns.length)));
  const [page, setPage] = useState(0);
  const last = Math.max(0, Math.ceil(result.length / size) - 1);
  const turn = (label: string, sign: string, to: number) => (
    // A disabled button would lose the focus.
    <button type="button" aria-label={label} aria-disabled={to === page} onClick={() => setPage(to)}>
      {sign}
    </button>
  );
  return (
    <>
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: the keyboard must be able to scroll it. */}
      <section class="grid" tabIndex={0} aria-label="Rows" key={page}>
        <table>
          <thead>
            <tr>
              <td />
              {columns.map(({ name, type, isNumber }, index) => (
                <th key={index} class={isNumber ? "number" : ""}>
                  {name}
                  <small>{type}</small>
                </th>
              ))}
            </tr>
          </thead>
          <tbody>
            {result.rows(page * size, (page + 1) * size).map((row, index) => (
              <tr key={index}>
                <th scope="row">{page * size + index + 1}</th>
                {row.map((cell, at) => (
                  <td key={at} class={columns[at]?.isNumber ? "number" : ""}>
                    {cell === null ? <i class="quiet">NULL</i> : cell.slice(0, LONGEST_CELL)}
                    {cell && cell.length > LONGEST_CELL && (
                      <i class="quiet">… {count(cell.length)} characters in all</i>
                    )}
                  </td>
                ))}
              </tr>
            ))}
          </tbody>
        </table>
      </section>
      {last > 0 && (
        <nav class="bar" aria-label="Pages of rows">
          {turn("First page", "«", 0)}
          {turn("Previous page", "‹", Math.max(0, page - 1))}
          <span>
            Page {count(page + 1)} of {count(last + 1)}
          </span>
          {turn("Next page", "›", Math.min(last, page + 1))}
          {turn("Last page", "»", last)}
        </nav>
      )}
    </>
  );
}

// What the pages are made of.

import type { ComponentChildren } from "preact";
import { useEffect, useState } from "preact/hooks";
import { count, messageOf } from "./text";

export interface Loading<T> {
  value?: T;
  error?: string;
  reload(): void;
}

/** Loads again when `key` changes, and with `every` so many milliseconds after the last time, while the tab is seen. */
export function useLoad<T>(load: (signal: AbortSignal) => Promise<T>, key: string, every?: number): Loading<T> {
  const [state, setState] = useState<{ key: string; value?: T; error?: string }>({ key });
  const [round, setRound] = useState(0);
  useEffect(() => {
    const control = new AbortController();
    let timer: number | undefined;
    const step = async (isFirst: boolean) => {
      if (isFirst || !document.hidden) {
        const outcome = await load(control.signal).then(
          (value) => ({ value }),
          (error) => ({ error: messageOf(error) }),
        );
        if (control.signal.aborted) return;
        setState({ key, ...outcome });
      }
      if (every) timer = setTimeout(step, every, false);
    };
    step(true);
    return () => {
      control.abort();
      clearTimeout(timer);
    };
  }, [key, round]);
  return { ...(state.key === key ? state : {}), reload: () => setRound((last) => last + 1) };
}

export function Loaded<T>({ of, children }: { of: Loading<T>; children: (value: T) => ComponentChildren }) {
  if (of.error !== undefined) return <Problem retry={of.reload}>{of.error}</Problem>;
  return of.value === undefined ? (
    <p class="quiet" role="status">
      Loading…
    </p>
  ) : (
    children(of.value)
  );
}

export function Problem({ children, retry }: { children: ComponentChildren; retry?: () => void }) {
  return (
    <div class="problem" role="alert">
      <span>{children}</span>
      {retry && (
        <button type="button" onClick={retry}>
          Try again
        </button>
      )}
    </div>
  );
}

export const Empty = ({ children }: { children: ComponentChildren }) => <p class="empty">{children}</p>;

const TONES: Record<string, string> = {
  success: "good",
  succeeded: "good",
  active: "good",
  started: "good",
  running: "busy",
  failed: "bad",
  failing: "bad",
  denied: "bad",
  stale: "bad",
};

export function State({ of }: { of: string | null | undefined }) {
  const word = of?.toLowerCase() ?? "";
  return <span class={`badge ${Object.hasOwn(TONES, word) ? TONES[word] : ""}`}>{word}</span>;
}

/** A heading, how a row gives its cell, and the cell's class. */
export type Field<T> = readonly [string, (row: T) => ComponentChildren, ("number" | "code" | "prose")?];

const STEP = 100;

/** The first of many items, and a button for more. */
export function useFirst<T>(items: readonly T[]): [T[], ComponentChildren] {
  const [shown, setShown] = useState(STEP);
  const more = items.length > shown && (
    <button type="button" class="more" onClick={() => setShown(shown + 5 * STEP)}>
      Show more of {count(items.length)}
    </button>
  );
  return [items.slice(0, shown), more];
}

export function Listing<T>(props: { rows: readonly T[]; fields: readonly Field<T>[]; empty: ComponentChildren }) {
  const [rows, more] = useFirst(props.rows);
  if (rows.length === 0) return <Empty>{props.empty}</Empty>;
  return (
    <div class="listing">
      <table>
        <thead>
          <tr>
            {props.fields.map(([heading, , kind]) => (
              <th key={heading} class={kind === "number" ? kind : ""}>
                {heading}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map((row, index) => (
            <tr key={index}>
              {props.fields.map(([heading, cell, kind]) => (
                <td key={heading} class={kind}>
                  {cell(row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
      {more}
    </div>
  );
}

export function Facts({ of }: { of: readonly (readonly [string, ComponentChildren])[] }) {
  return (
    <dl class="facts">
      {of
        .filter(([, value]) => value != null && value !== "")
        .map(([name, value]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ))}
    </dl>
  );
}

export function Code({ children }: { children: string }) {
  const [copied, setCopied] = useState("");
  return (
    <div class="snippet">
      <pre>{children}</pre>
      {navigator.clipboard && (
        <button type="button" onClick={() => navigator.clipboard.writeText(children).then(() => setCopied(children))}>
          {copied === children ? "Copied" : "Copy"}
        </button>
      )}
    </div>
  );
}

export function Choice<T extends string>(props: {
  label: string;
  value: T;
  options: readonly (T | readonly [T, string])[];
  onChange(value: NoInfer<T>): void;
}) {
  return (
    <label>
      {props.label}
      <select value={props.value} onChange={(event) => props.onChange(event.currentTarget.value as T)}>
        {props.options
          .map((option) => (typeof option === "string" ? ([option, option] as const) : option))
          .map(([value, text]) => (
            <option key={value} value={value}>
              {text}
            </option>
          ))}
      </select>
    </label>
  );
}

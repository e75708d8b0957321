// How a file is read. Each field has the name of its flag, since errors give their advice in flags.

import { Choice, Loaded, useLoad } from "../parts";

/** By their names in the route. Those that are not set are absent. */
export type Options = Record<string, string>;

const FORMATS = ["CSV", "JSON", "Parquet", "Avro", "Arrow"].map((it) => [`FORMAT_${it.toUpperCase()}`, it] as const);

export function Reading(props: { options: Options; isNeeded: boolean; onChange(to: Options): void }) {
  const { options } = props;
  const set = (name: string, value: string) =>
    props.onChange(Object.fromEntries(Object.entries({ ...options, [name]: value }).filter(([, value]) => value)));
  const choice = (name: string, label: string, ...choices: (readonly [string, string])[]) => (
    <Choice label={label} value={options[name] ?? ""} options={choices} onChange={(value) => set(name, value)} />
  );
  const text = (name: string, label: string, example: string) => (
    <label>
      {label} (--{name.replace("_", "-")})
      <input
        placeholder={example}
        // As part of no form, Enter applies it and loads nothing.
        form="none"
        value={options[name] ?? ""}
        onChange={(event) => set(name, event.currentTarget.value)}
      />
    </label>
  );
  return (
    <details ref={(details) => void (details && props.isNeeded && details.setAttribute("open", ""))}>
      <summary>How the file is read</summary>
      <div class="fields">
        {choice("format", "Format (--format)", ["", "by its name"], ...FORMATS)}
        {choice(
          "delimiter",
          "Between fields (--delimiter)",
          ["", "recognized"],
          [",", "comma"],
          [";", "semicolon"],
          ["\t", "tab"],
          ["|", "pipe"],
          [" ", "space"],
        )}
        {text("skip_rows", "Lines to skip", "0")}
        {choice(
          "header",
          "First row",
          ["", "names, if it looks so"],
          ["true", "names (--header)"],
          ["false", "data (--no-header)"],
        )}
        {choice("decimal_comma", "Decimals", ["", "1234.5"], ["true", "1234,5 (--decimal-comma)"])}
        {text("thousands", "Between thousands", "none")}
        {text("date_format", "Dates", "%d/%m/%Y")}
        {text("null", "Text for null", "NA")}
        {text("encoding", "Encoding", "utf-8")}
      </div>
    </details>
  );
}

const SHOWN_LINES = 6;

/** The first lines of a file, unless it is not text. */
export function Start({ file }: { file: File }) {
  return (
    <Loaded of={useLoad(() => file.slice(0, 4096).text(), "")}>
      {(text) =>
        !text.includes("\0") && (
          <>
            <h2>Its first lines</h2>
            <pre class="start">{text.split(/\r\n?|\n/, SHOWN_LINES).join("\n")}</pre>
          </>
        )
      }
    </Loaded>
  );
}

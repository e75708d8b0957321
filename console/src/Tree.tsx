// The catalog as a tree, whose branches are listed when they are opened.

import type { ComponentChildren } from "preact";
import { useEffect, useState } from "preact/hooks";
import type { Row } from "./api";
import { databases, forget, relations, schemas, useCatalogVersion } from "./catalog";
import { Loaded, type Loading, useFirst, useLoad } from "./parts";
import { link } from "./route";

interface Shown {
  filter: string;
  /** The database and schema that are open at first, and the table whose page this is. */
  here: readonly (string | undefined)[];
}

/** Keeps the old names in place while the new ones come. */
function useNames<T>(load: () => Promise<T>, key: string): Loading<T> {
  const [names, version] = [useLoad(load, key), useCatalogVersion()];
  useEffect(names.reload, [version]);
  return names;
}

export function Tree({ here }: Pick<Shown, "here">) {
  const [filter, setFilter] = useState("");
  const names = useNames(databases, "");
  return (
    <aside aria-label="Catalog">
      <div class="bar">
        <input
          type="search"
          aria-label="Filter the tables of open schemas"
          placeholder="Filter tables"
          onInput={(event) => setFilter(event.currentTarget.value.toLowerCase())}
        />
        <button type="button" onClick={forget} aria-label="Refresh the catalog" title="Refresh">
          ↻
        </button>
      </div>
      <Loaded of={names}>
        {(all) => (
          <Branches names={all} open={here[0]} empty="No database is granted to you.">
            {(database) => <Schemas database={database} filter={filter} here={here[0] === database ? here : []} />}
          </Branches>
        )}
      </Loaded>
    </aside>
  );
}

function Branches(props: { names: string[]; open?: string; empty: string; children(name: string): ComponentChildren }) {
  const [names, more] = useFirst(props.names);
  const [toggled, setToggled] = useState(new Map<string, boolean>());
  // What a page has opened stays open.
  useEffect(() => setToggled((before) => (props.open ? new Map(before).set(props.open, true) : before)), [props.open]);
  if (names.length === 0) return <p class="quiet">{props.empty}</p>;
  return (
    <ul>
      {names.map((name) => {
        const isOpen = toggled.get(name) ?? name === props.open;
        return (
          <li key={name}>
            <button
              type="button"
              aria-expanded={isOpen}
              onClick={() => setToggled(new Map(toggled).set(name, !isOpen))}
            >
              {name}
            </button>
            {isOpen && props.children(name)}
          </li>
        );
      })}
      {more && <li>{more}</li>}
    </ul>
  );
}

function Schemas({ database, filter, here }: Shown & { database: string }) {
  return (
    <Loaded of={useNames(() => schemas(database), database)}>
      {(all) => (
        <Branches names={all} open={here[1]} empty="No schemas">
          {(schema) => <Relations place={[database, schema]} filter={filter} here={here[1] === schema ? here : []} />}
        </Branches>
      )}
    </Loaded>
  );
}

function Relations({ place, filter, here }: Shown & { place: [string, string] }) {
  const all = useNames(() => relations(...place), link(...place));
  // A link may lead to a table that someone else has made since the names were listed.
  const unlisted = all.value?.every((row) => row.name !== here[2]) ? here[2] : undefined;
  useEffect(() => {
    if (unlisted) forget();
  }, [unlisted]);
  const fitting = all.value?.filter((row) => row.name?.toLowerCase().includes(filter)) ?? [];
  const [rows, more] = useFirst<Row>(fitting);
  return (
    <Loaded of={all}>
      {() => (
        <ul>
          {rows.map(({ name, kind }) => (
            <li key={name}>
              <a
                href={link("table", ...place, name ?? "")}
                aria-current={name === here[2] ? "page" : undefined}
                title={name ?? ""}
              >
                <span>{name}</span>
                {kind !== "TABLE" && <small>{kind?.toLowerCase()}</small>}
              </a>
            </li>
          ))}
          {rows.length === 0 && <li class="quiet">{filter ? "No table fits" : "No tables"}</li>}
          {more && <li>{more}</li>}
        </ul>
      )}
    </Loaded>
  );
}

// A table's page, with a tab for each side of it.

import { query, type Row, type Welcome } from "../api";
import { relationsIn } from "../catalog";
import { Code, Empty, Facts, Listing, Loaded, useLoad } from "../parts";
import { link, openInEditor } from "../route";
import { bytes, count, literal, moment, type Path, quote, spell } from "../text";
import { Connect } from "./Connect";
import { Health } from "./Health";
import { History } from "./History";
import { Files, Partitions } from "./Storage";

export function Table({ path, tab = "columns", server }: { path: Path; tab?: string; server: Welcome }) {
  const found = useLoad(async (signal) => {
    const all = relationsIn(path[0], path[1], ", row_count, bytes, table_owner, created, comment");
    return (await query(`${all} AND table_name = ${literal(path[2])}`, signal))[0] ?? null;
  }, "");
  return (
    <section class="page">
      <p class="quiet">{spell(path[0], path[1])}</p>
      <div class="bar">
        <h1 class="summary">{path[2]}</h1>
        <button
          type="button"
          class="primary"
          onClick={() => openInEditor(`SELECT * FROM ${spell(...path)} LIMIT 100;`)}
        >
          Query
        </button>
        {found.value?.kind === "TABLE" && (
          <a class="button" href={link("load", ...path)}>
            Load a file
          </a>
        )}
      </div>
      <Loaded of={found}>
        {(table) =>
          table ? (
            <Tabs table={table} path={path} tab={tab} server={server} />
          ) : (
            <Empty>There is no such table, or it is not granted to you.</Empty>
          )
        }
      </Loaded>
    </section>
  );
}

function Tabs({ table, path, tab, server }: { table: Row; path: Path; tab: string; server: Welcome }) {
  const kind = table.kind === "VIEW" ? "VIEW" : "TABLE";
  const stored = {
    partitions: <Partitions path={path} />,
    history: <History path={path} />,
    files: <Files path={path} />,
    health: <Health path={path} />,
  };
  const tabs = Object.entries({
    columns: <Columns path={path} kind={kind} />,
    ...(kind === "TABLE" && stored),
    grants: <Grants path={path} kind={kind} />,
    connect: <Connect path={path} server={server} />,
  });
  return (
    <>
      {table.comment && <p>{table.comment}</p>}
      <Facts
        of={[
          ["Kind", table.kind?.toLowerCase()],
          ["Rows in data files", count(table.row_count)],
          ["Size", bytes(table.bytes)],
          ["Owner", table.table_owner],
          ["Created", moment(table.created)],
        ]}
      />
      <nav class="tabs" aria-label="Sides of the table">
        {tabs.map(([name]) => (
          <a key={name} href={link("table", ...path, name)} aria-current={name === tab ? "page" : undefined}>
            {name}
          </a>
        ))}
      </nav>
      {tabs.find(([name]) => name === tab)?.[1]}
    </>
  );
}

function Columns({ path, kind }: { path: Path; kind: string }) {
  const columns = useLoad((signal) => query(`DESCRIBE ${kind} ${quote(...path)}`, signal), "");
  const definition = useLoad(
    (signal) => query(`SELECT GET_DDL('${kind}', ${literal(quote(...path))}) AS ddl`, signal),
    "",
  );
  return (
    <>
      <Loaded of={columns}>
        {(rows) => (
          <Listing
            rows={rows}
            empty="It has no columns."
            fields={[
              ["Column", (row) => row.name],
              ["Type", (row) => `${row.type}${row["null?"] === "N" ? " NOT NULL" : ""}`, "code"],
              ["Partitioned by", (row) => row.partition, "code"],
              ["Comment", (row) => row.comment],
            ]}
          />
        )}
      </Loaded>
      <h2>Definition</h2>
      <Loaded of={definition}>{([row]) => <Code>{row?.ddl ?? ""}</Code>}</Loaded>
    </>
  );
}

function Grants({ path, kind }: { path: Path; kind: string }) {
  return (
    <Loaded of={useLoad((signal) => query(`SHOW GRANTS ON ${kind} ${quote(...path)}`, signal), "")}>
      {(rows) => (
        <Listing
          rows={rows}
          empty="You may see none of its grants."
          fields={[
            ["Privilege", (row) => row.privilege, "code"],
            ["To", (row) => `${row.granted_to?.toLowerCase()} ${row.grantee_name}`],
            ["By", (row) => row.granted_by],
            ["Since", (row) => moment(row.created_on)],
          ]}
        />
      )}
    </Loaded>
  );
}

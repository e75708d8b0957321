// What to type in each engine to read a table.

import { useState } from "preact/hooks";
import type { Welcome } from "../api";
import { Choice, Code } from "../parts";
import { literal, type Path, quote, spell } from "../text";

const shell = (text: string): string => `'${text.replaceAll("'", "'\\''")}'`;
const backticks = (...parts: string[]): string => parts.map((part) => `\`${part.replaceAll("`", "``")}\``).join(".");
/** A value in a file of Java properties. */
const property = (text: string): string =>
  text.replace(/[^\w.-]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);

function snippets(path: Path, { isOpen, grpcPort }: Welcome): Record<string, string> {
  const [database, schema, table] = path;
  const python = JSON.stringify;
  const rest = (location.origin + location.pathname).replace(/\/$/, "");
  const hasTls = location.protocol === "https:";
  const grpc = `${location.hostname}:${grpcPort}`;
  const url = `${hasTls ? "grpc+tls" : "grpc"}://${grpc}`;
  const token = (text: string) => (isOpen ? "" : text);
  const select = `SELECT * FROM ${spell(...path)}`;
  return {
    DuckDB: `ATTACH ${literal(database)} AS calve (TYPE iceberg, ENDPOINT '${rest}', ${isOpen ? "AUTHORIZATION_TYPE 'none'" : "TOKEN 'TOKEN'"});
SELECT * FROM calve.${quote(schema, table)};`,
    Python: `import calve

con = calve.connect("${url}"${token(', token="TOKEN"')})
frame = con.execute(${python(select)}).fetch_df()`,
    PyIceberg: `from pyiceberg.catalog import load_catalog

catalog = load_catalog("calve", uri="${rest}", warehouse=${python(database)}${token(', token="TOKEN"')})
rows = catalog.load_table((${python(schema)}, ${python(table)})).scan().to_arrow()`,
    Spark: `spark.sql.extensions = org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions
spark.sql.catalog.calve = org.apache.iceberg.spark.SparkCatalog
spark.sql.catalog.calve.type = rest
spark.sql.catalog.calve.uri = ${rest}
spark.sql.catalog.calve.warehouse = ${property(database)}${token("\nspark.sql.catalog.calve.token = TOKEN")}
spark.sql.catalog.calve.header.X-Iceberg-Access-Delegation = vended-credentials

SELECT * FROM calve.${backticks(schema, table)}`,
    Trino: `connector.name=iceberg
iceberg.catalog.type=rest
iceberg.rest-catalog.uri=${rest}
iceberg.rest-catalog.warehouse=${property(database)}${token("\niceberg.rest-catalog.security=OAUTH2\niceberg.rest-catalog.oauth2.token=TOKEN")}

SELECT * FROM calve.${quote(schema, table)}`,
    Flink: `CREATE CATALOG calve WITH ('type' = 'iceberg', 'catalog-type' = 'rest', 'uri' = '${rest}',
  'warehouse' = ${literal(database)}${token(", 'token' = 'TOKEN'")});
SELECT * FROM calve.${backticks(schema, table)};`,
    JDBC: `jdbc:arrow-flight-sql://${grpc}?useEncryption=${hasTls}&calve-client=jdbc${token("&token=TOKEN")}

${select}`,
    Terminal: `${token("CALVE_TOKEN=TOKEN ")}calve sql --url ${url} ${shell(select)}`,
  };
}

export function Connect({ path, server }: { path: Path; server: Welcome }) {
  const [engine, setEngine] = useState("DuckDB");
  const all = snippets(path, server);
  return (
    <>
      <div class="fields">
        <Choice label="From" value={engine} options={Object.keys(all)} onChange={setEngine} />
      </div>
      <Code>{all[engine] ?? ""}</Code>
      {!server.isOpen && (
        <p class="quiet">
          <code>ALTER USER ADD PAT my_token</code> gives you a TOKEN.
        </p>
      )}
    </>
  );
}

//! `calve demo`: loads TPC-H into a schema of its own, and shows a few statements at work.

use std::sync::Arc;
use std::time::Instant;

use arrow::array::RecordBatchReader;
use calve_catalog::{Catalog, CreateMode, DEFAULT_DATABASE, Ident, Principal, SchemaPath};
use calve_sql::Session;
use calve_tasks::{JobTarget, Jobs, Placement};
use tokio::runtime::Handle;
use tpchgen::generators::{
    CustomerGenerator, LineItemGenerator, NationGenerator, OrderGenerator, PartGenerator, PartSuppGenerator,
    RegionGenerator, SupplierGenerator,
};
use tpchgen_arrow::{
    CustomerArrow, LineItemArrow, NationArrow, OrderArrow, PartArrow, PartSuppArrow, RegionArrow, SupplierArrow,
};

use crate::error::Result;
use crate::options::{DEFAULT_WAREHOUSE, Embedded};
use crate::output::{Format, note};
use crate::sql::{Connection, Shown, show};

type Generate = fn(f64) -> Box<dyn RecordBatchReader + Send>;

const TABLES: [(&str, Generate); 8] = [
    ("region", |scale| Box::new(RegionArrow::new(RegionGenerator::new(scale, 1, 1)))),
    ("nation", |scale| Box::new(NationArrow::new(NationGenerator::new(scale, 1, 1)))),
    ("supplier", |scale| Box::new(SupplierArrow::new(SupplierGenerator::new(scale, 1, 1)))),
    ("customer", |scale| Box::new(CustomerArrow::new(CustomerGenerator::new(scale, 1, 1)))),
    ("part", |scale| Box::new(PartArrow::new(PartGenerator::new(scale, 1, 1)))),
    ("partsupp", |scale| Box::new(PartSuppArrow::new(PartSuppGenerator::new(scale, 1, 1)))),
    ("orders", |scale| Box::new(OrderArrow::new(OrderGenerator::new(scale, 1, 1)))),
    ("lineitem", |scale| Box::new(LineItemArrow::new(LineItemGenerator::new(scale, 1, 1)))),
];

const TOUR: [(&str, &str); 5] = [
    (
        "Revenue by region, from a join of five tables",
        "SELECT r_name AS region, count(*) AS items, sum(l_extendedprice * (1 - l_discount))::DECIMAL(18, 2) AS revenue
FROM lineitem
JOIN orders ON l_orderkey = o_orderkey
JOIN customer ON o_custkey = c_custkey
JOIN nation ON c_nationkey = n_nationkey
JOIN region ON n_regionkey = r_regionkey
GROUP BY r_name ORDER BY revenue DESC",
    ),
    (
        "A copy of the orders, partitioned by year",
        "CREATE TABLE IF NOT EXISTS orders_by_year PARTITION BY (YEAR(o_orderdate)) AS SELECT * FROM orders",
    ),
    (
        "A filter on the date reads only the files of that year",
        "SELECT o_orderpriority AS priority, count(*) AS orders FROM orders_by_year
WHERE o_orderdate BETWEEN '1995-03-01' AND '1995-03-31' GROUP BY 1 ORDER BY 1",
    ),
    (
        "The plan shows the files that were kept and skipped",
        "EXPLAIN SELECT o_orderkey FROM orders_by_year WHERE o_orderdate = '1995-03-15'",
    ),
    (
        "These are ordinary Iceberg tables: Spark, Trino, DuckDB and PyIceberg read them from here",
        "SELECT SYSTEM$GET_ICEBERG_TABLE_INFORMATION('orders_by_year') AS information",
    ),
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The TPC-H scale factor; 1 is six million line items
    #[arg(long, env = "CALVE_SCALE", default_value = "0.02", value_parser = parse_scale)]
    scale: f64,
    #[command(flatten)]
    pub(crate) embedded: Embedded,
}

fn parse_scale(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|scale| (0.001..=1000.0).contains(scale)).ok_or("give a number from 0.001 to 1000")
}

pub(crate) async fn run(args: Args, io: Handle) -> Result<()> {
    let engine = args.embedded.open(&io).await?;
    let schema = own_schema(engine.catalog(), args.scale).await?;
    let session = Session { schema: schema.schema.value.clone(), ..Session::new(Principal::admin()) };
    note(format_args!("Loading TPC-H at scale {} into {schema}, in {}", args.scale, args.embedded.warehouse));

    let present = engine.catalog().view(&session.principal).await?.tables(&schema).await?;
    let jobs = Jobs::embedded(engine.clone(), io.clone()).await?;
    for (name, generate) in TABLES {
        if present.iter().any(|table| table.name == name) {
            note(format_args!("  {name:<8} is there already"));
            continue;
        }
        let (reader, path, start) = (generate(args.scale), schema.table(Ident::exact(name)), Instant::now());
        let (columns, batches) = (reader.schema(), futures::stream::iter(reader));
        let (target, placement) = (JobTarget::CreateIfAbsent, Placement::default());
        let rows = jobs.ingest_stream(&session, path, target, placement, columns, batches).await?;
        note(format_args!("  {name:<8} {rows:>9} rows ({:.2} s)", start.elapsed().as_secs_f64()));
    }

    let mut connection = Connection::embedded(engine, session, &io);
    for (title, sql) in TOUR {
        note(format_args!("\n-- {title}\n{sql};"));
        if let Shown::Done(message) = show(&mut connection, sql, Format::Table).await? {
            note(message);
        }
    }
    connection.close().await;
    suggest(&args.embedded.warehouse, &schema.schema);
    Ok(())
}

/// The first of `tpch`, `tpch_2` and so on that is free, or that an earlier demo of this scale made.
async fn own_schema(catalog: &Arc<Catalog>, scale: f64) -> Result<SchemaPath> {
    let (admin, database) = (Principal::admin(), Ident::exact(DEFAULT_DATABASE));
    let comment = Some(format!("TPC-H at scale {scale}, loaded by calve demo"));
    let mut path = SchemaPath { database, schema: Ident::exact("tpch") };
    for number in 2_u64.. {
        catalog.create_schema(&admin, &path, CreateMode::IfNotExists, comment.clone()).await?;
        if catalog.view(&admin).await?.schema(&path).await?.comment == comment {
            break;
        }
        path.schema = Ident::exact(format!("tpch_{number}"));
    }
    Ok(path)
}

/// Commands that work as they are printed, wherever the program and the warehouse are.
fn suggest(warehouse: &str, schema: &Ident) {
    let calve = shell_word(&std::env::args_os().next().unwrap_or_else(|| "calve".into()).to_string_lossy());
    let at =
        if warehouse == DEFAULT_WAREHOUSE { String::new() } else { format!(" --warehouse {}", shell_word(warehouse)) };
    note(format_args!(
        "
What to try next:
  # Open the shell
  {calve} sql{at}
  # Run one query
  {calve} sql{at} \"SELECT * FROM {schema}.nation LIMIT 5\"
  # Load a file of your own: Parquet, CSV, JSON or Arrow
  {calve} ingest{at} --create my_table my_file.csv
  # Serve Flight SQL to ADBC and JDBC clients, at grpc://127.0.0.1:50051
  {calve} serve{at}"
    ));
}

fn shell_word(text: &str) -> String {
    let is_plain = text.chars().all(|character| character.is_alphanumeric() || "/._-+:".contains(character));
    if is_plain { text.to_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

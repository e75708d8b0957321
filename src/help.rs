//! The examples at the end of `--help`.

pub(crate) const CALVE: &str = "\
Examples:
  calve demo                                 try it on generated data
  calve ingest trips trips.csv --create      load a file into a new table
  calve sql \"SELECT count(*) FROM trips\"     query it; `calve sql` alone opens a shell
  calve serve                                let Python, dbt, BI tools and other engines in

`calve COMMAND --help` has a command's options, and more examples.";

pub(crate) const DEMO: &str = "\
Examples:
  calve demo
  calve demo --scale 1 --warehouse /data/tpch";

pub(crate) const SQL: &str = "\
Examples:
  calve sql
  calve sql \"SELECT * FROM trips LIMIT 10\"
  calve sql \"SELECT * FROM trips\" --format csv > trips.csv
  calve sql -f nightly.sql --warehouse /data/lake
  CALVE_PASSWORD_FILE=secret.txt calve sql --url grpc+tls://lake.example.com:50051 --user ann";

pub(crate) const INGEST: &str = "\
Examples:
  calve ingest trips trips.csv --create
  calve ingest trips 'exports/*.parquet' s3://inbox/may/ --job-id may
  calve ingest drivers changes.csv --mode upsert --key city,badge
  calve ingest trips may.parquet --mode replace-partitions --url grpc://127.0.0.1:50051";

pub(crate) const SERVE: &str = "\
Examples:
  calve serve --warehouse /data/lake
  CALVE_ADMIN_PASSWORD_FILE=secret.txt calve serve --listen 0.0.0.0:50051 --tls-cert lake.pem --tls-key lake.key";

pub(crate) const COORDINATOR: &str = "\
Examples:
  calve coordinator --etcd http://127.0.0.1:2379 --warehouse s3://lake/warehouse";

pub(crate) const WORKER: &str = "\
Examples:
  calve worker --etcd http://127.0.0.1:2379 --memory-limit 16GiB --spill-dir /scratch";

pub(crate) const BACKUP: &str = "\
Examples:
  calve backup catalog.bak --warehouse /data/lake";

pub(crate) const RESTORE: &str = "\
Examples:
  calve restore catalog.bak --etcd http://127.0.0.1:2379";

pub(crate) const CHECK: &str = "\
Examples:
  calve check --warehouse /data/lake";

pub(crate) const COMPLETIONS: &str = "\
Examples:
  calve completions bash > ~/.local/share/bash-completion/completions/calve
  calve completions zsh > ~/.zfunc/_calve
  calve completions fish > ~/.config/fish/completions/calve.fish";

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use crate::Command;

    #[test]
    fn every_command_has_examples_that_parse() {
        for command in Command::command().get_subcommands() {
            let examples = command.get_after_help().unwrap().to_string();
            for example in examples.lines().skip(1) {
                let typed = example[example.find("calve ").unwrap()..].split(" > ").next().unwrap();
                let words = typed.split('"').enumerate().flat_map(|(index, part)| match index % 2 {
                    0 => part.split_whitespace().collect(),
                    _ => vec![part],
                });
                let matches = Command::command().try_get_matches_from(words).unwrap();
                assert_eq!(matches.subcommand_name(), Some(command.get_name()));
            }
        }
    }
}

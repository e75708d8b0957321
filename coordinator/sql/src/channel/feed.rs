//! Applies a feed of changes: of the events for one key, the newest takes the place of the table's row.
//!
//! A deleted row no longer tells how new its last event was. So a ledger keeps that for the keys deleted last.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::datatypes::{DataType, Int64Type};
use calve_catalog::{Ledger, Mark, Privileges, Table};
use calve_iceberg::{Datum, Field, FormatVersion, PrimitiveType};
use calve_proto::store as pb;
use calve_proto::v1::OpenChannel;
use calve_worker::source::Message;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::ident;
use futures::TryStreamExt;
use itertools::Itertools;
use parking_lot::Mutex;
use roaring::RoaringTreemap;

use super::debezium::{self, Envelope};
use super::{Sent, blocking};
use crate::change::{Changing, FILE, POSITION};
use crate::diff::keys::Keys;
use crate::diff::weighted::project;
use crate::query::Planner;
use crate::result::present;
use crate::statements::select;
use crate::{Error, Result, change};

pub(super) const NEEDED: Privileges = Privileges::INSERT.union(Privileges::UPDATE).union(Privileges::DELETE);
/// About 400,000 keys.
const MOST_DELETED_BYTES: u64 = 16 << 20;

/// A digest of a row's key. It is stored, so it must not change.
type Key = [u8; 16];
/// Bytes that sort as the values of the ordering column do. Empty for none.
type Order = Vec<u8>;

pub(super) struct Feed {
    /// The ids of the key's columns, and of the ordering one.
    key: Vec<i32>,
    order: Option<i32>,
    /// The member that marks a delete.
    flag: Option<String>,
    envelope: Option<Envelope>,
    /// The ledger's parts that have been read, by their names.
    deleted: Mutex<HashMap<String, Arc<HashMap<Key, Order>>>>,
}

struct Event {
    row: u32,
    order: Order,
    deletes: bool,
}

/// Widening a column changes none of these bytes.
fn sortable(column: &dyn Array, row: usize) -> Option<Order> {
    let number = |value: i128| (value ^ i128::MIN).to_be_bytes().to_vec();
    Some(match Datum::from_array(column, row)? {
        Datum::Boolean(value) => number(value.into()),
        Datum::Int(value) => number(value.into()),
        Datum::Long(value) => number(value.into()),
        Datum::Decimal(value) => number(value),
        other => other.to_bytes(),
    })
}

/// Nothing if a column is null.
fn key_of(columns: &[ArrayRef], row: usize) -> Option<Key> {
    let mut hasher = blake3::Hasher::new();
    for column in columns {
        let bytes = sortable(column, row)?;
        hasher.update(&(bytes.len() as u64).to_le_bytes()).update(&bytes);
    }
    hasher.finalize().as_bytes().first_chunk().copied()
}

impl Feed {
    /// Nothing for a channel that only appends.
    pub(super) async fn of(planner: &Planner<'_>, table: &Table, open: &OpenChannel) -> Result<Option<Self>> {
        let given = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        if !open.order_from.is_empty() && (!open.debezium || open.order_by.is_empty()) {
            return Err(Error::option("order_from", "it needs debezium and order_by"));
        } else if open.key.is_empty() && open.order_by.is_empty() && open.delete_column.is_empty() && !open.debezium {
            return Ok(None);
        }
        let (name, schema) = (table.path().to_string(), table.metadata.current_schema());
        planner.view.writable_table(&table.path(), NEEDED).await?;
        if open.key.is_empty() && schema.identifier_field_ids().is_empty() {
            return Err(Error::option("channel", "a change feed needs a key"));
        } else if table.metadata.format_version() < FormatVersion::V2 {
            return Err(Error::unsupported("a change feed into a table of format version 1"));
        } else if open.debezium && !open.delete_column.is_empty() {
            return Err(Error::option("delete_column", "Debezium's envelope tells the deletes"));
        } else if schema.fields().iter().any(|field| field.name.eq_ignore_ascii_case(&open.delete_column)) {
            return Err(Error::option("delete_column", "it must not be a column of the table"));
        }
        let key = change::key_ids(&name, schema, &open.key)?;
        let order = given(&open.order_by)
            .map(|column| change::key_ids(&name, schema, &[column]))
            .transpose()?
            .and_then(|ids| ids.first().copied());
        let named = |id: &i32| schema.name_by_id(*id);
        let envelope = open.debezium.then(|| Envelope {
            key: key.iter().filter_map(named).collect(),
            order: order.as_ref().and_then(named).zip(given(&open.order_from)),
            dates: schema
                .fields()
                .iter()
                .filter(|it| it.field_type.as_primitive() == Some(&PrimitiveType::Date))
                .map(|it| it.name.clone())
                .collect(),
        });
        let flag = if open.debezium { Some(debezium::DELETED.to_owned()) } else { given(&open.delete_column) };
        Ok(Some(Self { key, order, flag, envelope, deleted: Mutex::default() }))
    }

    /// The messages with plain rows in the place of envelopes.
    pub(super) fn unwrap(&self, mut sent: Vec<Sent>) -> Result<Vec<Sent>> {
        for (envelope, sent) in sent.iter_mut().filter_map(|sent| Some((self.envelope.as_ref()?, sent))) {
            sent.rows = match &sent.rows {
                Some(Message::Json(text)) => Some(Message::Json(
                    envelope.rows(text).map_err(|reason| Error::option(sent.name(), reason))?.into(),
                )),
                Some(Message::Arrow(_)) => return Err(Error::option(sent.name(), "Debezium's envelope comes as JSON")),
                None => None,
            };
        }
        Ok(sent)
    }

    /// What events have: the table's columns, of which a delete needs only the key, and then its flag.
    pub(super) fn columns(&self, own: &[Field]) -> Vec<Field> {
        let flag = self.flag.iter().map(|name| Field::new(0, name, PrimitiveType::String, false));
        own.iter().map(|field| Field { required: false, ..field.clone() }).chain(flag).collect()
    }

    /// Takes the rows that the events replace out of the table, and leaves in `rows` those that are to be added.
    pub(super) async fn apply(
        self: &Arc<Self>,
        planner: &Planner<'_>,
        table: &Table,
        changing: &mut Changing<'_>,
        rows: &mut Vec<RecordBatch>,
    ) -> Result<Option<Mark>> {
        if let Some(shield) = planner.shield(table, &changing.state).await? {
            return Err(shield.refusal("a change feed"));
        }
        let fields = table.metadata.current_schema().fields().to_vec();
        let position = |id: &i32| {
            fields
                .iter()
                .position(|field| field.id == *id)
                .ok_or_else(|| Error::option("channel", "its key and its order must be columns of the table"))
        };
        let places: Vec<_> = self.key.iter().chain(&self.order).map(position).try_collect()?;
        let all = arrow::compute::concat_batches(&rows[0].schema(), &*rows)?;
        let (this, own, wanted) = (Arc::clone(self), all.clone(), places.clone());
        let mut events = blocking(move || this.newest(&own, &wanted)).await?;
        let ledger = match self.order {
            Some(order) => Some(
                planner.view.ledger(&table.id, &format!("deleted-{}-by-{order}", self.key.iter().join("-"))).await?,
            ),
            None => None,
        };
        for part in self.recall(planner, ledger.as_ref()).await? {
            events.retain(|key, event| part.get(key).is_none_or(|deleted| *deleted <= event.order));
        }
        let stored = project(
            changing.rows()?.build()?,
            places
                .iter()
                .enumerate()
                .map(|(at, place)| ident(&fields[*place].name).alias(format!("${at}")))
                .chain([ident(FILE), ident(POSITION)]),
        )?;
        let positions = self.replaced(planner, stored, &all.project(&places[..self.key.len()])?, &mut events).await?;
        changing.mark_deleted(positions)?;
        let kept: UInt32Array =
            events.values().filter(|event| !event.deletes).map(|event| event.row).sorted_unstable().collect();
        let kept = arrow::compute::take_record_batch(&all.project(&(0..fields.len()).collect_vec())?, &kept)?;
        *rows = Vec::from_iter((kept.num_rows() > 0).then_some(kept));
        let deleted = events
            .into_iter()
            .filter(|(_, event)| event.deletes)
            .map(|(key, event)| pb::DeletedKey { key: key.into(), order: event.order })
            .collect_vec();
        Ok(match ledger {
            Some(ledger) if deleted.is_empty() => Some(ledger.unchanged()),
            Some(ledger) => Some(ledger.add(&planner.engine.catalog, &deleted, MOST_DELETED_BYTES).await?),
            None => None,
        })
    }

    /// The last event of each key. `places` are those of the key's columns, and then of the ordering one.
    fn newest(&self, rows: &RecordBatch, places: &[usize]) -> Result<HashMap<Key, Event>> {
        let (used, mut events) = (rows.project(places)?, HashMap::<Key, Event>::new());
        let (key, order) = used.columns().split_at(self.key.len());
        let flags = self
            .flag
            .as_ref()
            .and(rows.columns().last())
            .map(|flags| arrow::compute::cast(flags, &DataType::Utf8View))
            .transpose()?;
        let lacks = |what: &str| Error::option("event", format!("it has no value for {what}"));
        for row in 0..rows.num_rows() {
            let flag = flags
                .as_ref()
                .filter(|flags| flags.is_valid(row))
                .map(|flags| flags.as_string_view().value(row).trim().to_lowercase());
            let deletes = match flag.as_deref().unwrap_or_default() {
                "true" | "1" | "d" | "delete" => true,
                "" | "false" | "0" | "c" | "i" | "r" | "u" | "create" | "insert" | "read" | "update" | "upsert" => {
                    false
                }
                other => {
                    return Err(Error::option(
                        "delete_column",
                        format!("{other:?} does not say whether to delete; send true or false"),
                    ));
                }
            };
            let order = order
                .first()
                .map_or(Some(Vec::new()), |column| sortable(column, row))
                .ok_or_else(|| lacks("the ordering column"))?;
            let key = key_of(key, row).ok_or_else(|| lacks("a column of the key"))?;
            if events.get(&key).is_none_or(|earlier| earlier.order <= order) {
                events.insert(key, Event { row: row as u32, order, deletes });
            }
        }
        Ok(events)
    }

    async fn recall(&self, planner: &Planner<'_>, ledger: Option<&Ledger>) -> Result<Vec<Arc<HashMap<Key, Order>>>> {
        let (Some(ledger), mut parts) = (ledger, HashMap::new()) else { return Ok(Vec::new()) };
        for part in &ledger.record().parts {
            let known = self.deleted.lock().get(&part.name).cloned();
            let keys = match known {
                Some(keys) => keys,
                // A key's later entries are never lower.
                None => Arc::new(
                    ledger
                        .entries::<pb::DeletedKey>(&planner.engine.catalog, part)
                        .await?
                        .into_iter()
                        .filter_map(|it| Some((it.key.try_into().ok()?, it.order)))
                        .collect(),
                ),
            };
            parts.insert(part.name.clone(), keys);
        }
        self.deleted.lock().clone_from(&parts);
        Ok(parts.into_values().collect())
    }

    /// Where the `stored` rows are that events replace. Events that are older than a row of their key are dropped.
    async fn replaced(
        &self,
        planner: &Planner<'_>,
        stored: LogicalPlan,
        keys: &RecordBatch,
        events: &mut HashMap<Key, Event>,
    ) -> Result<HashMap<String, RoaringTreemap>> {
        let (count, own) = (self.key.len(), crate::diff::weighted::columns(&stored));
        let like = arrow::datatypes::Schema::new(
            stored.schema().fields()[..count]
                .iter()
                .enumerate()
                .map(|(at, field)| field.as_ref().clone().with_name(format!("$event{at}")).with_nullable(true))
                .collect_vec(),
        );
        let keys = present(keys, &Arc::new(like.clone()))?;
        let Some(keys) = Keys::held(&keys, &like.try_into()?)? else { return Ok(HashMap::new()) };
        let mut batches = select::start(
            planner.engine,
            planner.session,
            planner.state.clone(),
            &keys.restrict(stored, &own[..count])?,
        )
        .await?;
        let (mut found, mut files) = (Vec::new(), HashMap::<String, usize>::new());
        while let Some(batch) = batches.try_next().await? {
            let [used @ .., paths, positions] = batch.columns() else { continue };
            let ((key, order), paths) = (used.split_at(count), paths.as_string_view());
            for (row, position) in positions.as_primitive::<Int64Type>().values().iter().enumerate() {
                let (Some(key), order) = (key_of(key, row), order.first().and_then(|column| sortable(column, row)))
                else {
                    continue;
                };
                if events.get(&key).is_some_and(|event| order.is_some_and(|order| order > event.order)) {
                    events.remove(&key);
                }
                let next = files.len();
                let file = files
                    .get(paths.value(row))
                    .copied()
                    .unwrap_or_else(|| *files.entry(paths.value(row).to_owned()).or_insert(next));
                found.push((key, file, position.unsigned_abs()));
            }
        }
        let mut positions = found
            .into_iter()
            .filter(|(key, ..)| events.contains_key(key))
            .map(|(_, file, position)| (file, position))
            .into_group_map();
        Ok(files
            .into_iter()
            .filter_map(|(path, file)| Some((path, positions.remove(&file)?.into_iter().sorted_unstable().collect())))
            .collect())
    }
}

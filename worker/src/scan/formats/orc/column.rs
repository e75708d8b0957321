//! Puts a column of one stripe together from its streams.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, ListArray, MapArray, StringArray, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DataType, FieldRef, Fields, Int64Type};
use datafusion::common::Result;
use orc_rust::proto::stream::Kind as StreamKind;
use orc_rust::proto::r#type::Kind;

use super::schema::Column;
use super::streams::{MAX_VALUES, Streams, Values};
use super::timestamp::Clock;
use super::unsigned::Unsigned;
use crate::scan::formats::input::{corrupt, unsupported};

pub(super) struct ColumnReader {
    present: Option<Values>,
    content: Content,
}

enum Content {
    Primitive(Values, DataType),
    /// A `char`, whose padding is not part of its value.
    Padded(Values),
    Timestamp {
        seconds: Values,
        nanos: Unsigned,
        clock: Clock,
        data_type: DataType,
    },
    Struct(Fields, Vec<ColumnReader>),
    List {
        lengths: Unsigned,
        field: FieldRef,
        elements: Box<ColumnReader>,
    },
    Map {
        lengths: Unsigned,
        field: FieldRef,
        entries: Box<Content>,
    },
}

impl ColumnReader {
    pub(super) fn new(column: &Column, streams: &mut Streams) -> Result<Self> {
        let (id, data_type) = (column.ids.start, column.field.data_type());
        let mut members = |fields: &Fields| -> Result<_> {
            let readers = column.children.iter().map(|child| Self::new(child, streams));
            Ok(Content::Struct(fields.clone(), readers.collect::<Result<_>>()?))
        };
        let content = match (data_type, column.kind) {
            (DataType::Struct(fields), _) => members(fields)?,
            (DataType::Map(field, _), _) if let DataType::Struct(pair) = field.data_type() => Content::Map {
                entries: Box::new(members(pair)?),
                lengths: streams.unsigned(id, StreamKind::Length)?,
                field: Arc::clone(field),
            },
            (DataType::List(field), _) if let [element] = &column.children[..] => Content::List {
                elements: Box::new(Self::new(element, streams)?),
                lengths: streams.unsigned(id, StreamKind::Length)?,
                field: Arc::clone(field),
            },
            (DataType::Timestamp(unit, _), kind) => Content::Timestamp {
                clock: Clock::new(if kind == Kind::Timestamp { streams.footer.writer_timezone() } else { "" }, *unit)?,
                nanos: streams.unsigned(id, StreamKind::Secondary)?,
                seconds: streams.values(id, Kind::Long, data_type)?,
                data_type: data_type.clone(),
            },
            (_, Kind::Char) => Content::Padded(streams.values(id, Kind::Char, data_type)?),
            // Writers work out a run's base and steps in 64 bits, whatever the type.
            (_, Kind::Short | Kind::Int | Kind::Date) => {
                Content::Primitive(streams.values(id, Kind::Long, data_type)?, data_type.clone())
            }
            (_, kind) => Content::Primitive(streams.values(id, kind, data_type)?, data_type.clone()),
        };
        Ok(Self { present: streams.present(id)?, content })
    }

    /// The next `length` values. Nothing is stored for those whose parent is null.
    pub(super) fn next(&mut self, length: usize, parent: Option<&NullBuffer>) -> Result<ArrayRef> {
        let own = self.present.as_mut().map(|present| present.next(length, parent)).transpose()?;
        let own = own.map(|present| NullBuffer::new(present.as_boolean().values().clone()));
        self.content.next(length, NullBuffer::union(parent, own.as_ref()).filter(|nulls| nulls.null_count() > 0))
    }
}

impl Content {
    fn next(&mut self, length: usize, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        Ok(match self {
            Self::Primitive(values, data_type) => {
                let strict = CastOptions { safe: false, ..Default::default() };
                let mut array = values.next(length, nulls.as_ref())?;
                // A cast straight to a date would wrap around.
                if *data_type == DataType::Date32 {
                    array = cast_with_options(&array, &DataType::Int32, &strict).map_err(corrupt)?;
                }
                cast_with_options(&array, data_type, &strict).map_err(corrupt)?
            }
            Self::Padded(values) => {
                let padded = values.next(length, nulls.as_ref())?;
                let trimmed = padded.as_string::<i32>().iter().map(|text| Some(text?.trim_end_matches(' ')));
                Arc::new(trimmed.collect::<StringArray>())
            }
            Self::Timestamp { seconds, nanos, clock, data_type } => {
                let (seconds, nanos) = (seconds.next(length, nulls.as_ref())?, nanos.next(length, nulls.as_ref())?);
                let parts = seconds.as_primitive::<Int64Type>().values().iter().zip(nanos);
                let values: Option<Vec<_>> = parts.map(|(&seconds, nanos)| clock.read(seconds, nanos)).collect();
                let values = values.ok_or_else(|| corrupt("an ORC timestamp is out of range"))?;
                cast(&Int64Array::try_new(values.into(), nulls)?, data_type)?
            }
            Self::Struct(fields, members) => {
                let columns =
                    members.iter_mut().map(|member| member.next(length, nulls.as_ref())).collect::<Result<_>>()?;
                Arc::new(StructArray::try_new_with_length(fields.clone(), columns, nulls, length).map_err(corrupt)?)
            }
            Self::List { lengths, field, elements } => {
                let (offsets, total) = offsets(lengths.next(length, nulls.as_ref())?)?;
                Arc::new(ListArray::try_new(Arc::clone(field), offsets, elements.next(total, None)?, nulls)?)
            }
            Self::Map { lengths, field, entries } => {
                let (offsets, total) = offsets(lengths.next(length, nulls.as_ref())?)?;
                let entries = entries.next(total, None)?.as_struct().clone();
                Arc::new(MapArray::try_new(Arc::clone(field), offsets, entries, nulls, false)?)
            }
        })
    }
}

fn offsets(lengths: Vec<u64>) -> Result<(OffsetBuffer<i32>, usize)> {
    let total = lengths.iter().fold(0u64, |total, &length| total.saturating_add(length));
    if total > MAX_VALUES as u64 {
        return Err(unsupported(format!(
            "an ORC column with more than {MAX_VALUES} elements in {} rows",
            lengths.len()
        )));
    }
    Ok((OffsetBuffer::from_lengths(lengths.into_iter().map(|length| length as usize)), total as usize))
}

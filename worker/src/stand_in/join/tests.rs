//! A join that spills gives the rows of DataFusion's own, which has all the memory that it wants.

use arrow::array::{ArrayRef, Float64Array, Int64Array, StringViewArray, StructArray};
use arrow::compute::concat_batches;
use arrow::row::{RowConverter, SortField};
use calve_storage::{Storage, StorageOptions};
use datafusion::common::{JoinType, NullEquality};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_expr::expressions::col;
use datafusion::physical_expr::{Partitioning, PhysicalSortExpr};
use datafusion::physical_plan::collect;
use datafusion::physical_plan::joins::{HashJoinExecBuilder, PartitionMode};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;

use super::*;
use crate::Limits;

const LIMIT: usize = 2 << 20;

/// Rows with the keys `id` and `float`, a unique `n`, and text in a struct.
fn table(count: i64, partitions: usize, key: impl Fn(i64) -> Option<i64>) -> Plan {
    let batch = |start: i64| {
        let numbers = start..(start + 500).min(count);
        let text = StringViewArray::from_iter_values(numbers.clone().map(|n| format!("more than twelve bytes {n}")));
        let floats = numbers.clone().map(|n| match key(n)? {
            1 => Some(f64::NAN),
            2 => Some(-0.0),
            other => Some(other as f64),
        });
        let columns: [(_, ArrayRef, _); 4] = [
            ("id", Arc::new(Int64Array::from_iter(numbers.clone().map(&key))), true),
            ("float", Arc::new(Float64Array::from_iter(floats)), true),
            ("n", Arc::new(Int64Array::from_iter_values(numbers)), false),
            ("nested", Arc::new(StructArray::try_from(vec![("text", Arc::new(text) as ArrayRef)]).unwrap()), false),
        ];
        RecordBatch::try_from_iter_with_nullable(columns).unwrap()
    };
    let mut parts = vec![Vec::new(); partitions];
    (0..count).step_by(500).enumerate().for_each(|(at, start)| parts[at % partitions].push(batch(start)));
    MemorySourceConfig::try_new_exec(&parts, parts[0][0].schema(), None).unwrap()
}

fn join(left: Plan, right: Plan, key: &str, kind: JoinType, mode: PartitionMode) -> HashJoinExecBuilder {
    let on = col(key, &left.schema()).unwrap();
    let side = |side: Plan| match mode {
        PartitionMode::Partitioned => {
            Arc::new(RepartitionExec::try_new(side, Partitioning::Hash(vec![on.clone()], 2)).unwrap())
        }
        _ => side,
    };
    HashJoinExecBuilder::new(side(left), side(right), vec![(on.clone(), on.clone())], kind).with_partition_mode(mode)
}

/// The rows in order, and whether any were spilled.
async fn spilling(plan: Plan, memory_limit: usize) -> Result<(Vec<Vec<u8>>, bool)> {
    let storage = Storage::new(StorageOptions::default(), tokio::runtime::Handle::current());
    let runtime = Runtime::new(storage, Limits { threads: 2, memory_limit, spill_dir: None })?;
    let context = runtime.configure(SessionStateBuilder::new(), "+00:00").build().task_ctx();
    let plan = with_spilling_joins(plan)?;
    let batches = collect(Arc::clone(&plan), Arc::clone(&context)).await;
    assert_eq!(context.memory_pool().reserved(), 0);
    Ok((encoded(&plan.schema(), &batches?), plan.metrics().and_then(|metrics| metrics.spilled_bytes()).is_some()))
}

async fn plain(plan: Plan) -> Vec<Vec<u8>> {
    encoded(&plan.schema(), &collect(plan, Arc::default()).await.unwrap())
}

fn encoded(schema: &SchemaRef, batches: &[RecordBatch]) -> Vec<Vec<u8>> {
    assert!(batches.iter().all(|batch| batch.schema_ref() == schema));
    let fields = schema.fields().iter().map(|field| SortField::new(field.data_type().clone()));
    let all = concat_batches(schema, batches).unwrap();
    let rows = RowConverter::new(fields.collect()).unwrap().convert_columns(all.columns()).unwrap();
    rows.iter().map(|row| row.data().to_vec()).collect()
}

async fn assert_same(make: impl Fn() -> HashJoinExecBuilder, memory_limit: usize, spills: bool) {
    let mut expected = plain(make().build_exec().unwrap()).await;
    let (mut found, spilled) = spilling(make().build_exec().unwrap(), memory_limit).await.unwrap();
    expected.sort();
    found.sort();
    let name = datafusion::physical_plan::displayable(&make().build().unwrap()).one_line().to_string();
    assert!(found == expected && !found.is_empty(), "{} rows, not {}: {name}", found.len(), expected.len());
    assert_eq!(spilled, spills, "{name}");
}

fn left() -> Plan {
    table(9_000, 1, |n| (n % 1000 != 7).then_some(n / 2))
}

fn right(partitions: usize) -> Plan {
    table(4_000, partitions, |n| (n % 1000 != 9).then_some(n * 7 % 3000 * 2))
}

#[tokio::test]
async fn every_kind_of_join_gives_the_same_rows_from_disk() {
    use JoinType::*;
    for kind in [Inner, Left, Right, Full, LeftSemi, RightSemi, LeftAnti, RightAnti, LeftMark, RightMark] {
        for mode in [PartitionMode::CollectLeft, PartitionMode::Partitioned] {
            assert_same(|| join(left(), right(2), "id", kind, mode), LIMIT, true).await;
        }
    }
    assert_same(|| join(left(), right(2), "id", Full, PartitionMode::Partitioned), 64 * LIMIT, false).await;
}

#[tokio::test]
async fn nulls_and_odd_floats_match_as_they_do_in_memory() {
    for nulls in [NullEquality::NullEqualsNull, NullEquality::NullEqualsNothing] {
        let right = || table(3_000, 2, |n| (n % 1000 != 9).then_some(n));
        let make = || join(left(), right(), "float", JoinType::Full, PartitionMode::CollectLeft);
        assert_same(|| make().with_null_equality(nulls), LIMIT, true).await;
    }
}

#[tokio::test]
async fn a_sort_beneath_the_join_still_holds_above_it() {
    for (kind, columns) in
        [(JoinType::Inner, vec![4, 2]), (JoinType::RightSemi, vec![0]), (JoinType::RightMark, vec![4, 0])]
    {
        for fetch in [None, Some(100)] {
            let make = || {
                let order = PhysicalSortExpr::new_default(col("n", &left().schema()).unwrap()).desc();
                let sorted = Arc::new(SortExec::new([order].into(), right(1)));
                let join = join(left(), sorted, "id", kind, PartitionMode::CollectLeft);
                join.with_projection(Some(columns.clone())).with_fetch(fetch).build_exec().unwrap()
            };
            let (found, spilled) = spilling(make(), LIMIT).await.unwrap();
            assert!(spilled && found == plain(make()).await, "{kind} {fetch:?}");
        }
    }
}

#[tokio::test]
async fn a_large_bucket_is_divided_again_and_many_nulls_are_no_obstacle() {
    let left = || table(40_000, 1, |n| (n % 2 == 0).then_some(n));
    assert_same(|| join(left(), right(1), "id", JoinType::Left, PartitionMode::CollectLeft), 200 << 10, true).await;
}

#[tokio::test]
async fn one_key_may_take_all_the_memory_and_no_more() {
    let make = |count| join(table(count, 1, |_| Some(0)), right(1), "id", JoinType::Left, PartitionMode::CollectLeft);
    assert_same(|| make(10_000), LIMIT, true).await;
    let error = spilling(make(30_000).build_exec().unwrap(), LIMIT).await.unwrap_err();
    assert!(error.to_string().contains("rows that have the same key"), "{error}");
}

#[tokio::test]
async fn a_partition_that_is_never_read_holds_up_no_other() {
    let storage = Storage::new(StorageOptions::default(), tokio::runtime::Handle::current());
    let runtime = Runtime::new(storage, Limits { threads: 2, memory_limit: 64 * LIMIT, spill_dir: None }).unwrap();
    let context = runtime.configure(SessionStateBuilder::new(), "+00:00").build().task_ctx();
    let plan = join(left(), right(2), "id", JoinType::Inner, PartitionMode::Partitioned).build_exec().unwrap();
    let plan = with_spilling_joins(plan).unwrap();
    drop(plan.execute(0, Arc::clone(&context)).unwrap());
    let batches: Vec<_> = plan.execute(1, context).unwrap().try_collect().await.unwrap();
    assert!(batches.iter().any(|batch| batch.num_rows() > 0));
}

//! Transactions under lost replies, what they hold back, and the sweep of temporary tables.

use std::iter::repeat_with;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, SystemTime};

use calve_catalog::{CatalogOptions, CreateMode, Error, ErrorKind, Principal, Reach, Token, TransactionError};
use calve_storage::local_path;

use crate::faulty::Fault;
use crate::fixture::*;

const HOUR: Duration = Duration::from_secs(3600);

async fn begin(f: &Fixture) -> Principal {
    let principal = admin().with_transaction(Some(Token::random()));
    f.catalog.attend(&principal, HOUR).await.unwrap();
    principal
}

async fn create(f: &Fixture, principal: &Principal, name: &str) {
    let staged = f.catalog.stage_table(principal, &table_path(name), definition(), CreateMode::Create).await;
    f.catalog.commit(principal, creation(staged.unwrap().unwrap())).await.unwrap();
}

async fn add(f: &Fixture, principal: &Principal, name: &str, file: &str) {
    let table = f.catalog.view(principal).await.unwrap().table(&table_path(name)).await.unwrap();
    f.catalog.commit(principal, append(&table, file)).await.unwrap();
}

#[tokio::test]
async fn a_transaction_whose_replies_are_all_lost_commits_once() {
    let f = Fixture::new().await;
    f.create("t").await;
    f.link.script(repeat_with(|| Fault::LoseReply).take(1000));
    let principal = begin(&f).await;
    add(&f, &principal, "t", "a").await;
    add(&f, &principal, "t", "b").await;
    assert!(f.files("t").await.is_empty());
    for catalog in [&f.catalog, &f.other] {
        catalog.commit_transaction(&principal).await.unwrap();
    }
    assert_eq!(f.files("t").await, ["a", "b"]);
    assert!(f.keys("catalog/transactions/").await.is_empty());
}

#[tokio::test]
async fn a_commit_in_doubt_ends_the_transaction_only_if_it_was_aborted() {
    for is_aborted in [true, false] {
        let f = Fixture::new().await;
        f.create("t").await;
        let principal = begin(&f).await;
        add(&f, &principal, "t", "a").await;
        // Two attempts are sent three times each, and the abort comes next.
        f.link.script(repeat_with(|| Fault::Delay).take(if is_aborted { 6 } else { 100 }));
        let error = f.catalog.commit_transaction(&principal).await.unwrap_err();
        f.link.script([]);
        let next_statement = f.other.attend(&principal, HOUR).await.map(drop);
        if is_aborted {
            assert!(matches!(error, Error::Transaction(TransactionError::Failed(_))), "{error}");
            assert!(matches!(next_statement, Err(Error::Transaction(TransactionError::RolledBack))));
        } else {
            assert_eq!(error.kind(), ErrorKind::Unknown);
            next_statement.unwrap();
            f.other.commit_transaction(&principal).await.unwrap();
        }
        assert_eq!(f.link.deliver_delayed().await, 0);
        assert_eq!(f.files("t").await.len(), usize::from(!is_aborted));
    }
}

#[tokio::test]
async fn an_open_transaction_holds_the_oldest_read_revision() {
    let f = Fixture::new().await;
    let processes = f.keys("catalog/readers/").await;
    let principal = begin(&f).await;
    let revision = f.catalog.view(&principal).await.unwrap().revision();
    // As if both processes had ended.
    let ended = calve_store::Txn::new([], processes.into_iter().map(calve_store::Op::delete));
    let _ = f.other.store().commit(ended).await.unwrap();
    assert_eq!(f.other.oldest_read_revision().await.unwrap(), revision);
    f.other.roll_back(&principal).await.unwrap();
    assert!(f.other.oldest_read_revision().await.unwrap() > revision);
}

#[tokio::test]
async fn one_transaction_creates_and_fills_sixty_tables() {
    let f = Fixture::new().await;
    let principal = begin(&f).await;
    for name in (0..60).map(|n| format!("t{n}")) {
        create(&f, &principal, &name).await;
        add(&f, &principal, &name, "a").await;
    }
    f.catalog.commit_transaction(&principal).await.unwrap();
    assert_eq!(f.files("t59").await, ["a"]);
}

#[tokio::test]
async fn the_temporary_tables_of_a_silent_session_are_swept() {
    let now_ms = Arc::new(AtomicI64::new(SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64));
    let time = now_ms.clone();
    let f = Fixture::with(
        None,
        CatalogOptions { clock: Arc::new(move || time.load(Ordering::SeqCst)), ..Default::default() },
    )
    .await;
    let records = async || (f.keys("catalog/objects/").await, f.keys("catalog/names/").await);
    let before = records().await;
    let space = f.catalog.temporary_space(&admin()).await.unwrap();
    let principal = admin().with_temporary_space(Some(space), Reach::Create);
    create(&f, &principal, "t").await;
    let table = f.catalog.view(&principal).await.unwrap().table(&table_path("t")).await.unwrap();
    let folder = local_path(table.metadata.location()).unwrap();

    for (hours, is_kept) in [(20, true), (20, true), (26, false)] {
        now_ms.fetch_add(hours * 3_600_000, Ordering::SeqCst);
        f.catalog.sweep_temporary_tables().await;
        assert_eq!(folder.exists(), is_kept);
        assert_eq!(matches!(f.catalog.attend(&principal, HOUR).await, Err(Error::TemporaryTablesGone)), !is_kept);
    }
    assert_eq!(records().await, before);
}

//! One entry of the history, while its statement or request runs.

use std::fmt::Display;
use std::sync::Arc;

use calve_iceberg::TableUpdate;
use calve_proto::store::{JournalEntry, PlanStep};
use parking_lot::Mutex;
use uuid::Uuid;

use crate::{Catalog, ErrorKind, Principal, TableChange, TablePath};

const MOST_TEXT_BYTES: usize = 16 << 10;
const MOST_ERROR_BYTES: usize = 2 << 10;
const MOST_TABLES: usize = 100;
const MOST_STEPS: usize = 300;

/// Where the parts of a statement note what they touch. The default notes nothing.
#[derive(Debug, Clone, Default)]
pub struct Trace(Option<Arc<Mutex<JournalEntry>>>);

/// It is no part of who a principal is.
impl PartialEq for Trace {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Trace {
    fn note(&self, change: impl FnOnce(&mut JournalEntry)) {
        if let Some(entry) = &self.0 {
            change(&mut entry.lock());
        }
    }

    /// The id under which the history will show the statement. Empty if it will not.
    pub fn id(&self) -> String {
        self.0.as_ref().map(|entry| entry.lock().id.clone()).unwrap_or_default()
    }

    pub fn note_table(&self, path: &TablePath) {
        self.note(|entry| {
            let name = path.to_string();
            if !entry.tables.contains(&name) && entry.tables.len() < MOST_TABLES {
                entry.tables.push(name);
            }
        });
    }

    pub fn note_rows(&self, rows: u64) {
        self.note(|entry| entry.rows = entry.rows.saturating_add(rows));
    }

    pub fn note_scanned(&self, bytes: u64) {
        self.note(|entry| entry.bytes_scanned = entry.bytes_scanned.saturating_add(bytes));
    }

    /// The steps are not worked out if there is no room for them.
    pub fn note_plan(&self, steps: impl FnOnce() -> Vec<PlanStep>) {
        self.note(|entry| {
            let room = MOST_STEPS.saturating_sub(entry.plan.len());
            entry.plan.extend((room > 0).then(steps).into_iter().flatten().take(room));
        });
    }

    pub(crate) fn note_role(&self, role: &str) {
        self.note(|entry| entry.role = Some(role.to_owned()));
    }

    /// Of another engine's change, only its own summary tells how much it wrote.
    pub(crate) fn note_change(&self, change: &TableChange) {
        self.note_table(&change.target.path());
        let mut bytes = change.added.iter().map(|file| file.size.unsigned_abs()).fold(0, u64::saturating_add);
        for update in &change.updates {
            if let TableUpdate::AddSnapshot { snapshot } = update {
                let count = |name| snapshot.summary_count(name).unwrap_or(0).unsigned_abs();
                self.note_rows(count("added-records"));
                bytes = bytes.saturating_add(count("added-files-size"));
            }
        }
        self.note(|entry| entry.bytes_written = entry.bytes_written.saturating_add(bytes));
    }
}

/// Goes to the history when it is dropped: as cancelled, unless it was told the outcome.
pub struct Recording {
    catalog: Arc<Catalog>,
    trace: Trace,
}

fn cut(mut text: String, most_bytes: usize) -> String {
    text.truncate(text.floor_char_boundary(most_bytes));
    text
}

impl Catalog {
    /// `text` must hold no secret. From now on, `principal` notes here what it touches.
    pub fn start_recording(self: &Arc<Self>, principal: &mut Principal, interface: &str, text: &str) -> Recording {
        let entry = JournalEntry {
            id: Uuid::now_v7().to_string(),
            started_ms: self.now_ms(),
            user: principal.name().to_owned(),
            role: principal.roles.primary.clone(),
            interface: interface.to_owned(),
            text: text[..text.floor_char_boundary(MOST_TEXT_BYTES)].to_owned(),
            outcome: "cancelled".to_owned(),
            ..JournalEntry::default()
        };
        principal.trace = Trace(Some(Arc::new(Mutex::new(entry))));
        Recording { catalog: self.clone(), trace: principal.trace.clone() }
    }
}

impl Recording {
    pub fn trace(&self) -> &Trace {
        &self.trace
    }

    pub fn succeed(self) {
        self.trace.note(|entry| "success".clone_into(&mut entry.outcome));
    }

    pub fn fail(self, kind: ErrorKind, error: &dyn Display) {
        self.trace.note(|entry| {
            entry.outcome = match kind {
                ErrorKind::Denied => "denied",
                ErrorKind::Cancelled => "cancelled",
                _ => "failed",
            }
            .to_owned();
            (entry.error, entry.bytes_written) = (Some(cut(error.to_string(), MOST_ERROR_BYTES)), 0);
        });
    }

    /// For what is not worth an entry.
    pub fn discard(mut self) {
        self.trace = Trace::default();
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        if let Some(entry) = self.trace.0.take().map(|entry| std::mem::take(&mut *entry.lock())) {
            let elapsed_ms = self.catalog.now_ms().saturating_sub(entry.started_ms).max(0);
            let entry = JournalEntry { elapsed_ms, ..entry };
            observe(&entry);
            self.catalog.record(vec![entry]);
        }
    }
}

/// The log has no statement's text, which may hold users' data. The id leads to it in the history.
fn observe(entry: &JournalEntry) {
    let JournalEntry { id, user, interface, outcome, elapsed_ms, rows, error, .. } = entry;
    tracing::info!(query_id = id, user, interface, outcome, elapsed_ms, rows, error, "statement ended");
    let by_interface = [("interface", interface.clone())];
    metrics::histogram!("calve_statement_seconds", &by_interface).record(*elapsed_ms as f64 / 1000.0);
    metrics::counter!("calve_statements_total", "interface" => interface.clone(), "outcome" => outcome.clone())
        .increment(1);
}

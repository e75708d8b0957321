//! The file in which the shell keeps what was typed.

use std::fs::OpenOptions;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use calve_sql::holds_password;
use reedline::{FileBackedHistory, History, HistoryItem, HistoryItemId, HistorySessionId, Result, SearchQuery};

const LENGTH: usize = 5000;

/// Keeps every input but those that set a password.
pub(super) struct Discreet(FileBackedHistory);

pub(super) fn open() -> io::Result<Discreet> {
    let at_home = || std::env::home_dir().map(|home| home.join(".calve_history"));
    let file = std::env::var_os("CALVE_HISTORY").map(PathBuf::from).or_else(at_home);
    let file = file.ok_or_else(|| io::Error::other("there is no home folder"))?;
    // Statements hold users' data, so the file is theirs alone.
    OpenOptions::new().append(true).create(true).mode(0o600).open(&file)?;
    Ok(Discreet(FileBackedHistory::with_file(LENGTH, file)?))
}

impl History for Discreet {
    fn save(&mut self, item: HistoryItem) -> Result<HistoryItem> {
        if holds_password(&item.command_line) { Ok(item) } else { self.0.save(item) }
    }

    fn load(&self, id: HistoryItemId) -> Result<HistoryItem> {
        self.0.load(id)
    }

    fn count(&self, query: SearchQuery) -> Result<i64> {
        self.0.count(query)
    }

    fn search(&self, query: SearchQuery) -> Result<Vec<HistoryItem>> {
        self.0.search(query)
    }

    fn update(&mut self, id: HistoryItemId, updater: &dyn Fn(HistoryItem) -> HistoryItem) -> Result<()> {
        self.0.update(id, updater)
    }

    fn clear(&mut self) -> Result<()> {
        self.0.clear()
    }

    fn delete(&mut self, id: HistoryItemId) -> Result<()> {
        self.0.delete(id)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.0.sync()
    }

    fn session(&self) -> Option<HistorySessionId> {
        self.0.session()
    }
}

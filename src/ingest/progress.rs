//! What `calve ingest` shows: a bar while it works, if there is a terminal, and a last line.

use std::time::Duration;

use calve_iceberg::MAIN_BRANCH;
use calve_proto::v1::{Job, Mode};
use indicatif::{HumanBytes, HumanCount, ProgressBar, ProgressFinish, ProgressStyle};

/// Dropping it clears its line.
pub(super) struct Progress(ProgressBar);

impl Progress {
    pub(super) fn new() -> Self {
        let bar = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(100));
        }
        Self(bar)
    }

    pub(super) fn show_upload(&self, sent: u64, total: u64) {
        self.draw(sent, Some(total), format!("sending {} of {}", HumanBytes(sent), HumanBytes(total)));
    }

    pub(super) fn show(&self, job: &Job) {
        let message = match job.source_files {
            0 => "listing files".to_owned(),
            files => format!(
                "{} rows from {} ({})",
                HumanCount(job.rows),
                count(files, "file"),
                HumanBytes(job.source_bytes)
            ),
        };
        self.draw(job.rows, job.source_rows, message);
    }

    fn draw(&self, done: u64, total: Option<u64>, message: String) {
        let template =
            if total.is_some() { "{bar:30} {percent:>3}% {msg}, {elapsed}" } else { "{spinner} {msg}, {elapsed}" };
        if let Ok(style) = ProgressStyle::with_template(template) {
            self.0.set_style(style);
        }
        self.0.set_length(total.unwrap_or(0));
        self.0.set_position(done);
        self.0.set_message(message);
    }
}

pub(super) fn summary(job: &Job, elapsed: Duration) -> String {
    let result = job.tables.first();
    let branch = result.map(|result| &result.branch).filter(|branch| *branch != MAIN_BRANCH);
    let branch = branch.map(|branch| format!("branch {branch} of ")).unwrap_or_default();
    let (rows, files) = (count(job.rows, "row"), count(job.source_files, "file"));
    let mut loaded = format!("{rows} from {files} into {branch}{}", job.table);
    if result.is_some_and(|result| result.mode() != Mode::Append) {
        loaded += &format!(" (replacing {})", count(job.deleted_rows, "row"));
    }
    match job.already_submitted {
        true => format!("job {} has already loaded {loaded}; nothing more was loaded", job.job_id),
        false => format!("loaded {loaded} in {:.2} s", elapsed.as_secs_f64()),
    }
}

fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

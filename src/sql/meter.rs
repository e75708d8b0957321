//! The line that shows a long statement's time and progress, if there is a terminal.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use calve_sql::Headway;
use futures::future::BoxFuture;
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

const SHOWN_AFTER: Duration = Duration::from_secs(1);
const INTERVAL: Duration = Duration::from_millis(200);

/// Asks how far a statement has got.
pub(super) type Probe = Box<dyn Fn() -> BoxFuture<'static, Headway> + Send>;

/// Dropping it clears its line, and so does writing rows to the terminal through it.
pub(super) struct Meter {
    bar: ProgressBar,
    drawing: Option<AbortOnDropHandle<()>>,
}

impl Meter {
    /// It draws on `io`, since the statement may keep all other threads busy.
    pub(super) fn start(probe: impl FnOnce() -> Option<Probe>, io: &Handle) -> Self {
        let bar = ProgressBar::new_spinner();
        let probe = if bar.is_hidden() { None } else { probe() };
        let drawing = probe.map(|probe| AbortOnDropHandle::new(io.spawn(draw(bar.clone(), probe))));
        Self { bar, drawing }
    }

    fn clear(&mut self) {
        if self.drawing.take().is_some() {
            self.bar.finish_and_clear();
        }
    }
}

async fn draw(bar: ProgressBar, probe: Probe) {
    tokio::time::sleep(SHOWN_AFTER).await;
    loop {
        let Headway { is_queued, bytes, bytes_read } =
            tokio::time::timeout(5 * INTERVAL, probe()).await.unwrap_or_default();
        let (template, message) = match is_queued {
            false if bytes_read < bytes => (
                "{bar:16} {percent:>3}% {msg}, {elapsed}",
                format!("read {} of {}", HumanBytes(bytes_read), HumanBytes(bytes)),
            ),
            _ => ("{spinner} {msg}, {elapsed}", if is_queued { "queued" } else { "running" }.to_owned()),
        };
        if let Ok(style) = ProgressStyle::with_template(template) {
            bar.set_style(style);
        }
        bar.set_message(message);
        bar.update(|state| {
            state.set_len(bytes);
            state.set_pos(bytes_read);
        });
        tokio::time::sleep(INTERVAL).await;
    }
}

impl Write for Meter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.drawing.is_some() && io::stdout().is_terminal() {
            self.clear();
        }
        io::stdout().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.clear();
    }
}

//! How a server stops: at a signal it finishes what it has, for a limited time.

use std::time::Duration;
use std::{io, thread};

use clap::Args;
use clap::builder::BoolishValueParser;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::error::{Error, Result};
use crate::output::note;

#[derive(Args)]
pub(super) struct Drain {
    /// How long to go on with running work after SIGTERM; a second signal ends the wait
    #[arg(long, env = "CALVE_DRAIN_TIMEOUT", value_name = "SECONDS", default_value_t = 30)]
    drain_timeout: u32,
    /// Also stop when standard input closes, as it does when the program that started this one ends
    #[arg(long, env = "CALVE_STOP_WITH_STDIN", value_parser = BoolishValueParser::new())]
    stop_with_stdin: bool,
}

pub(super) struct Stop {
    /// Fires at the first signal, or at the end of standard input.
    pub(super) asked: CancellationToken,
    signals: [Signal; 2],
    timeout: Duration,
}

impl Drain {
    /// The signals are caught from this call on.
    pub(super) fn listen(&self) -> Result<Stop> {
        let listen = |kind| signal(kind).map_err(Error::Signals);
        let signals = [listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?];
        let asked = CancellationToken::new();
        if self.stop_with_stdin {
            let guard = asked.clone().drop_guard();
            let wait = move || drop((io::copy(&mut io::stdin(), &mut io::sink()), guard));
            thread::Builder::new().spawn(wait).map_err(Error::Threads)?;
        }
        Ok(Stop { asked, signals, timeout: Duration::from_secs(self.drain_timeout.into()) })
    }
}

impl Stop {
    /// Runs `serving`, which should end soon after it is asked to, and is dropped if it does not.
    pub(super) async fn run(mut self, serving: impl Future<Output = Result<()>>) -> Result<()> {
        let deadline = async {
            self.asked.clone().run_until_cancelled(self.signalled()).await;
            note("calve: stopping");
            self.asked.cancel();
            let _ = tokio::time::timeout(self.timeout, self.signalled()).await;
            tracing::warn!("ending the work that still runs");
        };
        tokio::select! {
            served = serving => served,
            () = deadline => Ok(()),
        }
    }

    async fn signalled(&mut self) {
        let [terminate, interrupt] = &mut self.signals;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

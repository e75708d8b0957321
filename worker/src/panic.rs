//! Turns other libraries' panics into errors.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use datafusion::common::{Result, exec_err};
use futures::{Stream, StreamExt};

/// Decoders and kernels of other libraries panic on some input. That must fail one statement, and nothing else.
pub fn catch_panics<T>(stream: impl Stream<Item = Result<T>>) -> impl Stream<Item = Result<T>> {
    AssertUnwindSafe(stream).catch_unwind().map(|polled| {
        polled.unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            exec_err!("processing stopped unexpectedly: {}", text.unwrap_or("no reason given"))
        })
    })
}

/// Runs a decoder that is known to report bad input by panicking. That is no fault of the program, so it is not printed.
pub(crate) fn unless_it_panics<T>(decoder: impl FnOnce() -> T) -> Option<T> {
    thread_local!(static IS_DECODING: Cell<bool> = const { Cell::new(false) });
    static QUIET: Once = Once::new();
    QUIET.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !IS_DECODING.get() {
                print(info);
            }
        }));
    });
    let before = IS_DECODING.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(decoder));
    IS_DECODING.set(before);
    outcome.ok()
}

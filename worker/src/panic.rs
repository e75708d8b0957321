//! Turns a panic inside a stream into that stream's error.

use std::panic::AssertUnwindSafe;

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

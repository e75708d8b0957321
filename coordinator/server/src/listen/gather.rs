//! Sends many HTTP/2 frames with one system call.
//!
//! Most clients take frames of only 16 KiB, and h2 flushes after each. For a large result, those calls are nearly half
//! of the server's work.

use std::io::{IoSlice, Result};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, BufWriter, ReadBuf};
use tonic::transport::server::Connected;

const FULL_FRAME_BYTES: usize = 16 << 10;
const BUFFER_BYTES: usize = 256 << 10;

/// Only for h2, which flushes whenever its connection is polled.
pub(super) struct Gathered<T> {
    connection: BufWriter<T>,
    /// Whether the last write was a full frame, with no flush since.
    expects_more: bool,
}

impl<T: AsyncWrite> Gathered<T> {
    pub(super) fn new(connection: T) -> Self {
        Self { connection: BufWriter::with_capacity(BUFFER_BYTES, connection), expects_more: false }
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Gathered<T> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<Result<usize>> {
        let written = ready!(Pin::new(&mut self.connection).poll_write_vectored(context, slices))?;
        self.expects_more = written >= FULL_FRAME_BYTES;
        Poll::Ready(Ok(written))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        if std::mem::take(&mut self.expects_more) {
            // If nothing more comes, the next poll sends it.
            context.waker().wake_by_ref();
            return Poll::Ready(Ok(()));
        }
        Pin::new(&mut self.connection).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.connection).poll_shutdown(context)
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> AsyncRead for Gathered<T> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.connection).poll_read(context, into)
    }
}

impl<T: Connected + AsyncWrite> Connected for Gathered<T> {
    type ConnectInfo = T::ConnectInfo;

    fn connect_info(&self) -> Self::ConnectInfo {
        self.connection.get_ref().connect_info()
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test]
    async fn only_the_first_flush_after_a_full_frame_waits() {
        let mut gathered = Gathered::new(Vec::new());
        let mut sent = Vec::new();
        for bytes in [10, FULL_FRAME_BYTES, FULL_FRAME_BYTES, 0, FULL_FRAME_BYTES, 10] {
            gathered.write_all(&vec![7; bytes]).await.unwrap();
            gathered.flush().await.unwrap();
            sent.push(gathered.connection.get_ref().len());
        }
        let two = 10 + 2 * FULL_FRAME_BYTES;
        assert_eq!(sent, [10, 10, 10, two, two, two + FULL_FRAME_BYTES + 10]);
    }
}

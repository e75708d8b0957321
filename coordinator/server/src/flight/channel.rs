//! A `DoPut` whose descriptor is a path, and which writes to a channel.

use arrow_flight::decode::DecodedPayload;
use arrow_flight::{FlightData, PutResult};
use calve_proto::v1::OpenChannel;
use calve_sql::Sent;
use calve_worker::source::Message;
use futures::{Stream, StreamExt, TryStreamExt};

use super::{FlightSql, Replies, Result, decode};
use crate::channels;
use crate::session::Caller;
use crate::status::{invalid, unsupported};

/// `channel`, the table, the channel's name, and then options as `name=value`.
fn open(path: &[String]) -> Result<OpenChannel> {
    let ([_, table, channel, options @ ..], Some("channel")) = (path, path.first().map(String::as_str)) else {
        return Err(invalid("the path of a DoPut is `channel`, a table and the channel's name"));
    };
    let mut open = OpenChannel { table: table.clone(), channel: channel.clone(), ..OpenChannel::default() };
    for option in options {
        match option.split_once('=') {
            Some(("key", names)) => open.key = names.split(',').map(|name| name.trim().to_owned()).collect(),
            Some(("order_by", name)) => open.order_by = name.to_owned(),
            Some(("delete_column", name)) => open.delete_column = name.to_owned(),
            Some(("max_lag_ms", ms)) => {
                open.max_lag_ms = Some(ms.parse().map_err(|_| invalid("max_lag_ms is a whole number"))?)
            }
            _ => return Err(unsupported(format_args!("the option {option} of a channel over Flight"))),
        }
    }
    Ok(open)
}

impl FlightSql {
    /// A message's metadata is its offset token, and a reply's is the last one that is committed.
    pub(super) async fn write_channel(
        &self,
        caller: &Caller,
        path: &[String],
        data: impl Stream<Item = Result<FlightData>> + Send + 'static,
    ) -> Result<Replies<PutResult>> {
        // The decoder takes no message without a header.
        let data =
            data.try_filter_map(async |data| match (data.data_header.is_empty(), data.app_metadata.is_empty()) {
                (true, false) => Err(invalid("send an offset token with a batch, which may have no rows")),
                (is_bare, _) => Ok((!is_bare).then_some(data)),
            });
        let messages = decode::messages(data).map(|message| {
            let message = message?;
            let token = String::from_utf8(message.app_metadata().into())
                .map_err(|_| invalid("an offset token is text in UTF-8"))?;
            let rows = if let DecodedPayload::RecordBatch(batch) = message.payload {
                Some(Message::Arrow(vec![batch]))
            } else {
                None
            };
            Ok(Sent { offset_token: Some(token).filter(|token| !token.is_empty()), rows, flushes: false })
        });
        let messages =
            messages.try_filter(|sent| std::future::ready(sent.rows.is_some() || sent.offset_token.is_some()));
        let statuses = channels::write(&self.engine, &self.jobs, &caller.session, &open(path)?, messages).await?;
        Ok(statuses.map_ok(|status| PutResult { app_metadata: status.offset_token.unwrap_or_default().into() }).boxed())
    }
}

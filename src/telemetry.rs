//! What a process tells of itself: its log and its traces.

use std::io::{IsTerminal, stderr};
use std::time::Duration;

use clap::{Args, ValueEnum};
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{SpanExporter, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tokio::runtime::Handle;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Layer};

use crate::error::{Error, Result};

#[derive(Clone, Copy, Default, ValueEnum)]
enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Args, Clone, Default)]
pub(crate) struct Telemetry {
    /// How to write the log, whose level CALVE_LOG sets
    #[arg(long, env = "CALVE_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
    /// Send OpenTelemetry traces to this collector, as OTLP over gRPC: http://HOST:PORT
    #[arg(long, env = "CALVE_OTLP_ENDPOINT", value_name = "URL", value_parser = parse_collector)]
    otlp_endpoint: Option<String>,
}

fn parse_collector(text: &str) -> Result<String, &'static str> {
    let is_plain = url::Url::parse(text).is_ok_and(|url| url.scheme() == "http" && url.password().is_none());
    if is_plain { Ok(text.to_owned()) } else { Err("give http://HOST:PORT") }
}

/// Dropping it sends the spans that are still waiting.
pub(crate) struct Traces(Option<SdkTracerProvider>);

impl Telemetry {
    pub(crate) fn start(&self, service: &'static str, io: &Handle) -> Result<Traces> {
        let log = tracing_subscriber::fmt::layer().with_writer(stderr);
        let log = match self.log_format {
            LogFormat::Text => log.with_ansi(stderr().is_terminal()).boxed(),
            LogFormat::Json => log.json().flatten_event(true).with_span_list(false).boxed(),
        };
        // The kernel logs each error that it returns, and the statement reports that.
        let level = EnvFilter::try_from_env("CALVE_LOG").unwrap_or_else(|_| EnvFilter::new("warn,delta_kernel=off"));
        let provider = self.otlp_endpoint.as_ref().map(|endpoint| exporting(endpoint, service, io)).transpose()?;
        let traces = provider.as_ref().map(|provider| {
            let own = Targets::new().with_target("calve", Level::INFO);
            tracing_opentelemetry::layer().with_tracer(provider.tracer("calve")).with_filter(own)
        });
        tracing_subscriber::registry().with(log.with_filter(level)).with(traces).init();
        Ok(Traces(provider))
    }
}

fn exporting(endpoint: &str, service: &'static str, io: &Handle) -> Result<SdkTracerProvider> {
    let _connects_there = io.enter();
    let exporter = SpanExporter::builder().with_tonic().with_endpoint(endpoint).build();
    opentelemetry::global::set_text_map_propagator(TraceContextPropagator::new());
    Ok(SdkTracerProvider::builder()
        .with_batch_exporter(exporter.map_err(|error| Error::Telemetry(error.to_string()))?)
        .with_resource(Resource::builder().with_service_name(service).build())
        .build())
}

impl Drop for Traces {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.0.as_ref().map(|provider| provider.shutdown_with_timeout(Duration::from_secs(2)))
        {
            tracing::warn!(%error, "the last traces were not sent");
        }
    }
}

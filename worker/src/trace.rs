//! Carries a statement's OpenTelemetry trace from its coordinator to the workers.

use std::collections::HashMap;

use opentelemetry::global::get_text_map_propagator;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// Empty unless this process exports traces.
pub fn context_of(span: &Span) -> HashMap<String, String> {
    let mut fields = HashMap::new();
    get_text_map_propagator(|propagator| propagator.inject_context(&span.context(), &mut fields));
    fields
}

pub(crate) fn continue_from(span: &Span, fields: &HashMap<String, String>) {
    // It fails where this process exports none.
    let _ = span.set_parent(get_text_map_propagator(|propagator| propagator.extract(fields)));
}

//! Protocol buffers: the public job API, plan nodes and stored records.

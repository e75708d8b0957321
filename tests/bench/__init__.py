"""Measures Calve beside DuckDB and DataFusion, on the same data in one run."""

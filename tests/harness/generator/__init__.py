"""Writes Iceberg tables file by file, with PyArrow and PyIceberg's encoders and none of Calve's code.

A test chooses each file's rows, partition, spec and sequence number, so it can build what no one engine would write.
"""

from harness.generator.manifests import File
from harness.generator.schemas import column, list_of, map_of, struct_of
from harness.generator.table import Table

__all__ = ["File", "Table", "column", "list_of", "map_of", "struct_of"]

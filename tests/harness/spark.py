"""A local Spark session with Iceberg's reference implementation."""

import os
import shutil
import sys
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import distribution
from pathlib import Path

from pyspark.sql import SparkSession

from harness.process import TOOLS
from harness.services import S3
from harness.storage import Storage


def iceberg_jar() -> str:
    packaged = "snowpark_connect_deps_iceberg/jars/iceberg-spark-runtime-3.5_2.12-1.10.2.jar"
    return os.environ.get("CALVE_SPARK_JAR") or str(distribution("snowpark-connect-deps-iceberg").locate_file(packaged))


@contextmanager
def session(folder: Path, threads: int = 2, overrides: Mapping[str, str] | None = None) -> Iterator[SparkSession]:
    # Spark's launcher reads these. Without JAVA_HOME it takes the Java on PATH, whose version tools.sh has checked.
    os.environ.pop("JAVA_HOME", None)
    os.environ.pop("SPARK_HOME", None)
    os.environ["PATH"] = f"{TOOLS / 'bin'}{os.pathsep}{os.environ['PATH']}"
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    settings: dict[str, bool | float | int | str | None] = {
        "spark.driver.extraClassPath": iceberg_jar(),
        # A test is too short for the optimizing compiler to pay.
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
        # Spark comes without a client for S3. See `mirror`.
        "spark.hadoop.fs.s3.impl": "org.apache.hadoop.fs.viewfs.ViewFileSystemOverloadScheme",
        f"spark.hadoop.fs.viewfs.mounttable.{S3.bucket}.linkFallback": (folder / "mirror" / S3.bucket).as_uri(),
        "spark.local.dir": str(folder / "scratch"),
        "spark.log.level": "ERROR",
        "spark.sql.catalog.default_iceberg": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.default_iceberg.cache-enabled": "false",
        "spark.sql.catalog.default_iceberg.type": "hadoop",
        "spark.sql.catalog.default_iceberg.warehouse": str(folder / "iceberg"),
        "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": "1",
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        **(overrides or {}),
    }
    with SparkSession.Builder().master(f"local[{threads}]").config(map=settings).getOrCreate() as spark:
        yield spark


def take_over(spark: SparkSession, metadata: Path) -> str:
    """Lets Spark read and change a table in its own folder, from this metadata file on. Gives its name in Spark."""
    folder = metadata.parent.parent
    shutil.copy(metadata, metadata.with_name("v1.metadata.json"))
    metadata.with_name("version-hint.text").write_text("1")
    catalog = f"c{uuid.uuid4().hex}"
    spark.conf.set(f"spark.sql.catalog.{catalog}", "org.apache.iceberg.spark.SparkCatalog")
    for name, value in {"type": "hadoop", "warehouse": str(folder.parent.parent), "cache-enabled": "false"}.items():
        spark.conf.set(f"spark.sql.catalog.{catalog}.{name}", value)
    return f"{catalog}.`{folder.parent.name}`.`{folder.name}`"


def mirror(spark: SparkSession, s3: S3, folder: str) -> None:
    """Copies a folder of the bucket to where Spark looks for its `s3://` locations."""
    Storage(s3).copy(folder, Path(str(spark.conf.get("spark.local.dir"))).with_name("mirror"))

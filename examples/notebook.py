# %% [markdown]
# # Calve from a notebook
# A warehouse is a folder. This one is a scratch folder, so the notebook can be run again and again.

# %%
import datetime as dt
import tempfile
from pathlib import Path

import pandas as pd
import polars as pl
import sqlalchemy

import calve

scratch = tempfile.TemporaryDirectory()
folder = Path(scratch.name)
con = calve.connect(folder / "warehouse")

# %% [markdown]
# ## Write a frame, and query it
# Each write is one commit to an Iceberg table.

# %%
con.execute("CREATE TABLE trips (id BIGINT, day DATE, city STRING, fare DECIMAL(8, 2)) PARTITION BY (MONTH(day))")
trips = pl.DataFrame({"id": range(1000)}).with_columns(
    day=pl.lit(dt.date(2026, 1, 1)) + pl.duration(days=pl.col("id") % 90),
    city=(pl.col("id") % 3).replace_strict({0: "Oslo", 1: "Lima", 2: "Pune"}),
    fare=5 + pl.col("id") % 20,
)
con.write("trips", trips)
by_city = "SELECT city, count(*) AS trips, sum(fare) AS fares FROM trips WHERE day >= ? GROUP BY city ORDER BY city"
print(con.execute(by_city, [dt.date(2026, 2, 1)]).fetch_polars())

# %% [markdown]
# ## Correct rows, and look back

# %%
con.execute("ALTER TABLE trips CREATE TAG first_load")
corrected = pd.DataFrame({"id": [0, 1000], "day": dt.date(2026, 1, 1), "city": "Oslo", "fare": [50, 60]})
con.write("trips", corrected, "upsert", key="id")
changed = "SELECT id, fare FROM trips EXCEPT SELECT id, fare FROM trips AT(TAG => 'first_load') ORDER BY id"
print(con.execute(changed).fetch_df())

# %% [markdown]
# ## Load files as a job
# A job with an id loads once, however often it is submitted.

# %%
(folder / "april.csv").write_text("id;day;city;fare\n2000;2026-04-01;Lima;7.50\n2001;2026-04-02;Pune;9.25\n")
for _ in range(2):
    print(con.submit("trips", folder / "april.csv", job_id="april").wait())

# %% [markdown]
# ## Stream rows through a channel
# The channel remembers the last offset that it committed, so a restarted producer goes on from there.

# %%
events = [{"id": 3000 + n, "day": "2026-05-01", "city": "Oslo", "fare": 12} for n in range(5)]
for _ in range(2):
    with con.channel("trips", "meter-7") as channel:
        start = 0 if channel.offset_token is None else int(channel.offset_token) + 1
        for offset, event in enumerate(events[start:], start):
            channel.send([event], offset)

# %% [markdown]
# ## The same warehouse through SQLAlchemy

# %%
engine = sqlalchemy.create_engine(f"calve:///{folder / 'warehouse'}")
print(len(pd.read_sql_table("trips", engine)), "trips")

# %%
engine.dispose()
con.close()
scratch.cleanup()

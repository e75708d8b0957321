"""What the tests of upkeep share."""

from harness.process import upkeep
from harness.storage import Storage, folder_of

# History that nothing holds lasts a second.
EAGER = upkeep(delay="100ms", orphan_age="2s")
LOCAL = Storage()


def execute(db, procedure, table="t"):
    """Gives the statement's message."""
    [(message,)] = db.rows(f"ALTER TABLE {table} EXECUTE {procedure}")
    return message


def health(db, table="t"):
    [row] = db.query(f"SELECT * FROM information_schema.table_health WHERE table_name = '{table}'").to_pylist()
    return row


def done_by_upkeep(db, table):
    """The actions that the scheduler has taken."""
    runs = f"information_schema.upkeep_history WHERE table_name = '{table}' AND user_name IS NULL"
    return {action for (action,) in db.rows(f"SELECT action FROM {runs} AND error_message IS NULL")}


def surplus(db, table="t", storage=LOCAL, folder=None):
    """The files in a table's folder that it does not name, or None if it changed meanwhile. It must lack none."""
    location = db.metadata_location(table)
    try:
        referenced = storage.referenced(location)
    except FileNotFoundError:
        if db.metadata_location(table) == location:
            raise
        return None
    folder = folder or folder_of(location)
    stored = storage.stored(folder)
    if db.metadata_location(table) != location:
        return None
    assert {path for path in referenced if path.startswith(f"{folder}/")} <= stored
    return stored - referenced

"""Random histories of one table, on a server that leaves it alone."""

import pytest
from histories import MODES, SEEDS, History

import specification


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("version", [2, 3])
def test_a_random_history(request, place, duck, version, mode, seed):
    server = request.getfixturevalue("cluster").coordinator if place.s3 else request.getfixturevalue("server")
    with server.session(place.db.database) as onlooker:
        # The cluster plays other histories, so that the same time covers more of them.
        history = History(place.db, onlooker, (seed, bool(place.s3)), version, mode)
        history.play()
        history.check_the_past()
    location = place.db.metadata_location("t")
    specification.check(location, place.s3)
    with duck.cursor() as reader:
        if place.s3:
            reader.execute(place.s3.duckdb_secret)
        answer = reader.execute("SELECT * FROM iceberg_scan(?)", [location]).to_arrow_table()
    history.assert_rows(answer, history.table)

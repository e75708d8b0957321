"""The calls of Arrow's JDBC and ODBC drivers, as their sources make them, for tests that run without the drivers."""

import base64

import pyarrow as pa
from pyarrow import flight
from raw_flight import Raw, command, field, fields

JDBC_AGENT = "JDBC Flight SQL Driver 19.0.0"
# The members of the union that GetSqlInfo's values are.
TEXT, FLAG, LONG, MASK, TEXTS, MAP = range(6)


class Cookies(flight.ClientMiddlewareFactory):
    """Both drivers send back the cookies that they are given, and keep the first bearer token."""

    def __init__(self):
        self.jar, self.bearer = {}, None

    def start_call(self, info):
        return Call(self)


class Call(flight.ClientMiddleware):
    def __init__(self, cookies):
        self.cookies = cookies

    def sending_headers(self):
        return {"cookie": "; ".join(map("=".join, self.cookies.jar.items()))} if self.cookies.jar else {}

    def received_headers(self, headers):
        self.cookies.jar.update(cookie.split("=", 1) for cookie in headers.get("set-cookie", []))
        self.cookies.bearer = self.cookies.bearer or next(iter(headers.get("authorization", [])), None)


class Greeting(flight.ClientAuthHandler):
    """A handshake whose credentials are all in its headers."""

    def authenticate(self, outgoing, incoming):
        outgoing.write(b"")

    def get_token(self):
        return b""


class Driver(Raw):
    """A connection that sends the properties which a driver does not know as headers, with every call."""

    def __init__(self, url, properties, agent=None):
        self.cookies = Cookies()
        options = [("grpc.primary_user_agent", agent)] if agent else []
        self.client = flight.FlightClient(url, middleware=[self.cookies], generic_options=options)
        self.headers = [(name.lower().encode(), value.encode()) for name, value in properties.items()]

    @property
    def options(self):
        return flight.FlightCallOptions(headers=self.headers)

    def sign_in(self, user, password):
        basic = b"Basic " + base64.b64encode(f"{user}:{password}".encode())
        self.client.authenticate(Greeting(), flight.FlightCallOptions(headers=[(b"authorization", basic)]))
        self.headers.append((b"authorization", self.cookies.bearer.encode()))

    def use_token(self, token):
        self.headers.append((b"authorization", f"Bearer {token}".encode()))
        self.client.authenticate(Greeting(), self.options)

    def read(self, info):
        """Drivers describe a result by its FlightInfo, and read its stream by that."""
        table = self.open(info).read_all()
        assert table.schema.equals(info.schema, check_metadata=True)
        return table

    def sql_info(self):
        """Each entry's member of the union and its value. Both drivers ask for all at once."""
        [batch] = self.metadata("CommandGetSqlInfo").to_batches()
        values = batch["value"]
        entries = zip(values.type_codes.to_pylist(), values.to_pylist(), strict=True)
        return dict(zip(batch["info_name"].to_pylist(), entries, strict=True))

    def tables(self, catalog=None, schema=None, table=None, types=(), with_columns=False):
        given = [field(tag, name) for tag, name in enumerate((catalog, schema, table), 1) if name is not None]
        kinds = [field(4, kind) for kind in types]
        return self.metadata("CommandGetTables", *given, *kinds, field(5, int(with_columns)))

    def columns(self, *filters):
        schemas = self.tables(*filters, with_columns=True)["table_schema"].to_pylist()
        return [column for schema in schemas for column in pa.ipc.read_schema(pa.py_buffer(schema))]

    def update(self, handle, values):
        descriptor = command("CommandPreparedStatementUpdate", field(1, handle))
        writer, results = self.client.do_put(descriptor, values.schema, self.options)
        writer.write_batch(values)
        writer.done_writing()
        result = results.read()
        writer.close()
        # After its tag, the count is in base 128. A count of none is an empty message.
        digits = b"" if result is None else result.to_pybytes()[1:]
        return sum((digit & 127) << 7 * place for place, digit in enumerate(digits))

    def set_catalog(self, name):
        """Says whether the server took it."""
        [result] = self.act("SetSessionOptions", field(1, field(1, "catalog") + field(2, field(1, name))))
        return not fields(result)


def told(column, *keys):
    """What a column's Flight SQL metadata says."""
    values = (column.metadata.get(f"ARROW:FLIGHT:SQL:{key}".encode()) for key in keys)
    return tuple(value and value.decode() for value in values)

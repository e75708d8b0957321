"""Flight SQL by hand, over PyArrow's Flight client, for calls that ADBC does not make."""

import pyarrow as pa
from pyarrow import flight

from harness import calve


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(tag, value):
    """One field of a protocol buffer."""
    if isinstance(value, int):
        return varint(tag << 3) + varint(value)
    value = value.encode() if isinstance(value, str) else value
    return varint(tag << 3 | 2) + varint(len(value)) + value


def fields(message):
    """The length-delimited fields of a protocol buffer, by tag."""
    found, rest = {}, iter(message)
    for key in rest:
        length, shift = 0, 0
        while (byte := next(rest)) >= 128:
            length, shift = length | (byte & 127) << shift, shift + 7
        found[key >> 3] = bytes(next(rest) for _ in range(length | byte << shift))
    return found


def packed(name, *body):
    return field(1, f"type.googleapis.com/arrow.flight.protocol.sql.{name}") + field(2, b"".join(body))


def command(name, *body):
    return flight.FlightDescriptor.for_command(packed(name, *body))


class Raw:
    """A Flight client with gRPC's default limit on messages, which sends only the headers that it is given."""

    def __init__(self, url, *headers):
        self.client = flight.FlightClient(url, generic_options=[("grpc.max_receive_message_length", 4 << 20)])
        self.options = flight.FlightCallOptions(headers=list(headers))

    def submit(self, sql, transaction=b""):
        query = command("CommandStatementQuery", field(1, sql), field(2, transaction))
        return self.client.get_flight_info(query, self.options)

    def open(self, info):
        [endpoint] = info.endpoints
        return self.client.do_get(endpoint.ticket, self.options)

    def rows(self, sql, transaction=b""):
        return calve.rows(self.open(self.submit(sql, transaction)).read_all())

    def metadata(self, name, *body):
        info = self.client.get_flight_info(command(name, *body), self.options)
        table = self.open(info).read_all()
        assert table.schema == info.schema
        return table

    def act(self, name, body=b""):
        return [result.body.to_pybytes() for result in self.client.do_action(flight.Action(name, body), self.options)]

    def begin(self):
        [result] = self.act("BeginTransaction", packed("ActionBeginTransactionRequest"))
        return fields(fields(result)[2])[1]

    def end(self, transaction, *, commit):
        self.act("EndTransaction", packed("ActionEndTransactionRequest", field(1, transaction), field(2, 2 - commit)))

    def prepare(self, sql):
        """The handle, the result's schema and the parameters' schema."""
        [result] = self.act("CreatePreparedStatement", packed("ActionCreatePreparedStatementRequest", field(1, sql)))
        prepared = fields(fields(result)[2])
        return prepared[1], *(pa.ipc.read_schema(pa.py_buffer(prepared[tag])) for tag in (2, 3))

    def bind(self, handle, values):
        descriptor = command("CommandPreparedStatementQuery", field(1, handle))
        writer, results = self.client.do_put(descriptor, values.schema, self.options)
        writer.write_table(values)
        writer.done_writing()
        return fields(results.read().to_pybytes())[1]

    def execute(self, handle):
        return self.client.get_flight_info(command("CommandPreparedStatementQuery", field(1, handle)), self.options)

    def start_append(self, database, table, schema):
        fail_if_absent_else_append = field(1, field(1, 2) + field(2, 2))
        descriptor = command("CommandStatementIngest", fail_if_absent_else_append, field(2, table), field(4, database))
        return self.client.do_put(descriptor, schema, self.options)

"""`bare_flight.py FILE PORT` answers every query with the batches of an Arrow file, from memory and without Python."""

import sys

import pyarrow as pa
from pyarrow import flight


class Server(flight.FlightServerBase):  # type: ignore[misc]
    def __init__(self, table: pa.Table, port: int) -> None:
        super().__init__(f"grpc://127.0.0.1:{port}")
        self.table = table

    def get_flight_info(self, _: flight.ServerCallContext, descriptor: flight.FlightDescriptor) -> flight.FlightInfo:
        # The driver also asks what the server can do, and goes on without an answer.
        if b"CommandStatementQuery" not in descriptor.command:
            raise NotImplementedError
        return flight.FlightInfo(self.table.schema, descriptor, [flight.FlightEndpoint(b"all", [])])

    def do_get(self, _: flight.ServerCallContext, ticket: flight.Ticket) -> flight.RecordBatchStream:
        return flight.RecordBatchStream(self.table)


if __name__ == "__main__":
    server = Server(pa.ipc.open_file(pa.OSFile(sys.argv[1])).read_all(), int(sys.argv[2]))
    print("listening", flush=True)
    server.serve()

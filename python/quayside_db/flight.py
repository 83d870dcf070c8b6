"""Runs statements over Flight SQL with pyarrow alone, which has Flight but not its SQL commands."""

from collections.abc import Sequence

import pyarrow
import pyarrow.flight

COMMAND = b"type.googleapis.com/arrow.flight.protocol.sql.CommandStatementQuery"
FAILURES = (pyarrow.ArrowException, pyarrow.flight.FlightError)


def _field(number: int, content: bytes) -> bytes:
    """A field of bytes in a protobuf message. Its length comes seven bits at a time."""
    opening = [number << 3 | 2]
    length = len(content)
    while length > 0x7F:
        opening.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*opening, length]) + content


def run(host: str, port: int, password: str, statements: Sequence[str]) -> pyarrow.Table:
    """Runs them in a new session of root, and gives the rows of the last."""
    with pyarrow.flight.connect((host, port), generic_options=[("grpc.enable_http_proxy", 0)]) as client:
        login = pyarrow.flight.FlightCallOptions(headers=[client.authenticate_basic_token("root", password)])
        for statement in statements:
            command = _field(1, COMMAND) + _field(2, _field(1, statement.encode()))
            [endpoint] = client.get_flight_info(pyarrow.flight.FlightDescriptor.for_command(command), login).endpoints
            rows = client.do_get(endpoint.ticket, login).read_all()
        return rows

"""Flight SQL, through the ADBC driver that analysts use."""

from adbc_driver_flightsql import dbapi

from support.polling import DEADLINE_SECONDS
from support.server import Row, Server


def connect(server: Server, **options: str) -> dbapi.Connection:
    """With the server's token, and over TLS if it has that."""
    if server.token:
        options["adbc.flight.sql.authorization_header"] = f"Bearer {server.token}"
    if server.ca_file:
        options["adbc.flight.sql.client_option.tls_root_certs"] = server.ca_file.read_text()
    for call in ("query", "fetch"):
        options[f"adbc.flight.sql.rpc.timeout_seconds.{call}"] = str(DEADLINE_SECONDS)
    scheme = "grpc+tls" if server.ca_file else "grpc"
    return dbapi.connect(f"{scheme}://{server.address}", options, autocommit=True)


def flight_sql(server: Server, query: str, **options: str) -> list[Row]:
    with connect(server, **options) as connection, connection.cursor() as cursor:
        cursor.execute(query)
        rows: list[Row] = cursor.fetch_arrow_table().to_pylist()
        return rows

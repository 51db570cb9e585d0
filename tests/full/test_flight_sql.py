"""Python's ADBC driver queries the views over Arrow Flight SQL."""

import pyarrow as pa
import pytest
from adbc_driver_manager import Error as FlightError

from support.cli import Cli
from support.flight import connect, flight_sql
from support.polling import poll_until_equal
from support.stores import folder_lake
from support.tenants import OWN, OWN_TENANT

# Those of docs/questions.md.
VIEWS = """runs attempts steps captures rejects verdicts flaky failures trend coverage quarantine
    slower_tests stopped_tests locators condition_coverage aliases"""


@pytest.fixture(scope="module")
def cli(binary, tmp_path_factory):
    folder = tmp_path_factory.mktemp("flight")
    with Cli(binary, folder, folder_lake(folder / "lake")) as bound:
        yield bound


@pytest.fixture(scope="module")
def server(cli):
    token = cli.token("analyst", OWN, access="admin")
    server = cli.serve(variables={"TESTLAKE_TESSERACT": "off"}).using(token)
    server.post("/v1/events", OWN_TENANT.events(), "application/x-ndjson").json()
    OWN_TENANT.annotate(server)
    return server


@pytest.mark.parametrize("view", VIEWS.split())
def test_a_view_has_the_rows_and_types_that_http_gives(server, view):
    query = f"select * from {view}"
    arrow = server.try_sql(query, "application/vnd.apache.arrow.stream").body
    expected = pa.ipc.open_stream(arrow).read_all()
    with connect(server) as connection, connection.cursor() as cursor:
        table = cursor.execute(query).fetch_arrow_table()
        assert table.schema.types == expected.schema.types
        assert connection.adbc_get_table_schema(view).types == table.schema.types
    assert bool(table.num_rows) == (view != "rejects")
    assert sorted(map(str, table.to_pylist())) == sorted(map(str, expected.to_pylist()))


def test_a_tool_can_browse_the_catalogue(server):
    with connect(server) as connection:
        assert "testlake" in connection.adbc_get_info()["vendor_name"]
        assert connection.adbc_get_table_types()

        def tables(**filters):
            (catalog,) = connection.adbc_get_objects(**filters).read_all().to_pylist()
            assert catalog["catalog_name"] == "testlake"
            return {
                table["table_name"]: [column["column_name"] for column in table["table_columns"]]
                for schema in catalog["catalog_db_schemas"]
                for table in schema["db_schema_tables"]
            }

        public = tables(db_schema_filter="public")
        assert set(public) == set(VIEWS.split())
        assert public["steps"] == list(server.sql("select * from steps limit 1")[0])
        assert set(tables(table_name_filter="%_tests")) == {"slower_tests", "stopped_tests"}


def test_a_result_can_be_empty_or_larger_than_a_grpc_message(server):
    with connect(server) as connection, connection.cursor() as cursor:
        empty = cursor.execute("select run_id from runs where false").fetch_arrow_table()
        assert (empty.column_names, empty.num_rows) == (["run_id"], 0)
        query = "select value, repeat('x', 4000) || value from generate_series(1, 10000) order by 1"
        large = cursor.execute(query).fetch_arrow_table()
        assert large["value"].to_pylist() == list(range(1, 10_001))


def test_a_mistake_is_explained_and_the_connection_goes_on(server):
    with connect(server) as connection, connection.cursor() as cursor:
        for query, words in [
            ("select * from nowhere", "the views are"),
            ("select nothing from runs", "nothing"),
            ("select 1 / (value - 20000) from generate_series(1, 30000)", "by zero"),
        ]:
            with pytest.raises(FlightError, match=f"(?s)INVALID_ARGUMENT.*{words}"):
                cursor.execute(query).fetchall()
        with pytest.raises(FlightError):
            cursor.execute("select * from runs where run_id = $1", ["run-1"]).fetchall()
        assert cursor.execute("select 1").fetchall() == [(1,)]


def test_the_token_can_be_a_password(server):
    anonymous = server.using(None)
    assert flight_sql(anonymous, "select 1 as n", username="x", password=server.token) == [{"n": 1}]
    with pytest.raises(FlightError, match=r"(?i)unauthenticated"):
        flight_sql(anonymous, "select 1", username="x", password="tlk_wrong")


def test_every_call_needs_a_token_that_can_read(cli, server):
    def refusal(connection):
        try:
            connection.cursor().execute("select 1").close()
        except FlightError as error:
            return error.status_code.name
        return None

    writer = server.using(cli.token("writer", OWN, access="write"))
    with connect(writer) as connection:
        poll_until_equal(lambda: refusal(connection), "UNAUTHORIZED")
    with connect(server.using(cli.token("leaver", OWN))) as connection:
        poll_until_equal(lambda: refusal(connection), None)
        cli.run("token", "revoke", "leaver")
        poll_until_equal(lambda: refusal(connection), "UNAUTHENTICATED")
    with connect(server.using(None)) as connection, pytest.raises(FlightError, match="UNAUTHENT"):
        connection.adbc_get_objects().read_all()


def test_a_ticket_gives_its_bearer_only_their_own_projects(cli, server):
    stranger = server.using(cli.token("stranger", "other"))
    poll_until_equal(lambda: stranger.get("/v1/runs").status, 200)
    with connect(server) as connection, connection.cursor() as cursor:
        (ticket,), _ = cursor.adbc_execute_partitions("select * from runs")

    def rows(bearer):
        with connect(bearer) as connection, connection.cursor() as cursor:
            cursor.adbc_read_partition(ticket)
            return cursor.fetchall()

    assert rows(stranger) == []
    assert rows(server)

//! Arrow Flight SQL. A ticket or a handle is the query's own text, so any server can answer it, with its bearer's rights.

use std::io::Cursor;
use std::pin::Pin;
use std::sync::{Arc, LazyLock};

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::IpcWriteOptions;
use arrow_flight::encode::FlightDataEncoderBuilder;
use arrow_flight::error::FlightError;
use arrow_flight::flight_service_server::FlightService;
use arrow_flight::sql::metadata::{SqlInfoData, SqlInfoDataBuilder};
use arrow_flight::sql::server::FlightSqlService;
use arrow_flight::sql::{
    ActionClosePreparedStatementRequest, ActionCreatePreparedStatementRequest, ActionCreatePreparedStatementResult,
    CommandGetCatalogs, CommandGetDbSchemas, CommandGetSqlInfo, CommandGetTableTypes, CommandGetTables,
    CommandPreparedStatementQuery, CommandStatementQuery, ProstMessageExt, SqlInfo, SqlSupportedTransaction,
    TicketStatementQuery,
};
use arrow_flight::{
    Action, FlightDescriptor, FlightEndpoint, FlightInfo, HandshakeRequest, HandshakeResponse, IpcMessage, SchemaAsIpc,
    Ticket,
};
use axum::body::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use prost::Message;
use testlake_proto::{Access, Problem, ProblemKind, Projects, Rights, credential};
use tonic::{Code, Request, Response, Status, Streaming};

use super::{Form, Sandbox};
use crate::engine::internal;
use crate::views::{self, CATALOG, SCHEMAS};

const VIEW: &str = "VIEW";

static ABOUT: LazyLock<SqlInfoData> = LazyLock::new(|| {
    let mut about = SqlInfoDataBuilder::new();
    about.append(SqlInfo::FlightSqlServerName, "testlake");
    about.append(SqlInfo::FlightSqlServerVersion, env!("CARGO_PKG_VERSION"));
    about.append(SqlInfo::FlightSqlServerArrowVersion, arrow::ARROW_VERSION);
    about.append(SqlInfo::FlightSqlServerReadOnly, true);
    about.append(SqlInfo::FlightSqlServerSql, true);
    about.append(SqlInfo::FlightSqlServerSubstrait, false);
    about.append(SqlInfo::FlightSqlServerTransaction, SqlSupportedTransaction::None as i32);
    about.append(SqlInfo::SqlIdentifierQuoteChar, "\"");
    about.build().expect("the values have their keys' types")
});

pub(super) struct Flight(pub(super) Arc<Sandbox>);

type Answer<T> = Result<Response<T>, Status>;
type Rows = <Flight as FlightService>::DoGetStream;

fn status(problem: Problem) -> Status {
    let code = match problem.kind {
        ProblemKind::Unauthenticated => Code::Unauthenticated,
        ProblemKind::Forbidden => Code::PermissionDenied,
        ProblemKind::TooLarge | ProblemKind::TooFrequent => Code::ResourceExhausted,
        ProblemKind::TooSlow => Code::DeadlineExceeded,
        ProblemKind::Unavailable => Code::Unavailable,
        ProblemKind::Internal => Code::Internal,
        _ => Code::InvalidArgument,
    };
    Status::new(code, problem.detail)
}

fn failed(cause: impl ToString) -> Status {
    status(internal(cause))
}

fn readable<T>(request: &Request<T>) -> Result<Projects, Status> {
    let rights = request.extensions().get::<Rights>().ok_or_else(|| Status::unauthenticated("send a token"))?;
    rights.to(Access::Read).cloned().map_err(status)
}

fn info(schema: &Schema, ticket: &impl ProstMessageExt, request: Request<FlightDescriptor>) -> Answer<FlightInfo> {
    readable(&request)?;
    let endpoint = FlightEndpoint::new().with_ticket(Ticket::new(ticket.as_any().encode_to_vec()));
    let info = FlightInfo::new().try_with_schema(schema).map_err(failed)?;
    Ok(Response::new(info.with_endpoint(endpoint).with_descriptor(request.into_inner())))
}

fn rows(
    schema: SchemaRef,
    batches: impl Iterator<Item = Result<RecordBatch, FlightError>> + Send + 'static,
) -> Answer<Rows> {
    Ok(Response::new(
        FlightDataEncoderBuilder::new().with_schema(schema).build(stream::iter(batches)).map_err(failed).boxed(),
    ))
}

fn listing(batch: Result<RecordBatch, FlightError>, request: &Request<Ticket>) -> Answer<Rows> {
    let batch = readable(request).and(batch.map_err(failed))?;
    rows(batch.schema(), [Ok(batch)].into_iter())
}

impl Flight {
    async fn ask(&self, query: &[u8], form: Form, projects: Projects) -> Result<StreamReader<Cursor<Bytes>>, Status> {
        let answer = self.0.run(String::from_utf8_lossy(query).into(), form, &projects).await.map_err(status)?;
        StreamReader::try_new(Cursor::new(answer), None).map_err(failed)
    }

    async fn describe(&self, query: Bytes, request: Request<FlightDescriptor>) -> Answer<FlightInfo> {
        let schema = self.ask(&query, Form::Schema, readable(&request)?).await?.schema();
        info(&schema, &TicketStatementQuery { statement_handle: query }, request)
    }
}

#[tonic::async_trait]
impl FlightSqlService for Flight {
    type FlightService = Self;

    /// A driver that was given a password sends it here, and from then on the token that it gets back.
    async fn do_handshake(
        &self,
        request: Request<Streaming<HandshakeRequest>>,
    ) -> Answer<Pin<Box<dyn Stream<Item = Result<HandshakeResponse, Status>> + Send>>> {
        let token = credential(request.metadata().as_ref()).unwrap_or_default();
        let mut response = Response::new(stream::iter([Ok(HandshakeResponse::default())]).boxed());
        let bearer = format!("Bearer {token}").parse().map_err(|_| Status::unauthenticated("the token is unknown"))?;
        response.metadata_mut().insert("authorization", bearer);
        Ok(response)
    }

    async fn get_flight_info_statement(
        &self,
        asked: CommandStatementQuery,
        request: Request<FlightDescriptor>,
    ) -> Answer<FlightInfo> {
        self.describe(asked.query.into(), request).await
    }

    async fn get_flight_info_prepared_statement(
        &self,
        asked: CommandPreparedStatementQuery,
        request: Request<FlightDescriptor>,
    ) -> Answer<FlightInfo> {
        self.describe(asked.prepared_statement_handle, request).await
    }

    async fn do_get_statement(&self, ticket: TicketStatementQuery, request: Request<Ticket>) -> Answer<Rows> {
        let answer = self.ask(&ticket.statement_handle, Form::Arrow, readable(&request)?).await?;
        rows(answer.schema(), answer.map(|batch| Ok(batch?)))
    }

    async fn do_action_create_prepared_statement(
        &self,
        asked: ActionCreatePreparedStatementRequest,
        request: Request<Action>,
    ) -> Result<ActionCreatePreparedStatementResult, Status> {
        let schema = self.ask(asked.query.as_bytes(), Form::Schema, readable(&request)?).await?.schema();
        let IpcMessage(dataset_schema) =
            SchemaAsIpc::new(&schema, &IpcWriteOptions::default()).try_into().map_err(failed)?;
        Ok(ActionCreatePreparedStatementResult {
            prepared_statement_handle: asked.query.into(),
            dataset_schema,
            parameter_schema: Bytes::new(),
        })
    }

    async fn do_action_close_prepared_statement(
        &self,
        _: ActionClosePreparedStatementRequest,
        _: Request<Action>,
    ) -> Result<(), Status> {
        Ok(())
    }

    async fn get_flight_info_catalogs(
        &self,
        asked: CommandGetCatalogs,
        request: Request<FlightDescriptor>,
    ) -> Answer<FlightInfo> {
        info(&asked.into_builder().schema(), &asked, request)
    }

    async fn do_get_catalogs(&self, asked: CommandGetCatalogs, request: Request<Ticket>) -> Answer<Rows> {
        let mut catalogs = asked.into_builder();
        catalogs.append(CATALOG);
        listing(catalogs.build(), &request)
    }

    async fn get_flight_info_schemas(
        &self,
        asked: CommandGetDbSchemas,
        request: Request<FlightDescriptor>,
    ) -> Answer<FlightInfo> {
        info(&asked.clone().into_builder().schema(), &asked, request)
    }

    async fn do_get_schemas(&self, asked: CommandGetDbSchemas, request: Request<Ticket>) -> Answer<Rows> {
        let mut schemas = asked.into_builder();
        schemas.append(CATALOG, SCHEMAS[0]);
        listing(schemas.build(), &request)
    }

    async fn get_flight_info_tables(
        &self,
        asked: CommandGetTables,
        request: Request<FlightDescriptor>,
    ) -> Answer<FlightInfo> {
        info(&asked.clone().into_builder().schema(), &asked, request)
    }

    async fn do_get_tables(&self, asked: CommandGetTables, request: Request<Ticket>) -> Answer<Rows> {
        let (with_columns, mut tables) = (asked.include_schema, asked.into_builder());
        for name in views::names(SCHEMAS[0]) {
            let mut columns = Arc::new(Schema::empty());
            if with_columns {
                columns = self
                    .ask(format!("SELECT * FROM {name}").as_bytes(), Form::Schema, readable(&request)?)
                    .await?
                    .schema();
            }
            tables.append(CATALOG, SCHEMAS[0], name, VIEW, &columns).map_err(failed)?;
        }
        listing(tables.build(), &request)
    }

    async fn get_flight_info_table_types(
        &self,
        asked: CommandGetTableTypes,
        request: Request<FlightDescriptor>,
    ) -> Answer<FlightInfo> {
        info(&asked.into_builder().schema(), &asked, request)
    }

    async fn do_get_table_types(&self, asked: CommandGetTableTypes, request: Request<Ticket>) -> Answer<Rows> {
        let mut types = asked.into_builder();
        types.append(VIEW);
        listing(types.build(), &request)
    }

    async fn get_flight_info_sql_info(
        &self,
        asked: CommandGetSqlInfo,
        request: Request<FlightDescriptor>,
    ) -> Answer<FlightInfo> {
        info(&ABOUT.schema(), &asked, request)
    }

    async fn do_get_sql_info(&self, asked: CommandGetSqlInfo, request: Request<Ticket>) -> Answer<Rows> {
        listing(asked.into_builder(&ABOUT).build(), &request)
    }

    async fn register_sql_info(&self, _: i32, _: &SqlInfo) {}
}

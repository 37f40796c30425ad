//! The bus as a gRPC service.

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use stream_shutdown::tonic::to_status;
use tonic::service::Routes;
use tonic::{Request, Response, Status};

use self::proto::ledger_server::{Ledger, LedgerServer};
use self::proto::{Entry, Position, StatementRequest};
use crate::bus::Bus;
use crate::read_side::Query;

/// Made from `ledger.proto` by `tests/codegen.rs`. Your own crate would do that in `build.rs`.
mod proto {
    include!("generated/ledger.rs");
}

type Entries = BoxStream<'static, Result<Entry, Status>>;

pub fn routes(bus: Bus) -> Routes {
    Routes::new(LedgerServer::new(bus))
}

#[tonic::async_trait]
impl Ledger for Bus {
    type SubscribeStream = Entries;
    type StatementStream = Entries;

    async fn subscribe(&self, request: Request<Position>) -> Result<Response<Entries>, Status> {
        entries(self, Query::Subscribe { after: request.get_ref().after }).await
    }

    async fn statement(&self, _: Request<StatementRequest>) -> Result<Response<Entries>, Status> {
        entries(self, Query::Statement).await
    }
}

async fn entries(bus: &Bus, query: Query) -> Result<Response<Entries>, Status> {
    let entries = bus.ask(query).await.map_err(to_status)?;
    let entries =
        entries.map_ok(|entry| Entry { sequence: entry.sequence, balance: entry.balance });
    Ok(Response::new(entries.map_err(to_status).boxed()))
}

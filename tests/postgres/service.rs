//! A small service on PostgreSQL: two queries and a projector. Neither query knows of shutdown.

use async_stream::try_stream;
use futures_util::stream::BoxStream;
use sqlx::PgPool;
use sqlx::postgres::PgListener;
use stream_shutdown::BoxError;
use stream_shutdown::lifecycle::Stop;

pub const SCHEMA: &str = "
    CREATE TABLE events AS SELECT id::bigint FROM generate_series(1, 1000) id;
    CREATE TABLE projection AS SELECT 0::bigint AS last_event, false AS stopped_cleanly;
";

pub enum Query {
    /// The projection's position, each time that it moves.
    Subscribe,
    /// Every event, from a cursor in a transaction.
    Export,
}

pub type Rows = BoxStream<'static, Result<i64, BoxError>>;

pub async fn handle(pool: PgPool, query: Query) -> Result<Rows, BoxError> {
    Ok(match query {
        Query::Subscribe => {
            let mut listener = PgListener::connect_with(&pool).await?;
            listener.listen("projected").await?;
            Box::pin(try_stream! {
                loop {
                    yield listener.recv().await?.payload().parse::<i64>()?;
                }
            })
        }
        Query::Export => Box::pin(try_stream! {
            let mut transaction = pool.begin().await?;
            let declare = "DECLARE export CURSOR FOR SELECT id FROM events ORDER BY id";
            sqlx::query(declare).execute(&mut *transaction).await?;
            while let Some(id) =
                sqlx::query_scalar("FETCH export").fetch_optional(&mut *transaction).await?
            {
                yield id;
            }
            transaction.commit().await?;
        }),
    })
}

/// Projects one event in each transaction, and needs the pool once more after it is told to stop.
pub async fn project(pool: PgPool, stop: Stop) -> Result<(), BoxError> {
    while !stop.is_requested() {
        let mut transaction = pool.begin().await?;
        let step = "
            UPDATE projection SET last_event = last_event + 1
            WHERE last_event + 1 IN (SELECT id FROM events)
            RETURNING pg_notify('projected', last_event::text)
        ";
        sqlx::query(step).execute(&mut *transaction).await?;
        sqlx::query("SELECT pg_sleep(0.05)").execute(&mut *transaction).await?;
        transaction.commit().await?;
    }
    sqlx::query("UPDATE projection SET stopped_cleanly = true").execute(&pool).await?;
    Ok(())
}

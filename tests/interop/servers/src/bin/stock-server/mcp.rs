//! rmcp's streamable HTTP server, with a tool that reports each item as progress.

use std::time::Duration;

use futures::StreamExt;
use rmcp::model::ProgressNotificationParam;
use rmcp::service::{NotificationContext, RequestContext};
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer, ServerHandler, tool, tool_handler, tool_router};

use crate::answer::Answer;

#[derive(Clone)]
pub struct Tools(Answer);

pub fn service(answer: Answer) -> StreamableHttpService<Tools, LocalSessionManager> {
    let config = StreamableHttpServerConfig::default();
    StreamableHttpService::new(move || Ok(Tools(answer)), Default::default(), config)
}

#[tool_router]
impl Tools {
    /// Returns the last item.
    #[tool]
    async fn count(&self, context: RequestContext<RoleServer>) -> Result<String, ErrorData> {
        let token = context.meta.get_progress_token();
        let token = token.ok_or_else(|| ErrorData::invalid_params("no progress token", None))?;
        let (mut items, mut last) = (self.0.after(0), String::new());
        while let Some((id, text)) = items.next().await {
            let progress = ProgressNotificationParam::new(token.clone(), id as f64);
            // The work goes on whether or not anyone hears of it.
            _ = context.peer.notify_progress(progress).await;
            last = text;
        }
        Ok(last)
    }
}

#[tool_handler]
impl ServerHandler for Tools {
    /// Tells the client of changes for as long as its session lasts. The context keeps the parts of
    /// an HTTP request that has long been answered.
    async fn on_initialized(&self, context: NotificationContext<RoleServer>) {
        loop {
            tokio::time::sleep(Duration::from_secs(600)).await;
            if context.peer.notify_tool_list_changed().await.is_err() {
                return;
            }
        }
    }
}

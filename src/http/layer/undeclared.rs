//! A body of unknown length and of no format that we know. It may be a stream that nobody has declared.

use std::task::{Context, Poll};

use bytes::Bytes;
use http::HeaderMap;

use super::readiness::Readiness;
use super::record::{Output, Record};
use super::settings::ShutdownLayer;
use super::tail::Polled;
use crate::http::format;
use crate::schedule::driver;
use crate::schedule::plan::Stage;
use crate::scope::ShutdownInProgress;

pub(super) struct Undeclared {
    layer: ShutdownLayer,
    media_type: Option<Box<[u8]>>,
    readiness: Readiness,
}

impl Undeclared {
    pub(super) fn new(layer: &ShutdownLayer, headers: &HeaderMap) -> Box<Self> {
        let media_type = format::media_type(headers).map(Into::into);
        Box::new(Self { layer: layer.clone(), media_type, readiness: Readiness::default() })
    }

    pub(super) fn note(&mut self, polled: &Polled, cx: &mut Context<'_>) {
        match polled {
            Poll::Ready(Some(Ok(frame))) => {
                self.readiness.note_chunk(frame.data_ref().map_or(0, Bytes::len), true);
            }
            Poll::Pending => self.readiness.note_pending(cx),
            Poll::Ready(_) => {}
        }
    }

    /// The body may have ended only because a stream that fed it was cut.
    pub(super) fn cut_behind_the_end(&self, record: &Record) -> Option<ShutdownInProgress> {
        let it = &self.readiness;
        let is_finished = !it.is_empty() && !it.has_waited() && !it.has_reached_the_bound();
        record.cut_behind(if is_finished { Output::ReadyPage } else { Output::Other })
    }

    /// The body is being dropped before its end. If that is because time ran out, the user should know.
    pub(super) fn note_cut_off(&self) {
        let scope = self.layer.scope();
        if let Some(media_type) = &self.media_type
            && scope.stage() > Stage::Running
            && scope.status().deadline().is_some_and(|deadline| deadline <= driver::now())
        {
            self.layer.suggest_declaring(media_type);
        }
    }
}

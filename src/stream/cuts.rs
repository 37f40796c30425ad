//! What a piece of work knows of the streams that it has started.
//!
//! Its owner cannot see those streams, because boxes, adapters and channels hide them. Yet it must
//! know if one was cut short, or else its own output could end there and look complete. Who met the
//! cut tells the owner how likely it is that the stream was feeding that output.

use std::cmp;

use crate::scope::ShutdownInProgress;

/// How a stream that was refused or closed has ended.
#[derive(Clone)]
pub(crate) enum Cut {
    /// With an item of the caller's choice, or quietly.
    OwnEnding,
    Error(ShutdownInProgress),
}

#[derive(Default)]
#[cfg_attr(not(feature = "http"), allow(dead_code))]
pub(crate) struct Cuts {
    /// The owner's own code was polling the stream.
    pub(crate) by_owner: Option<Cut>,
    /// A task was. It may have been forwarding the stream, or may have nothing to do with the output.
    pub(crate) by_task: Option<Cut>,
    /// It came before the output began, and the owner answered in spite of it.
    pub(crate) before_output: Option<Cut>,
    /// The last error that the owner's own code was given in place of a stream or a permit.
    pub(crate) refusal: Option<ShutdownInProgress>,

    /// How many of the streams have an ending of their own, which they have not given yet.
    pub(crate) own_endings: usize,
    /// How many are closed and have not been dropped, because nobody has polled them since.
    pub(crate) closed_and_held: usize,
}

#[cfg_attr(not(feature = "http"), allow(dead_code))]
impl Cut {
    pub(crate) fn into_error(self) -> Option<ShutdownInProgress> {
        match self {
            Self::Error(error) => Some(error),
            Self::OwnEnding => None,
        }
    }

    /// An error outweighs an ending, because a needless retry does less harm than a cut that looks
    /// complete.
    fn worse(one: Option<Self>, other: Option<Self>) -> Option<Self> {
        cmp::max_by_key(other, one, |cut| cut.as_ref().map(|cut| matches!(cut, Self::Error(_))))
    }
}

#[cfg_attr(not(feature = "http"), allow(dead_code))]
impl Cuts {
    pub(super) fn note(&mut self, cut: Cut, is_met_by_owner: bool) {
        let known = if is_met_by_owner { &mut self.by_owner } else { &mut self.by_task };
        *known = Cut::worse(known.take(), Some(cut));
    }

    /// An owner that begins its output in spite of an error has dealt with it. But a stream may be made of
    /// what is left of one that the owner saw cut, and any output may be fed by a task.
    pub(crate) fn begin_output(&mut self, is_stream: bool) {
        let by_owner = self.by_owner.take();
        let earlier = if is_stream { by_owner } else { self.by_task.take() };
        self.before_output = Cut::worse(self.before_output.take(), earlier);
        self.refusal = None;
    }

    /// The error that the owner's own code has been given, if any.
    pub(crate) fn given_to_owner(&self) -> Option<ShutdownInProgress> {
        self.refusal.clone().or_else(|| self.by_owner.clone()?.into_error())
    }

    /// The cut that says most about the output.
    pub(crate) fn most_telling(&self) -> Option<Cut> {
        let elsewhere = || Cut::worse(self.by_task.clone(), self.before_output.clone());
        self.by_owner.clone().or_else(elsewhere).or_else(|| self.refusal.clone().map(Cut::Error))
    }
}

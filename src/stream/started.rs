//! What a piece of work knows of the streams that it has started.
//!
//! Its owner cannot see those streams, because boxes, adapters and channels hide them. Yet it must
//! know if one was cut short, or else its own output could end there and look complete.

use crate::scope::ShutdownInProgress;

#[derive(Default)]
pub(crate) struct Started {
    /// How many are open in the work's scope or below it. They keep a drain waiting in its place.
    pub(super) stand_ins: usize,
    /// How many have an ending of their own, which they have not given yet.
    pub(crate) own_endings: usize,
    /// The stream that was cut short, if any was.
    pub(crate) cut: Option<Cut>,
    /// Whether a task other than the owner has met a cut or a refusal, which the owner may never learn
    /// of. `cut` cannot tell us, because a cut that the owner meets itself takes that one's place.
    pub(crate) has_cut_in_a_task: bool,
    /// The last error that was returned to the owner in place of a stream or a permit.
    pub(crate) refusal: Option<ShutdownInProgress>,
    /// Whether any such error has been returned, and so counted.
    pub(crate) was_refused: bool,
}

/// A stream has been refused or closed.
#[cfg_attr(not(feature = "http"), allow(dead_code))]
pub(crate) struct Cut {
    pub(crate) error: ShutdownInProgress,
    /// Whether it ends with an item of the caller's choice, or quietly, in place of the error.
    pub(crate) has_own_ending: bool,
    /// Whether the owner was polling the stream itself. Otherwise the stream may be forwarded by a
    /// task, or may have nothing to do with the work's output.
    pub(crate) is_direct: bool,
}

impl Started {
    /// Of several cuts, this keeps the one that says most about the work's output. Between equals it
    /// keeps an error, because a needless retry does less harm than a cut that looks complete.
    pub(super) fn note_cut(&mut self, new: Cut) {
        self.has_cut_in_a_task |= !new.is_direct;
        let weight = |cut: &Cut| (cut.is_direct, !cut.has_own_ending);
        if self.cut.as_ref().is_none_or(|old| weight(old) < weight(&new)) {
            self.cut = Some(new);
        }
    }

    /// The owner can deal with a refusal that it gets itself. One that a task gets may only make that
    /// task stop feeding the output, which is a cut.
    pub(super) fn note_refusal(&mut self, error: ShutdownInProgress, is_direct: bool) {
        self.was_refused = true;
        if is_direct {
            self.refusal = Some(error);
        } else {
            self.note_cut(Cut { error, has_own_ending: false, is_direct });
        }
    }
}

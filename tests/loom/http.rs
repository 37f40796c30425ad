//! A request's record, and what it needs of the formats.

#[path = "../../src/http/details.rs"]
pub(crate) mod details;
#[path = "../../src/http/format/mod.rs"]
pub(crate) mod format;
#[path = "../../src/http/layer/record/mod.rs"]
pub(crate) mod record;

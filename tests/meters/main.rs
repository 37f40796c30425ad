//! What the `metrics` facade is told. Managers that use one label share its gauge, even across
//! threads, so these tests have a process to themselves and each uses scope names of its own.

#[allow(dead_code)]
#[path = "../core/support.rs"]
mod support;

#[cfg(feature = "metrics")]
mod current;
#[cfg(feature = "metrics-024")]
mod older;

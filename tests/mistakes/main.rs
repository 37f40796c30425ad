//! A mistake in a call of `serve` fails to compile, with an error that says what to do.
//!
//! The test compiles its own target again with `cases` switched on, so no dependency is built twice.
#![cfg(all(feature = "axum", feature = "tonic"))]

#[cfg(mistakes)]
mod cases;

use std::process::Command;

use serde_json::Value;

/// Returns the line and the words of each error.
fn compile_cases() -> Vec<(usize, String)> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["rustc", "--all-features", "--test=mistakes", "--message-format=json"]);
    cargo.args(["--", "--cfg=mistakes"]);
    // Build scripts watch these, so passing on the test's own would rebuild dependencies.
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("CARGO_PKG_")) {
        cargo.env_remove(name);
    }
    let build = cargo.env_remove("CARGO_MANIFEST_DIR").output().unwrap();
    eprintln!("{}", String::from_utf8_lossy(&build.stderr));

    let messages = serde_json::Deserializer::from_slice(&build.stdout).into_iter::<Value>();
    let errors =
        messages.map(|it| it.unwrap()["message"].take()).filter(|it| it["level"] == "error");
    let located = errors.filter_map(|error| {
        let span = error["spans"].as_array()?.iter().find(|span| span["is_primary"] == true)?;
        Some((span["line_start"].as_u64()? as usize, words_of(&error)))
    });
    located.collect()
}

/// The message with its labels and notes. The quoted source is left out, since it could have the
/// expected words without the compiler having said them.
fn words_of(diagnostic: &Value) -> String {
    let list = |key: &str| diagnostic[key].as_array().unwrap();
    let labels = list("spans").iter().map(|span| &span["label"]);
    let own = [&diagnostic["message"]].into_iter().chain(labels).filter_map(Value::as_str);
    Vec::from_iter(own.map(String::from).chain(list("children").iter().map(words_of))).join("\n")
}

#[test]
fn each_mistake_has_an_error_that_leads_to_its_fix() {
    let lines = (1..).zip(include_str!("cases.rs").lines());
    let cases = lines.filter_map(|(number, line)| Some((number, line.strip_prefix("// says: ")?)));
    let (mut cases, mut errors) = (Vec::from_iter(cases), compile_cases());
    assert!(!cases.is_empty());

    // From the bottom up, the errors that are left below a comment are those of its function.
    while let Some((start, expected)) = cases.pop() {
        let own = Vec::from_iter(errors.extract_if(.., |(line, _)| *line > start));
        assert!(
            !own.is_empty() && own.iter().all(|(_, words)| words.contains(expected)),
            "cases.rs:{start} should say {expected:?}: {own:#?}"
        );
    }
    assert_eq!(errors, [], "these belong to no mistake");
}

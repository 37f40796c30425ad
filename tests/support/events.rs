//! What an EventSource makes of some bytes, written from the HTML standard and not from the crate.

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Event {
    pub name: String,
    pub data: String,
    /// The `id` field of this very event.
    pub id: Option<String>,
    pub retry: Option<u64>,
}

impl Event {
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.data).unwrap()
    }
}

/// The events dispatched, and whether part of another was left over.
pub fn parse(bytes: &[u8]) -> (Vec<Event>, bool) {
    let text = String::from_utf8_lossy(bytes);
    let text =
        text.strip_prefix('\u{feff}').unwrap_or(&text).replace("\r\n", "\n").replace('\r', "\n");
    let mut lines: Vec<_> = text.split('\n').collect();
    let unfinished_line = lines.pop().unwrap();

    let (mut events, mut event) = (Vec::new(), Event::default());
    for line in lines {
        let (field, value) = line.split_once(':').unwrap_or((line, ""));
        let value = value.strip_prefix(' ').unwrap_or(value);
        match field {
            _ if line.is_empty() => {
                let mut whole = std::mem::take(&mut event);
                events.extend(whole.data.pop().map(|_| whole));
            }
            "event" => event.name = value.to_owned(),
            "data" => event.data += &format!("{value}\n"),
            "id" => event.id = Some(value.to_owned()),
            "retry" => event.retry = value.parse().ok(),
            _ => {}
        }
    }
    (events, !unfinished_line.is_empty() || Event { retry: None, ..event } != Event::default())
}

#[track_caller]
pub fn whole_events(bytes: &[u8]) -> Vec<Event> {
    let (events, torn) = parse(bytes);
    assert!(!torn, "torn: {:?}", String::from_utf8_lossy(bytes));
    events
}

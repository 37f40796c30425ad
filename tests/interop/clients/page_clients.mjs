// The clients that run in a page. The run script bundles this file.

import { fetchEventSource } from "@microsoft/fetch-event-source";

export function event_source(tell, url = "/events") {
  const source = new EventSource(url);
  source.addEventListener("shutdown", () => tell("note", "shutdown"));
  return new Promise((resolve, reject) => {
    source.onmessage = ({ data }) => (tell("item", data), data === "last" && resolve());
    source.onerror = () => source.readyState === source.CLOSED && reject(new Error("gave up"));
  }).finally(() => source.close());
}

export function web_socket(tell) {
  const socket = new WebSocket(`ws://${location.host}/ws`);
  socket.onmessage = ({ data }) => tell("item", data);
  return new Promise((resolve, reject) => {
    socket.onclose = ({ code }) => {
      if (code === 1000) return resolve();
      tell("note", String(code));
      reject(new Error(`closed with ${code}`));
    };
  });
}

export function fetch_event_source(tell, url = "/events", method = "GET") {
  // The library also hands on events that have no data, which EventSource would not.
  const onmessage = ({ event, data }) => event || !data || tell("item", data);
  return fetchEventSource(url, { method, onmessage });
}

export const fetch_event_source_post = tell => fetch_event_source(tell, "/events", "POST");

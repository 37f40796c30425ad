// `node asker.mjs LIBRARY URL` does with Node's fetch, or with undici.request, what asker.py does.

const [library, url] = process.argv.slice(2);
const options = { method: "POST", body: "question" };
// Loading undici gives fetch that version's connections too, so it is loaded only if it is wanted.
const undici = library === "undici" && (await import("undici"));

async function post() {
  if (undici) {
    const { statusCode, body } = await undici.request(url, options);
    return [statusCode, await body.text()];
  }
  const response = await fetch(url, options);
  return [response.status, await response.text()];
}

let last;
for (;;) {
  try {
    const [status, text] = await post();
    if (status !== 200) {
      console.log("failed", status);
    } else if (text !== last) {
      console.log("answered", ...text.trim().split(/\s+/));
      last = text;
    }
  } catch (error) {
    console.log("failed", String(error.cause ?? error));
  }
}

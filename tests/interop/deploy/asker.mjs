// `node asker.mjs URL` does with Node's fetch what asker.py does.

let last;
for (;;) {
  try {
    const response = await fetch(process.argv[2], { method: "POST", body: "question" });
    const text = await response.text();
    if (response.status !== 200) {
      console.log("failed", response.status);
    } else if (text !== last) {
      console.log("answered", ...text.trim().split(/\s+/));
      last = text;
    }
  } catch (error) {
    console.log("failed", String(error.cause ?? error));
  }
}

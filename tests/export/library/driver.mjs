// The transcript of conftest.py's Case, in Node or in a browser.

const hex = (data) => {
  const bytes = typeof data === "string" ? new TextEncoder().encode(data) : new Uint8Array(data.buffer);
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
};

export function transcript(model, text) {
  const start = model.start();
  const fed = model.restore(model.feed(start, text).toBytes());
  const sampling = { temperature: 0.9, topK: 20, topP: 0.9, minP: 0.01, seed: 2n ** 63n + 5n };
  const lines = {
    start: start.toBytes(),
    logits: model.step(start, 1).logits,
    fed: fed.toBytes(),
    scores: model.score(text),
    greedy: model.generate(text, { length: 70, temperature: 0 }),
    sampled: model.generate(text, { length: 70, banned: [...text][0], stop: [], ...sampling }),
  };
  return [
    ...Object.entries(lines).map(([name, data]) => `${name} ${hex(data)}`.trim()),
    ...model.complete("", { state: fed }).map(
      ({ suffix, logProbability }) => `completion ${hex(suffix)} ${hex(Float32Array.of(logProbability))}`,
    ),
    `self-test ${model.selfTest() ? "passed" : "failed"}`,
  ];
}

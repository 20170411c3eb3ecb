// Uses everything that the declarations name. It must compile, and then run.

import { CharLSTMError, type Completion, load, type Model, type State } from "./charlstm.mjs";

const model: Model = await load(new URL("./charlstm.wasm", import.meta.url));
const state: State = model.restore(model.feed(model.start(), model.normalize("To")).toBytes());
const sampling = { state, length: 5, temperature: 1, topK: 9, topP: 0.9, minP: 0, banned: "x" };
const texts: string[] = [
  model.generate(" be", { ...sampling, allowed: new Set(model.vocabulary), stop: ["."], seed: 1n }),
  ...model.stream("", { ...sampling, seed: 1 }),
];
const { logits, state: next } = model.step(state, 0);
const floats: Float32Array[] = [logits, next.logProbs, model.score("a", { state })];
const [best]: Completion[] = model.complete("n", { state, n: 1, boundary: " ", maxLength: 9, beam: 4 });
const holds: boolean[] = [
  model.selfTest(),
  model.lines === false,
  [...texts, best.suffix].every((text) => typeof text === "string"),
  floats.every((values) => values instanceof Float32Array),
  best.logProbability < 0,
];
if (holds.includes(false)) throw new CharLSTMError(`${holds}`);

export function mistakes() {
  // @ts-expect-error: Python's name
  model.generate("", { top_k: 1 });
  // @ts-expect-error: a stream takes no stop
  model.stream("", { stop: "." });
  // @ts-expect-error: bytes are not a state
  model.feed(state.toBytes(), "a");
}

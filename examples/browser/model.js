// Text from an exported file. A state is {logProbs, h, c} and never changes.

import { openEngine } from "./engines.js";

/** The manifest is one line of JSON in every file, so finding it takes no parser. */
function readManifest(bytes) {
  const begin = new TextDecoder("latin1").decode(bytes).lastIndexOf('{"format":"charlstm"');
  const end = bytes.indexOf(10, begin);
  if (begin < 0 || end < 0) throw new Error("it has no charlstm manifest. Export it again");
  const manifest = JSON.parse(new TextDecoder().decode(bytes.subarray(begin, end)));
  if (manifest.version !== 1) {
    throw new Error(`it has format version ${manifest.version}, and this code reads version 1`);
  }
  return manifest;
}

function logSoftmax(logits) {
  const top = logits.reduce((a, b) => Math.max(a, b));
  const shift = top + Math.log(logits.reduce((sum, logit) => sum + Math.exp(logit - top), 0));
  return logits.map((logit) => logit - shift);
}

export class Model {
  static async load(bytes) {
    const manifest = readManifest(bytes);
    const model = new Model(manifest, await openEngine(bytes, manifest));
    await model.#check();
    const { start_token, vocabulary } = manifest;
    const logProbs = logSoftmax(new Float32Array(vocabulary.length));
    model.start = { logProbs, h: model.zeros, c: model.zeros };
    if (start_token !== null) model.start = await model.advance(model.start, start_token);
    return model;
  }

  constructor(manifest, engine) {
    this.manifest = manifest;
    this.engine = engine;
    this.zeros = new Float32Array(manifest.widths.reduce((a, b) => a + b));
    this.tokenOf = new Map(manifest.vocabulary.map((character, token) => [character, token]));
  }

  /** Replays the file's known answers, as `charlstm check` does. */
  async #check() {
    const { tokens, probes, logits: expected, tolerance } = this.manifest.known_answers;
    let [logits, h, c] = [null, this.zeros, this.zeros];
    for (const [i, token] of tokens.entries()) {
      [logits, h, c] = await this.engine.step(token, h, c);
      if (!probes[i].every((place, j) => Math.abs(logits[place] - expected[i][j]) <= tolerance)) {
        throw new Error(`it misses its known answers on ${this.engine.name}. Export it again`);
      }
    }
  }

  encode(text) {
    text = text.replace(/\r\n?/g, "\n");
    return Array.from(this.manifest.nfc ? text.normalize("NFC") : text, (character) => {
      const token = this.tokenOf.get(character) ?? this.manifest.unknown_token;
      if (token === null) throw new Error(`"${character}" is not in the vocabulary. Remove it`);
      return token;
    });
  }

  async advance({ h, c }, token) {
    if (token === this.manifest.reset_token) h = c = this.zeros;
    const [logits, hNext, cNext] = await this.engine.step(token, h, c);
    return { logProbs: logSoftmax(logits), h: hNext, c: cNext };
  }

  /** Yields what follows, a character at a time. A model of lines stops at the line's end. */
  async *stream(state, length, temperature) {
    const { vocabulary, unknown_token, reset_token } = this.manifest;
    for (let count = 0; count < length; count++) {
      // The best score after Gumbel noise is a draw from the softmax; with no noise, greedy.
      const noise = () => -temperature * Math.log(-Math.log(Math.random() || 0.5));
      const scores = state.logProbs.map((p, t) => (t === unknown_token ? -Infinity : p + noise()));
      const token = scores.indexOf(scores.reduce((a, b) => Math.max(a, b)));
      if (token === reset_token) return;
      yield vocabulary[token];
      state = await this.advance(state, token);
    }
  }
}

// A character LSTM of @vocabulary_size@ characters with @precision@ weights, for a page, a worker or Node.
// The model and its engine are in @name@.wasm. @name@.d.mts describes each function.

const VOCABULARY_SIZE = @vocabulary_size@;
const STATE_SIZE = @state_size@;
const STATE_BYTES = @state_bytes@;
const STORED_BYTES = @stored_bytes@;
const SCRATCH_BYTES = @scratch_bytes@;
const KEYBOARD_BYTES = @keyboard_bytes@;
const WORD_BYTES = @word_bytes@;
const LEARNT_BYTES = @learnt_bytes@;
const NFC = @nfc@;
const textBytes = (length) => 4 * length + 1;
const searchBytes = (beam, maxLength) =>
  @search_bytes@ + 4 * maxLength + beam * (@beam_bytes@ + @node_bytes@ * maxLength);

const PAGE_BYTES = 2 ** 16;
const MOST_MEMORY = 2 ** 31;
const MOST_GENERATED = 10_000_000; // in one call; a stream needs no memory for its length
const STREAM_PIECE = 16;
const LONG_PIECE = 1024;
const TAIL = 1024; // of a text, that is passed on; a keyboard reads far less

// What normalization may merge with the character before it, and the last character that it may not.
const JOINERS = "\\p{M}\\u1160-\\u11ff\\u{16d67}\\u{16d68}";
const JOINS = new RegExp(`^[${JOINERS}]`, "u");
const LAST_LETTER = new RegExp(`[^${JOINERS}\\p{Cs}][${JOINERS}]*$`, "u");

const encoder = new TextEncoder();
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

export class CharLSTMError extends Error {
  name = "CharLSTMError";
}

function refuse(name, value, expected) {
  let shown = typeof value === "string" ? JSON.stringify(value.slice(0, 40)) : value;
  if (Object(value) === value) shown = `a value of type ${value.constructor?.name ?? "Object"}`;
  throw new CharLSTMError(`${name} is ${String(shown)}, but must be ${expected}`);
}

function number(name, value, low, high) {
  if (typeof value === "number" && low <= value && value <= high) return value;
  refuse(name, value, `a number from ${low} to ${high}`);
}

function whole(name, value, low, high) {
  if (Number.isInteger(value) && low <= value && value <= high) return value;
  refuse(name, value, `a whole number from ${low} to ${high}`);
}

function checkedText(name, text) {
  if (typeof text !== "string") refuse(name, text, "a string");
  const half = text.search(/\p{Cs}/u);
  if (half < 0) return text;
  throw new CharLSTMError(
    `${name} has half a character (a lone surrogate) at index ${half}. Cut it between characters`,
  );
}

function checkedBytes(name, given, expected) {
  if (ArrayBuffer.isView(given)) return new Uint8Array(given.buffer, given.byteOffset, given.byteLength);
  return given?.byteLength === undefined ? refuse(name, given, expected) : new Uint8Array(given);
}

/** The options with their defaults. A misspelt one would otherwise be ignored in silence. */
function withDefaults(options, defaults) {
  if (typeof options !== "object" || !options) refuse("options", options, "an object");
  for (const [name, value] of Object.entries(options)) {
    if (!Object.hasOwn(defaults, name)) {
      throw new CharLSTMError(`there is no option ${name}. Choose ${Object.keys(defaults).join(", ")}`);
    }
    defaults[name] = value ?? defaults[name];
  }
  return defaults;
}

function normalize(text, nfc = NFC) {
  text = text.replace(/\r\n?/g, "\n");
  if (!nfc) return text;
  if (/(?<!\p{M})\p{M}{1001}/u.test(text)) { // sorting them takes quadratic time
    throw new CharLSTMError("the text has over 1000 combining marks in a row. Remove them");
  }
  return text.normalize("NFC");
}

/** An option that is one string or a collection of them. Each will be a C string. */
function stringsOf(name, given) {
  const items = typeof given !== "string" && given[Symbol.iterator] ? [...given] : [given];
  for (const item of items) {
    if (checkedText(name, item).includes("\0")) refuse(name, item, "free of U+0000");
  }
  return items;
}

function charactersOf(name, given) {
  if (given === null) return null;
  const items = stringsOf(name, given);
  for (const item of typeof given === "string" ? [] : items) {
    if ([item, normalize(item)].every((form) => [...form].length !== 1)) {
      refuse(`an item of ${name}`, item, "one character");
    }
  }
  return items.join("") + normalize(items.join(""));
}

function seedOf(seed) {
  seed ??= Math.floor(Math.random() * 2 ** 53);
  const isWhole = typeof seed === "bigint" || Number.isSafeInteger(seed);
  if (isWhole && 0 <= seed && seed < 2n ** 64n) return BigInt(seed);
  refuse("seed", seed, "a whole number from 0 to 2 ** 53 - 1, or a BigInt below 2 ** 64");
}

const SAMPLING = {
  state: null, length: 500, temperature: @temperature@, topK: null, topP: null, minP: 0,
  allowed: null, banned: null, seed: null,
};

function samplingOf({ temperature, topK, topP, minP, allowed, banned, seed }) {
  return {
    seed: seedOf(seed),
    temperature: number("temperature", temperature, 0, 1e6),
    topK: topK === null ? 0 : Math.min(whole("topK", topK, 1, 1e12), VOCABULARY_SIZE),
    topP: topP === null ? 0 : number("topP", topP, 1e-9, 1),
    minP: number("minP", minP, 0, 1),
    allowed: charactersOf("allowed", allowed),
    banned: charactersOf("banned", banned),
  };
}

/** An editor may hold half of a surrogate pair for a moment, so that is no error here. */
function tailOf(text, length) {
  return typeof text === "string" ? text.slice(-length) : refuse("the text", text, "a string");
}

/** The library and its memory: a state, a keyboard, the scratch space, then the buffers of the current call. */
class Library {
  #free;

  constructor(exports) {
    this.exports = exports;
    this.#free = exports.__heap_base.value;
    this.state = this.reserve(STATE_BYTES);
    this.keyboard = this.reserve(KEYBOARD_BYTES);
    this.scratch = [this.reserve(SCRATCH_BYTES), SCRATCH_BYTES];
  }

  /** Begins a call: frees the buffers of the last, and puts a state's values in place. */
  begin(values) {
    this.#free = this.scratch[0] + SCRATCH_BYTES;
    if (values) this.view(Float32Array, this.state, values.length).set(values);
  }

  reserve(size) {
    const { memory } = this.exports;
    const address = 8 * Math.ceil(this.#free / 8);
    const missing = Math.ceil((address + size - memory.buffer.byteLength) / PAGE_BYTES);
    try {
      if (address + size >= MOST_MEMORY) throw new RangeError("addresses have 31 bits");
      if (missing > 0) memory.grow(missing);
    } catch (cause) {
      const needed = `this call needs ${Math.ceil(size / 1e6)} MB of memory, which is too much`;
      throw new CharLSTMError(`${needed}. Give a shorter text or smaller options`, { cause });
    }
    this.#free = address + size;
    return address;
  }

  /** Valid until the next `reserve`, which may move the memory. */
  view(Type, address, length) {
    return new Type(this.exports.memory.buffer, address, length);
  }

  /** The address and size of a copy, which a zero follows. */
  putBytes(bytes) {
    const address = this.reserve(bytes.length + 1);
    const target = this.view(Uint8Array, address, bytes.length + 1);
    target.set(bytes);
    target[bytes.length] = 0;
    return [address, bytes.length];
  }

  putText(text) {
    return text === null ? [0, 0] : this.putBytes(encoder.encode(text));
  }

  /** The address and number of [x, y] pairs. */
  putPoints(name, points) {
    const isPoint = (point) => point?.length === 2 && [point[0], point[1]].every(Number.isFinite);
    if (!Array.isArray(points) || !points.every(isPoint)) refuse(name, points, "an array of [x, y]");
    const numbers = Float32Array.from(points.flatMap((point) => [point[0], point[1]]));
    return [this.putBytes(new Uint8Array(numbers.buffer))[0], points.length];
  }

  /** The results of a search, with each one's text under this key. */
  getFound(key, found, count, text) {
    const results = this.view(DataView, found);
    return Array.from({ length: count }, (_, place) => ({
      [key]: this.getText(text + results.getInt32(12 * place, true), results.getInt32(12 * place + 4, true)),
      logProbability: results.getFloat32(12 * place + 8, true),
    }));
  }

  getText(address, size) {
    return decoder.decode(this.view(Uint8Array, address, size));
  }

  getFloats(address, length) {
    return this.view(Float32Array, address, length).slice();
  }

  getState() {
    return this.getFloats(this.state, STATE_BYTES / 4);
  }

  /** Calls a function of the C interface on the state. */
  call(name, ...rest) {
    return this.#checked(this.exports[`charlstm_${name}`](this.state, ...rest));
  }

  /** Begins a call of the keyboard. */
  beginTyping() {
    if (!KEYBOARD_BYTES) throw new CharLSTMError("this library has no word list. Export it with --words");
    this.begin();
    return this;
  }

  callKeyboard(name, ...rest) {
    return this.#checked(this.exports[`charlstm_${name}`](this.keyboard, ...rest));
  }

  #checked(result) {
    if (result >= 0) return result;
    const message = this.exports.charlstm_message(result);
    throw new CharLSTMError(this.getText(message, this.view(Uint8Array, message).indexOf(0)));
  }
}

// For each State: its library and values, and in `rewind`, earlier values and the text read since.
const contents = new WeakMap();

class State {
  constructor(library, values, rewind) {
    contents.set(Object.freeze(this), { library, values, rewind });
  }

  get logProbs() {
    return contents.get(this).values.slice(2 * STATE_SIZE);
  }

  toBytes() {
    const { library, values } = contents.get(this);
    library.begin(values);
    const stored = library.reserve(STORED_BYTES);
    return library.view(Uint8Array, stored, library.call("save", stored, STORED_BYTES)).slice();
  }
}

class Model {
  #library;
  #start;

  constructor(exports) {
    const library = (this.#library = new Library(exports));
    const codes = [];
    for (let code; (code = exports.charlstm_code_point(codes.length)) >= 0; ) codes.push(code);
    library.call("start", ...library.scratch);
    this.#start = new State(library, library.getState());
    if (codes.length !== VOCABULARY_SIZE || this.#start.toBytes().length !== STORED_BYTES) {
      throw new CharLSTMError("its sizes differ");
    }
    this.vocabulary = Object.freeze(codes.map((code) => String.fromCodePoint(code)));
    this.lines = @lines@;
    this.hasKeyboard = KEYBOARD_BYTES > 0;
    if (this.hasKeyboard !== "charlstm_suggest" in exports) throw new CharLSTMError("its functions differ");
    if (this.hasKeyboard) library.callKeyboard("keyboard_start");
  }

  normalize(text) {
    return normalize(checkedText("the text", text));
  }

  start() {
    return this.#start;
  }

  restore(bytes) {
    const library = this.#library;
    bytes = checkedBytes("the stored state", bytes, "the bytes that toBytes() gave");
    library.begin();
    library.call("restore", ...library.putBytes(bytes));
    return new State(library, library.getState());
  }

  feed(state, text) {
    let { values, rewind } = this.#open(state);
    if (checkedText("the text", text) === "") return new State(this.#library, values, rewind);
    // A piece can change the character before it: U+0306 after "и" makes "й". Read both again.
    if (rewind && (JOINS.test(text) || rewind.text.endsWith("\r") && text[0] === "\n")) {
      [values, text] = [rewind.values, rewind.text + text];
    }
    if (text.length > LONG_PIECE) { // so that little is read again
      const last = text.slice(-LONG_PIECE).match(LAST_LETTER)?.[0] ?? "";
      const cut = text.length - (last[0] === "\n" ? 0 : last.length);
      [values, text] = [this.#read(values, text.slice(0, cut)), text.slice(cut)];
    }
    return new State(this.#library, this.#read(values, text), { values, text });
  }

  step(state, token) {
    const library = this.#library;
    whole("the token", token, 0, VOCABULARY_SIZE - 1);
    library.begin(this.#open(state).values);
    const logits = library.reserve(4 * VOCABULARY_SIZE);
    library.call("step", token, logits, VOCABULARY_SIZE, ...library.scratch);
    return {
      logits: library.getFloats(logits, VOCABULARY_SIZE),
      state: new State(library, library.getState()),
    };
  }

  score(text, options = {}) {
    const library = this.#library;
    const { values } = this.#open(withDefaults(options, { state: this.#start }).state);
    text = this.normalize(text);
    library.begin(values);
    const scores = library.reserve(4 * text.length);
    return library.getFloats(scores, this.#callOnText("score", text, scores, text.length));
  }

  generate(prompt = "", options = {}) {
    const given = withDefaults(options, { ...SAMPLING, stop: null });
    const sampling = samplingOf(given);
    let length = whole("length", given.length, 0, MOST_GENERATED);
    const stops = given.stop === null ? [null] : stringsOf("stop", given.stop).map((stop) => normalize(stop));
    if (stops.includes("")) refuse("a stop string", "", "at least one character");
    const values = this.#after(given.state, prompt);
    // The library takes one stop string. A seed repeats its text, so each gets a turn.
    let best;
    for (const stop of stops.length ? stops : [""]) {
      const { text, position } = this.#write(values, length, sampling, stop, 0);
      if (best === undefined || position < length || text.length < best.length) best = text;
      length = position;
    }
    return best;
  }

  stream(prompt = "", options = {}) {
    const given = withDefaults(options, { ...SAMPLING });
    const length = given.length === Infinity ? Infinity : whole("length", given.length, 0, 1e12);
    return this.#pieces(samplingOf(given), length, this.#after(given.state, prompt));
  }

  complete(prompt = "", options = {}) {
    const library = this.#library;
    const defaults = { state: null, n: 3, boundary: null, maxLength: @max_length@, beam: @beam@ };
    const given = withDefaults(options, defaults);
    const n = whole("n", given.n, 1, 65536);
    const beam = whole("beam", given.beam, 1, 65536);
    const maxLength = whole("maxLength", given.maxLength, 1, 4096);
    const boundary = charactersOf("boundary", given.boundary);

    library.begin(this.#after(given.state, prompt));
    const scratchBytes = searchBytes(Math.max(n, beam), maxLength);
    library.reserve(scratchBytes - SCRATCH_BYTES); // the first buffer extends the scratch space
    const fields = Int32Array.of(n, maxLength, beam, library.putText(boundary)[0]);
    const [search] = library.putBytes(new Uint8Array(fields.buffer));
    const capacity = n * textBytes(maxLength);
    const [found, text] = [library.reserve(12 * n), library.reserve(capacity)];
    const count = library.call("complete", search, found, text, capacity, library.scratch[0], scratchBytes);
    return library.getFound("suffix", found, count, text);
  }

  suggest(text, options = {}) {
    const given = withDefaults(options, { n: 3, taps: [] });
    const n = Math.min(whole("n", given.n, 1, 65536), @most_suggestions@);
    const [library, typing] = [this.#library, this.#putTyping(text, given.taps)];
    const [found, words] = [library.reserve(12 * n), library.reserve(n * WORD_BYTES)];
    const count = library.callKeyboard("suggest", ...typing, n, found, words, n * WORD_BYTES, ...library.scratch);
    return library.getFound("word", found, count, words);
  }

  correct(text, options = {}) {
    const typing = this.#putTyping(text, withDefaults(options, { taps: [] }).taps);
    const [library, word] = [this.#library, this.#library.reserve(WORD_BYTES)];
    const size = library.callKeyboard("correct", ...typing, word, WORD_BYTES, ...library.scratch);
    return size ? library.getText(word, size) : this.lastWord(text);
  }

  lastWord(text) {
    for (let reach = TAIL; ; reach *= 4) {
      const library = this.#library.beginTyping();
      const [address, all] = library.putText(tailOf(text, reach));
      const size = library.exports.charlstm_last_word(address, all);
      if (size < reach / 2) return library.getText(address + all - size, size);
    }
  }

  learn(text) {
    this.#tell("learn", text);
  }

  forget(word) {
    this.#tell("forget", word);
  }

  block(word) {
    this.#tell("block", word);
  }

  setLayout(layout) {
    const library = this.#library.beginTyping();
    if (typeof layout !== "object" || !layout) refuse("the layout", layout, "an object of [x, y] by key");
    const centres = library.putPoints("the layout's centres", Object.values(layout));
    library.callKeyboard("set_layout", ...library.putText(Object.keys(layout).join("")), ...centres);
  }

  saveLearnt() {
    const library = this.#library.beginTyping();
    const stored = library.reserve(LEARNT_BYTES);
    return library.view(Uint8Array, stored, library.callKeyboard("save_learnt", stored, LEARNT_BYTES)).slice();
  }

  restoreLearnt(bytes) {
    const library = this.#library.beginTyping();
    bytes = checkedBytes("what was learnt", bytes, "the bytes that saveLearnt() gave");
    library.callKeyboard("restore_learnt", ...library.putBytes(bytes));
  }

  selfTest() {
    const { exports, state, scratch } = this.#library;
    return exports.charlstm_self_test(state, ...scratch) === 0;
  }

  #putTyping(text, taps) {
    const library = this.#library.beginTyping();
    return [...library.putText(tailOf(text, TAIL).normalize("NFC")), ...library.putPoints("taps", taps)];
  }

  #tell(name, text) {
    const library = this.#library.beginTyping();
    library.callKeyboard(name, ...library.putText(normalize(tailOf(text, Infinity), true)));
  }

  /** A state of another library passes through its bytes, which name their model. */
  #open(state) {
    const content = contents.get(state);
    if (content?.library === this.#library) return content;
    if (!state?.toBytes) refuse("the state", state, "one that start, feed or restore gave");
    return { ...contents.get(this.restore(state.toBytes())), rewind: content?.rewind };
  }

  #after(state, prompt) {
    return contents.get(this.feed(state ?? this.#start, prompt)).values;
  }

  #read(values, text) {
    this.#library.begin(values);
    this.#callOnText("feed", normalize(text));
    return this.#library.getState();
  }

  #callOnText(name, text, ...rest) {
    const library = this.#library;
    const place = library.putText(text);
    try {
      return library.call(name, ...place, ...rest, ...library.scratch);
    } catch (error) { // the text is valid, so the cause is a character that the status cannot name
      const known = new Set(this.vocabulary);
      error.message += `: ${JSON.stringify([...text].find((c) => !known.has(c)))}. Remove it`;
      throw error;
    }
  }

  #write(values, length, { seed, temperature, topK, topP, minP, allowed, banned }, stop, position) {
    const library = this.#library;
    library.begin(values);
    const strings = [allowed, banned, stop].map((string) => library.putText(string)[0]);
    const [sampling, text] = [library.reserve(48), library.reserve(textBytes(length))];
    const counters = library.view(BigUint64Array, sampling, 2); // the C struct of sampling options
    counters.set([seed, BigInt(position)]);
    library.view(Float32Array, sampling + 16, 4).set([temperature, 0, topP, minP]);
    library.view(Int32Array, sampling + 20, 1).set([topK]);
    library.view(Int32Array, sampling + 32, 3).set(strings);
    const size = library.call("generate", length, sampling, text, textBytes(length), ...library.scratch);
    return { text: library.getText(text, size), position: Number(counters[1]), values: library.getState() };
  }

  *#pieces(sampling, length, values) {
    for (let text, position = 0; position < length; ) {
      const count = Math.min(position ? STREAM_PIECE : 1, length - position);
      ({ text, position, values } = this.#write(values, count, sampling, null, position));
      if (text) yield text;
      if ([...text].length < count) return; // a model of lines has ended its line
    }
  }
}

async function download(address) {
  if (globalThis.process?.versions?.node && !/^(https?|data|blob):/.test(address)) {
    const files = "node:fs/promises"; // in a variable, which bundlers leave alone
    const { readFile } = await import(/* webpackIgnore: true */ /* @vite-ignore */ files);
    return readFile(/^file:/.test(address) ? new URL(address) : address);
  }
  // Compiling from the stream would save little, and needs the server to know the MIME type.
  const response = await fetch(address);
  if (!response.ok) throw new Error(`the server answers ${response.status}`);
  return response.arrayBuffer();
}

export async function load(source = new URL("./@name@.wasm", import.meta.url)) {
  const isAddress = typeof source === "string" || source instanceof URL;
  const where = isAddress ? String(source).slice(0, 200) : "these bytes";
  const failure = (reason, cause) => new CharLSTMError(`cannot load ${where}: ${reason}`, { cause });
  const bytes = isAddress
    ? await download(source).catch((cause) => {
        throw failure(`${cause.message}. Check that @name@.wasm is there`, cause);
      })
    : checkedBytes("the source", source, "a URL, a path or the bytes of @name@.wasm");
  try {
    return new Model((await WebAssembly.instantiate(bytes)).instance.exports);
  } catch (cause) {
    if (globalThis.WebAssembly && !(cause instanceof WebAssembly.CompileError)) {
      throw failure("it does not belong to this @name@.mjs. Take both files from one export", cause);
    }
    const needs = "WebAssembly with SIMD is missing or blocked here";
    throw failure(`the file is damaged, or ${needs}. Copy it again, or try a newer browser`, cause);
  }
}

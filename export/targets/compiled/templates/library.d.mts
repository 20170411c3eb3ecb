/** What every function here throws. Its message gives the cause and the fix. */
export class CharLSTMError extends Error {}

/** The model's memory of a text. It never changes, so keeping one is as good as copying it. */
export interface State {
  /** The natural-log probability of each next character, in the order of `vocabulary`. */
  readonly logProbs: Float32Array;
  /** For `restore`, and for Python's `State.from_bytes`. */
  toBytes(): Uint8Array;
}

/** One string of characters, or a collection of single ones. */
export type Characters = string | Iterable<string>;

export interface StateOption {
  /** What was read before the text. By default, nothing. */
  state?: State | null;
}

export interface StreamOptions extends StateOption {
  /** The most characters to write: 500 by default. `generate` takes up to 10,000,000. */
  length?: number;
  /** @temperature@ by default; 0 is greedy. */
  temperature?: number;
  /** Keep the k likeliest characters, */
  topK?: number | null;
  /** then those that add up to p, */
  topP?: number | null;
  /** then those at least p times as likely as the best. */
  minP?: number | null;
  allowed?: Characters | null;
  banned?: Characters | null;
  /** Gives the same text as in Python. By default, a random one. */
  seed?: number | bigint | null;
}

export interface GenerateOptions extends StreamOptions {
  /**
   * The text ends before the first of these. A model of lines stops at the line break by default,
   * and `[]` lets it go on. Each further stop string costs up to one more pass.
   */
  stop?: string | Iterable<string> | null;
}

export interface CompleteOptions extends StateOption {
  /** How many completions: 3 by default. */
  n?: number;
  /** A suffix ends before any of these. By default, at a word's end. */
  boundary?: Characters | null;
  /** A suffix this long is returned as it is: @max_length@ by default. */
  maxLength?: number;
  /** How many prefixes the search keeps: @beam@ by default. */
  beam?: number;
}

export interface Completion {
  suffix: string;
  logProbability: number;
}

/** In key widths. On QWERTY, q is at [0, 0], a at [0.5, 1] and z at [1.5, 2]. */
export type Point = readonly [x: number, y: number];

export interface Suggestion {
  word: string;
  logProbability: number;
}

/** It keeps nothing between calls but its keyboard's words and layout. Nothing needs to be freed. */
export interface Model {
  /** The characters, in token order. */
  readonly vocabulary: readonly string[];
  /** Whether it was trained on lines that are separate items. */
  readonly lines: boolean;

  /** What follows the prompt. */
  generate(prompt?: string, options?: GenerateOptions): string;
  /** The same in short pieces, each computed when you ask for it. `length` may be Infinity. */
  stream(prompt?: string, options?: StreamOptions): IterableIterator<string>;
  /** The natural-log probability of each character (code point) of `normalize(text)`. */
  score(text: string, options?: StateOption): Float32Array;
  /** The likeliest non-empty suffixes of the prompt, best first. */
  complete(prompt?: string, options?: CompleteOptions): Completion[];
  /** Whether this device computes the exporter's very bits. */
  selfTest(): boolean;

  /** Whether it was exported with --words. If not, the keyboard's methods throw. */
  readonly hasKeyboard: boolean;
  /** Up to n words (3) to replace the last, best first. `taps` has a point for each of its letters. */
  suggest(text: string, options?: { n?: number; taps?: readonly Point[] }): Suggestion[];
  /** The word that a space commits: a correction, or the last word as it is. */
  correct(text: string, options?: { taps?: readonly Point[] }): string;
  /** The word being typed, which a suggestion or a correction replaces. */
  lastWord(text: string): string;
  /** Counts the words of a text that the user wrote, such as a message that was sent. */
  learn(text: string): void;
  /** Erases all that was learnt of a word, in any case. */
  forget(word: string): void;
  /** This word is never suggested again, in any case. */
  block(word: string): void;
  /** Replaces QWERTY with these centres of keys. */
  setLayout(layout: Readonly<Record<string, Point>>): void;
  /** What was learnt, as bytes that Python and every other library read. */
  saveLearnt(): Uint8Array;
  restoreLearnt(bytes: ArrayBuffer | ArrayBufferView): void;

  /** The state before any text. */
  start(): State;
  /** The state after reading `text`. Any pieces of a text give the state of the whole. */
  feed(state: State, text: string): State;
  /** The raw step, which applies no reset: the logits and the state after one token. */
  step(state: State, token: number): { logits: Float32Array; state: State };
  /** A state from `toBytes`, or from Python's `State.to_bytes`. */
  restore(bytes: ArrayBuffer | ArrayBufferView): State;
  /** The text as the model reads it. */
  normalize(text: string): string;
}

/** Loads @name@.wasm from beside this module, or from a URL, a path (in Node) or its bytes. */
export function load(source?: string | URL | ArrayBuffer | ArrayBufferView): Promise<Model>;

// Each engine's loader. It gives a function that computes so many characters from a fresh state.
// The stock engines do the least that they can: no sampling, inputs made ahead, states not copied.

const bytesOf = async (address) => new Uint8Array(await (await fetch(address)).arrayBuffer());
const range = (length, make) => Array.from({ length }, (_, index) => make(index));

export const loaders = {
  async library() {
    const model = await (await import("./library/charlstm.mjs")).load();
    return (length) => model.generate("", { length, stop: [] });
  },

  async "LiteRT.js"({ stateSize, tokens }) {
    const file = bytesOf("model.tflite");
    const { loadLiteRt, loadAndCompile, Tensor } = await import("@litertjs/core");
    await loadLiteRt("./node_modules/@litertjs/core/wasm/");
    const model = await loadAndCompile(await file, { accelerator: "wasm" });
    const inputs = range(tokens, (token) => new Tensor(Int32Array.of(token), [1]));
    return async (length) => {
      let [h, c] = range(2, () => new Tensor(new Float32Array(stateSize), [1, stateSize]));
      for (let step = 0; step < length; step++) {
        const results = await model.run({ token: inputs[step % tokens], h, c });
        results.logits.toTypedArray();
        for (const tensor of [h, c, results.logits]) tensor.delete();
        [h, c] = [results.h_next, results.c_next];
      }
    };
  },

  async "onnxruntime-web"({ stateSize, tokens }) {
    const file = bytesOf("model.onnx");
    const { InferenceSession, Tensor } = await import("onnxruntime-web");
    const session = await InferenceSession.create(await file);
    const inputs = range(tokens, (token) => new Tensor(Int32Array.of(token), [1]));
    return async (length) => {
      let [h, c] = range(2, () => new Tensor(new Float32Array(stateSize), [1, stateSize]));
      for (let step = 0; step < length; step++) {
        ({ h_next: h, c_next: c } = await session.run({ token: inputs[step % tokens], h, c }));
      }
    };
  },
};

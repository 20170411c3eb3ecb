// A file's bytes to its step: (token, h, c) => [logits, h, c], for one row.
// Each engine is fetched only when a file needs it.

async function onnxRuntime(bytes) {
  const { InferenceSession, Tensor } = await import("onnxruntime-web");
  const session = await InferenceSession.create(bytes);
  const step = async (token, h, c) => {
    const results = await session.run({
      token: new Tensor(Int32Array.of(token), [1]),
      h: new Tensor(h, [1, h.length]),
      c: new Tensor(c, [1, c.length]),
    });
    return [results.logits.data, results.h_next.data, results.c_next.data];
  };
  return { name: "ONNX Runtime", step };
}

let liteRtLoaded;

async function liteRt(bytes, { batch, activations }) {
  if (batch !== 1 || activations !== "float") {
    throw new Error("LiteRT.js needs a fixed batch and float states. Export it with --target web");
  }
  const { loadLiteRt, loadAndCompile, Tensor } = await import("@litertjs/core");
  const folder = new URL("../wasm/", import.meta.resolve("@litertjs/core"));
  await (liteRtLoaded ??= loadLiteRt(folder.href));
  const model = await loadAndCompile(bytes, { accelerator: "wasm" });
  const step = async (token, h, c) => {
    const inputs = {
      token: new Tensor(Int32Array.of(token), [1]),
      h: new Tensor(h, [1, h.length]),
      c: new Tensor(c, [1, c.length]),
    };
    const results = await model.run(inputs);
    const copies = [results.logits, results.h_next, results.c_next].map((t) => t.toTypedArray());
    // These live in WebAssembly memory, which no garbage collector frees.
    for (const tensor of Object.values({ ...inputs, ...results })) tensor.delete();
    return copies;
  };
  return { name: "LiteRT", step };
}

export function openEngine(bytes, manifest) {
  const isTflite = new TextDecoder().decode(bytes.subarray(4, 8)) === "TFL3";
  return isTflite ? liteRt(bytes, manifest) : onnxRuntime(bytes);
}

// The engines that speed.js compares, as they run in its page. Each gives a function that times one prompt.

const CONTEXT = 512;

const perSecond = (tokens, milliseconds) => (1000 * tokens) / milliseconds;

export async function tokmill({ url, threads }) {
  const { load } = await import('/dist/index.js');
  const model = await load(url, { backend: 'cpu', context: CONTEXT, cache: false, threads });
  if (model.threads !== threads) throw new Error(`tokmill got ${model.threads} threads, not ${threads}`);
  const time = async (text, tokens) => {
    const reply = model.complete(text, { temperature: 0, maxTokens: tokens + 1 });
    await reply.text();
    const { prompt, cached, generated, prefillMs, decodeMs } = reply.usage;
    return { prefill: perSecond(prompt - cached, prefillMs), decode: perSecond(generated - 1, decodeMs) };
  };
  return Object.assign(time, { tokenize: (text) => model.tokenize(text) });
}

export async function wllama({ url, threads }) {
  const { Wllama } = await import('/peers/@wllama/wllama/esm/index.js');
  const model = new Wllama({ default: '/peers/@wllama/wllama/esm/wasm/wllama.wasm' }, { suppressNativeLog: true });
  model.setCompat(null);
  await model.loadModel([await (await fetch(url)).blob()], { n_threads: threads, n_gpu_layers: 0, n_ctx: CONTEXT });
  return async (prompt, tokens) => {
    const { timings } = await model.createCompletion({ prompt, temperature: 0, max_tokens: tokens + 1 });
    return { prefill: timings.prompt_per_second, decode: timings.predicted_per_second };
  };
}

export async function transformers({ threads }) {
  const { AutoModelForCausalLM, AutoTokenizer, env } = await import(
    '/peers/@huggingface/transformers/dist/transformers.js'
  );
  Object.assign(env, { allowLocalModels: true, allowRemoteModels: false, localModelPath: '/', useBrowserCache: false });
  Object.assign(env.backends.onnx.wasm, { numThreads: threads, wasmPaths: '/peers/onnxruntime-web/dist/' });
  const tokenizer = await AutoTokenizer.from_pretrained('onnx');
  const model = await AutoModelForCausalLM.from_pretrained('onnx', { device: 'wasm', dtype: 'q8' });
  return async (text, tokens) => {
    const inputs = tokenizer(text);
    // The streamer is given the prompt, and then each token.
    const times = [];
    const streamer = { put: () => times.push(performance.now()), end() {} };
    await model.generate({ ...inputs, do_sample: false, max_new_tokens: tokens + 1, streamer });
    const [start, first, ...later] = times;
    return {
      prefill: perSecond(inputs.input_ids.size, first - start),
      decode: perSecond(later.length, later.at(-1) - first),
    };
  };
}

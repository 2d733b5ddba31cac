// What a page is told on the way: a prompt's progress, warnings, and by how much a prompt is too long.

import assert from 'node:assert/strict';
import { browserTest } from './support/browser.js';
import { assertRecited } from './support/fixtures.js';

const CUT = 200_000;

browserTest('a prompt reports its progress, and its overflow', async ({ run, host, warnings }) => {
  const { runs, usages, overflow, tokens, heard } = await run(async () => {
    const heard = [];
    const model = await load(`${host}/models/qwen3/model.gguf`, { onWarning: (warning) => heard.push(warning) });
    const runs = {};
    const recording = (name) => {
      runs[name] = [];
      return { onProgress: (progress) => runs[name].push(progress) };
    };
    const text = (letter) => `${letter} `.repeat(70);
    const chat = model.chat();
    const replies = {
      raw: model.complete(text('a'), { maxTokens: 3, ...recording('raw') }),
      first: chat.stream(text('b'), { maxTokens: 3, ...recording('first') }),
      second: chat.stream('Go on', { maxTokens: 3, ...recording('second') }),
    };
    const usages = {};
    for (const [name, reply] of Object.entries(replies)) usages[name] = await reply.text().then(() => reply.usage);
    await model.chat({ system: text('c') }).save('manual', recording('save'));
    const request = { messages: [{ role: 'user', content: text('d') }], max_tokens: 2, n: 2 };
    await model.chat.completions.create(request, recording('openai'));

    await chat.stream(text('e'), { maxTokens: 1 }).text();
    const long = text('f').repeat(4);
    const { overflow } = await model
      .complete(long)
      .text()
      .catch((error) => error);
    return { runs, usages, overflow, tokens: (await model.tokenize(long, { addSpecial: true })).length, heard };
  });
  for (const [name, reports] of Object.entries(runs)) {
    const { total } = reports[0];
    assert.deepEqual(reports.at(-1), { stage: 'prompt', done: usages[name]?.prompt ?? total, total }, name);
    assert.ok(
      reports.slice(1).every(({ done }, index) => done > reports[index].done),
      name,
    );
    assert.ok(reports.length > 1 || name === 'second', name);
  }
  assert.ok(usages.second.cached > 0 && runs.second[0].done > usages.second.cached);
  assert.deepEqual(overflow, { tokens, limit: 256 });
  assert.match(heard.map(({ code, message }) => `${code}: ${message}`).join(), /other: .* messages were dropped/);
  assert.deepEqual(warnings, []);
});

browserTest(
  'a transfer that is refused, cut or stalled is announced',
  async ({ run, host, app, inWorker, warnings }) => {
    const url = `${host.url}/models/bonsai2/ptq1_0.gguf`;
    // A busy machine must not pass for a stall.
    inWorker(() => {
      const wait = setTimeout;
      self.setTimeout = (then, ms, ...rest) => wait(then, ms === 3000 ? 600_000 : ms, ...rest);
    });
    // The first request only finds the file.
    host.faults = () => [{}, { status: 503 }, { cutAt: CUT }][host.log.length - 1];
    const { text, heard, reported } = await run(async (url) => {
      const heard = [];
      let reported = 0;
      globalThis.reportError = () => reported++;
      const onWarning = ({ code, message }) => {
        heard.push(`${code}: ${message}`);
        throw new Error("the page's own fault");
      };
      return { text: await recite(url, { cache: false, onWarning }), heard, reported };
    }, url);
    assertRecited(text);
    assert.match(heard.join('\n'), /^retrying: .*HTTP 503.*\nresumed: [\s\S]*^retrying: cannot fetch .*\nresumed: /m);
    assert.equal(reported, heard.length);

    app.faults = () => ({});
    host.faults = () => ({ stallAt: CUT });
    const stalled = await run((url) => {
      const stop = new AbortController();
      const onWarning = ({ code, message }) => stop.abort(`${code}: ${message}`);
      return failure(load(url, { cache: false, onWarning, signal: stop.signal }));
    }, url);
    assert.match(stalled, /^retrying: .*ptq1_0.gguf has stalled/);
    assert.deepEqual(warnings, []);
  },
);

// The chat page, as a person uses it.

import assert from 'node:assert/strict';
import { cpSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { browserTest } from './browser.js';
import { MODELS, scratch } from './fixtures.js';

export const TINY = join(MODELS, 'qwen3/hf');

/**
 * Runs in the page, between the package and its workers. It notes each prompt. A miniature writes only noise, and too
 * fast to interrupt, so while `isScripted` holds, the test writes the reply in the worker's place.
 */
function prompter() {
  const post = Worker.prototype.postMessage;
  globalThis.stage = { isScripted: true, requests: [], waiting: undefined };
  Worker.prototype.postMessage = function (message, ...rest) {
    if (message.cancel) stage.waiting = undefined;
    if (message.method === 'generate') {
      const { prompt, options } = message.input;
      stage.requests.push({ ...JSON.parse(prompt), options: JSON.parse(options) });
      if (stage.isScripted) {
        stage.waiting = (data) =>
          this.dispatchEvent(new MessageEvent('message', { data: { id: message.id, ...data } }));
        return;
      }
    }
    post.call(this, message, ...rest);
  };
}

function step(event, finishReason = null) {
  const usage = { prompt: 9, cached: 0, generated: 3, drafted: 0, accepted: 0, prefillMs: 10, decodeMs: 10 };
  return { event: { event, dropped: 0, finishReason, usage } };
}

export class ChatPage {
  constructor(page, url) {
    this.page = page;
    this.url = url;
    this.box = page.getByRole('textbox', { name: 'Message' });
    // A loaded machine is slow, and the test's own limit ends a wait that is in vain.
    page.setDefaultTimeout(300_000);
  }

  async open() {
    await this.page.goto(this.url);
    await this.box.waitFor();
    return this;
  }

  async reload() {
    await this.page.reload();
    await this.box.waitFor();
  }

  /** A draft may come back a moment after the page. */
  boxHolds(text) {
    return this.page.waitForFunction((text) => document.getElementById('message').value === text, text);
  }

  button(name) {
    return this.page.getByRole('button', { name, exact: true });
  }

  notice(text) {
    return this.page.locator('.notice').filter({ hasText: text });
  }

  async showTab(name) {
    if (await this.page.isHidden('#panel')) await this.page.click('#toggle');
    await this.page.getByRole('tab', { name }).click();
  }

  async set(name, value) {
    await this.showTab('Settings');
    await this.page.fill(`#${name}`, value);
  }

  async startLoading(name) {
    await this.showTab('Models');
    await this.page.fill('#name', name);
    await this.page.keyboard.press('Enter');
  }

  async loaded(title) {
    await this.page.getByRole('status').getByText(`${title} on `).waitFor();
    await this.page.locator('#loading').waitFor({ state: 'hidden' });
  }

  async load(name = 'acme/tiny') {
    await this.startLoading(name);
    await this.loaded(name.split('/').findLast(Boolean));
  }

  async send(text) {
    await this.box.fill(text);
    await this.box.press('Enter');
  }

  /** Lets the model itself answer from now on. */
  unscript() {
    return this.page.evaluate(() => {
      stage.isScripted = false;
    });
  }

  /** Sends these messages in the worker's place. */
  async act(...messages) {
    await this.page.waitForFunction(() => stage.waiting);
    await this.page.evaluate((messages) => {
      const { waiting } = stage;
      if (messages.some((message) => !message.event && !message.prompt)) stage.waiting = undefined;
      for (const message of messages) waiting(message);
    }, messages);
  }

  write(text) {
    return this.act(step({ type: 'text', text }));
  }

  async finish(reason = 'stop') {
    await this.act(step(null, reason), { output: null });
    await this.idle();
  }

  idle() {
    return this.page.locator('#stop').waitFor({ state: 'hidden' });
  }

  async exchange(question, answer) {
    await this.send(question);
    await this.write(answer);
    await this.finish();
  }

  shows(text) {
    return this.page.locator('#log').getByText(text).filter({ visible: true }).waitFor();
  }

  /** The questions and answers that are in view or can be scrolled to. */
  async log() {
    const texts = await this.page.locator('.user:visible, .assistant:visible').allTextContents();
    return texts.map((text) => text.trim());
  }

  lastRequest() {
    return this.page.evaluate(() => stage.requests.at(-1));
  }

  /** The texts of the messages that the model was last given. */
  async lastPrompt() {
    return (await this.lastRequest()).history.map(({ content }) => content);
  }

  /** `files` have a `name`, a `type`, and a `text` or the `url` of their content. */
  give(way, ...files) {
    return this.page.evaluate(
      async ({ way, files }) => {
        const transfer = new DataTransfer();
        for (const { name, type, text, url } of files) {
          transfer.items.add(new File([text ?? (await (await fetch(url)).blob())], name, { type }));
        }
        const Kind = way === 'drop' ? DragEvent : ClipboardEvent;
        document.body.dispatchEvent(new Kind(way, { dataTransfer: transfer, clipboardData: transfer, bubbles: true }));
      },
      { way, files },
    );
  }

  /** Nothing covers the middle of it, and all of it is in the window. */
  async assertInView(locator) {
    await locator.waitFor();
    const isInView = await locator.evaluate(async (target) => {
      // The page adapts to a new size as it draws the next frame.
      await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
      const { left, top, right, bottom } = target.getBoundingClientRect();
      const isUncovered = target.contains(document.elementFromPoint((left + right) / 2, (top + bottom) / 2));
      return isUncovered && left >= 0 && top >= 0 && right <= innerWidth && bottom <= visualViewport.height + 0.5;
    });
    assert.ok(isInView, `${locator} is not in view`);
  }
}

/** A copy of the miniature with another trained context. */
export function tinyWithContext(t, tokens) {
  const folder = scratch(t);
  cpSync(TINY, folder, { recursive: true });
  const config = join(folder, 'config.json');
  writeFileSync(config, JSON.stringify({ ...JSON.parse(readFileSync(config)), max_position_embeddings: tokens }));
  return folder;
}

/** A `browserTest` that also gets `chat`, the page before it is opened. Its hub has the miniature as `acme/tiny`. */
export function pageTest(name, body, { hasServiceWorker = false } = {}) {
  browserTest(name, async (test) => {
    const { page, context, app, host } = test;
    host.repos['acme/tiny'] = TINY;
    await context.addInitScript(prompter);
    // With the data saver on, the Models tab does not start a worker for each suggestion.
    await context.addInitScript(() =>
      Object.defineProperty(navigator.connection ?? {}, 'saveData', { value: true, writable: true }),
    );
    if (!hasServiceWorker) await context.addInitScript(() => delete Navigator.prototype.serviceWorker);
    const url = `${app.url}/demo/index.html?hub=${host.url}`;
    const openTab = async () => new ChatPage(await context.newPage(), url).open();
    await body({ ...test, chat: new ChatPage(page, url), openTab });
  });
}

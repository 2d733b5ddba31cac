// Sending a message, and writing its answer into the log. A tab writes one answer at a time.

import { type GenerateOptions, TokmillError, type Usage } from 'tokmill';
import { changed, onChange } from '../changes.js';
import { canAnswer, type Loaded, withModel } from '../models/loader.js';
import { complain, dismiss, inform, notices } from '../notices.js';
import { samplingOptions } from '../settings.js';
import { type Answer, type Item, newId, type Question } from '../storage/items.js';
import { askToPersist, find, write } from '../storage/store.js';
import { THIS_TAB } from '../storage/tabs.js';
import { because, messageOf } from '../words.js';
import { showChat, shownChat } from './chats.js';
import { draftOf, isBlank, moveToDraft } from './drafts.js';
import { startReply } from './prompt.js';
import { explainTooLong } from './too-long.js';
import { hasBegun, isWriting, turnsOf } from './turns.js';

/** An answer is saved and shown at most this often. A long one costs more each time, so it waits longer. */
const PUBLISH_MS = 60;
const CHARACTERS_PER_FURTHER_MS = 200;

/** A refusal whose message is all that the user needs. */
class Refusal extends Error {}

class Job {
  /** The share of the prompt that the model has read. */
  progress: number | undefined;
  /** It runs ahead of the stored answer. */
  #answer: Answer;
  #timer: ReturnType<typeof setTimeout> | undefined;
  readonly #stop = new AbortController();

  constructor(
    readonly question: Question,
    private readonly isRetry: boolean,
  ) {
    this.#answer = {
      kind: 'answer',
      id: newId(),
      at: nextTime(question.chat),
      chat: question.chat,
      question: question.id,
      tab: THIS_TAB,
      state: 'writing',
      text: '',
      reasoning: '',
      model: '',
      context: 0,
    };
  }

  stop(): void {
    this.#stop.abort();
  }

  /** The question reaches the log in the transaction that takes it out of the box. */
  async run(): Promise<void> {
    if (this.isRetry) write([this.#answer]);
    else write([this.question, this.#answer], [draftOf(this.question.chat)]);
    try {
      const options = { ...samplingOptions(), signal: this.#stop.signal };
      await withModel(options.signal, (loaded) => this.#generate(loaded, options));
    } catch (thrown) {
      if (!hasBegun(this.#answer)) return this.#takeBack(thrown);
      this.#update(this.#stop.signal.aborted ? { state: 'stopped' } : { state: 'failed', error: messageOf(thrown) });
    }
    this.#publish();
  }

  async #generate(loaded: Loaded, options: GenerateOptions): Promise<void> {
    this.#update({ model: loaded.title, context: loaded.model.context });
    const onProgress: GenerateOptions['onProgress'] = ({ done, total }) => {
      this.progress = done / total;
      changed();
    };
    const { reply, omissions } = startReply(loaded, this.question, { ...options, onProgress });
    const sync = (): void => {
      const { content, reasoning = '' } = reply.message;
      this.#update({ text: content, reasoning, ...omissions(), ...ratesOf(reply.usage) });
    };
    try {
      for await (const _ of reply.events()) sync();
    } catch (thrown) {
      if (!(thrown instanceof TokmillError && thrown.overflow)) throw thrown;
      throw new Refusal(await explainTooLong(loaded, this.question, thrown.overflow));
    }
    sync();
    this.#update({ state: reply.finishReason === 'length' ? 'cut-off' : 'done' });
  }

  #update(fields: Partial<Answer>): void {
    this.#answer = { ...this.#answer, ...fields };
    const wait = PUBLISH_MS + (this.#answer.text.length + this.#answer.reasoning.length) / CHARACTERS_PER_FURTHER_MS;
    this.#timer ??= setTimeout(() => this.#publish(), wait);
  }

  /** The log shows only what is stored, so a reload loses nothing that was read. */
  #publish(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    if (isDeleted(this.question)) write([], [this.#answer]);
    else write([this.#answer]);
  }

  /** With no first word, the log is left as it was before. */
  #takeBack(thrown: unknown): void {
    clearTimeout(this.#timer);
    const { question } = this;
    const returnsToBox = !this.isRetry && !isDeleted(question);
    const removed: Item[] = [this.#answer];
    if (returnsToBox) moveToDraft(question.chat, [question], [...removed, question]);
    else write([], removed);

    if (this.#stop.signal.aborted) {
      if (returnsToBox)
        tellIn(question.chat, inform, 'Stopped before the first word. Your message is back in the box.');
    } else if (thrown instanceof Refusal) {
      tellIn(question.chat, complain, thrown.message);
    } else {
      tellIn(
        question.chat,
        complain,
        because(returnsToBox ? 'Your message is back in the box' : 'The retry failed', thrown),
      );
    }
  }
}

let job: Job | undefined;

/** The user may have gone to another chat meanwhile. */
function tellIn(chat: string, tell: typeof inform, text: string): void {
  const open = (): void => {
    showChat(chat);
    tell('chat', text);
  };
  if (chat === shownChat()) tell('chat', text);
  else tell('chat', `In another chat: ${text}`, { label: 'Open it', run: open });
}

function isDeleted({ id }: Question): boolean {
  return find('question', id) === undefined;
}

/** The order of a chat must hold even if the clock is set back. */
function nextTime(chat: string): number {
  const last = turnsOf(chat).at(-1);
  return Math.max(Date.now(), (last?.question.at ?? 0) + 1, (last?.answer?.at ?? 0) + 1);
}

function ratesOf(usage: Usage | undefined): Pick<Answer, 'promptRate' | 'replyRate'> {
  if (!usage || usage.generated < 2 || usage.decodeMs <= 0 || usage.prefillMs <= 0) return {};
  return {
    promptRate: (1000 * (usage.prompt - usage.cached)) / usage.prefillMs,
    replyRate: (1000 * (usage.generated - 1)) / usage.decodeMs,
  };
}

function obstacleIn(chat: string): string | undefined {
  if (job?.question.chat === chat) return 'Wait for the reply, or stop it first.';
  if (job) return 'A reply is being written in another chat. Wait for it, or stop it first.';
  if (isWriting(turnsOf(chat).at(-1)?.answer)) return 'Another tab is writing a reply in this chat. Wait for it.';
  return canAnswer() ? undefined : 'Load a model first, under Models.';
}

async function start(question: Question, isRetry: boolean): Promise<void> {
  const obstacle = obstacleIn(question.chat);
  if (obstacle) return inform('obstacle', obstacle);
  dismiss('chat', 'files');
  job = new Job(question, isRetry);
  await job.run();
  job = undefined;
  changed();
}

export function send(chat: string): void {
  const draft = draftOf(chat);
  if (isBlank(draft)) return;
  askToPersist();
  const { text, pictures } = draft;
  void start({ kind: 'question', id: newId(), at: nextTime(chat), chat, text, pictures }, false);
}

/** Answers the last question again. Its earlier answers stay in the log. */
export function retry(question: Question): void {
  void start(question, true);
}

export function stop(): void {
  job?.stop();
}

/** What this tab is answering. */
export function replying(): Readonly<Pick<Job, 'question' | 'progress'>> | undefined {
  return job;
}

onChange(() => {
  if (notices.has('obstacle') && !obstacleIn(shownChat())) dismiss('obstacle');
  // This tab or another may delete the chat.
  if (job && isDeleted(job.question)) job.stop();
});

// From the log to a reply of the model.

import type { GenerateOptions, Message, Reply } from 'tokmill';
import type { Loaded } from '../models/loader.js';
import { setting } from '../settings.js';
import type { Answer, Question } from '../storage/items.js';
import { find } from '../storage/store.js';
import { count } from '../words.js';
import { isAnswered, type Turn, turnsOf } from './turns.js';

type Omissions = Pick<Answer, 'readFrom' | 'caveat'>;

export interface Started {
  readonly reply: Reply;
  /** What the model was not given. It is known from the reply's first piece. */
  omissions(): Omissions;
}

function filesOf({ pictures }: Question): Blob[] {
  return pictures.flatMap((id) => find('picture', id)?.file ?? []);
}

export function startReply(loaded: Loaded, question: Question, options: GenerateOptions): Started {
  const { model, title } = loaded;
  if (question.pictures.length > 0 && !model.takesImages) {
    throw new Error(`${title} cannot see pictures. Remove them, or load a model that can`);
  }
  if (model.hasChatTemplate || question.pictures.length > 0) return startChat(loaded, question, options);
  const caveat = 'This model cannot chat, so it only continues the text of this one message.';
  return { reply: model.complete(question.text, options), omissions: () => ({ caveat }) };
}

/** What this model has dropped stays dropped. The prompt then starts as the last one did, and is not computed again. */
function countDropped({ model, title }: Loaded, turns: Turn[]): number {
  const last = turns.findLast(isAnswered)?.answer;
  if (last?.model !== title || last.context !== model.context) return 0;
  const index = turns.findIndex(({ question }) => question.id === last.readFrom);
  return Math.max(index, 0);
}

/** A question with no answer is read too. The runtime joins it to the next if the template needs that. */
function messagesOf(turn: Turn, takesImages: boolean): Message[] {
  const { question } = turn;
  const asked: Message = { role: 'user', content: question.text, images: takesImages ? filesOf(question) : [] };
  if (!isAnswered(turn)) return [asked];
  return [asked, { role: 'assistant', content: turn.answer.text, reasoning: turn.answer.reasoning || undefined }];
}

function startChat(loaded: Loaded, question: Question, options: GenerateOptions): Started {
  const { model } = loaded;
  const before = turnsOf(question.chat).filter((turn) => turn.question.id !== question.id);
  const turns = [...before.slice(countDropped(loaded, before)), { question, earlier: [] }];
  const entries = turns.flatMap((turn) => messagesOf(turn, model.takesImages).map((message) => ({ turn, message })));
  const system = setting('system').trim() ? setting('system') : undefined;
  const messages = entries.map(({ message }) => message);
  const reply = model.chat({ system }).stream(messages, options);

  const omissions = (): Omissions => {
    const read = entries.slice(reply.droppedMessages).filter(({ message }) => message.role === 'user');
    const first = read[0]?.turn.question;
    const shown = read.flatMap(({ turn }) => turn.question.pictures);
    const unseen = shown.length - read.flatMap(({ message }) => message.images ?? []).length;
    return {
      readFrom: first === (before[0]?.question ?? question) ? undefined : first?.id,
      caveat: unseen > 0 ? `The model did not see ${count(unseen, 'picture')} of this chat.` : undefined,
    };
  };
  return { reply, omissions };
}

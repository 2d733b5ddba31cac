import type { Chat, Model, Reply, Usage } from 'tokmill';
import { byId, element, messageOf } from './page.js';

const log = byId('log');
const form = byId<HTMLFormElement>('ask');
const message = byId<HTMLTextAreaElement>('message');
const send = byId<HTMLButtonElement>('send');
const clear = byId<HTMLButtonElement>('clear');

let current: { model: Model; chat: Chat } | undefined;
let replying: AbortController | undefined;

/** Starts a new conversation, or with no model locks it. */
export function converseWith(model: Model | undefined): void {
  replying?.abort();
  current = model && { model, chat: model.chat() };
  for (const control of [message, send, clear]) control.disabled = !model;
  message.placeholder = !model ? 'Load a model to start' : model.hasChatTemplate ? 'Message' : 'Text to continue';
  if (!model) return;
  log.replaceChildren();
  message.focus();
}

function rates({ prompt, cached, generated, prefillMs, decodeMs }: Usage): string {
  const rate = (tokens: number, ms: number): string => ((1000 * tokens) / ms).toFixed(1);
  if (generated < 2 || decodeMs === 0) return '';
  return `${rate(generated - 1, decodeMs)} tokens/s · prompt ${rate(prompt - cached, prefillMs)} tokens/s`;
}

/** Keeps the end in view, unless the reader has scrolled away from it. */
function following(change: () => void): void {
  const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
  change();
  if (isAtEnd) log.scrollTop = log.scrollHeight;
}

async function show(text: string, reply: Reply, signal: AbortSignal): Promise<void> {
  const [answer, note] = [element('p', 'assistant'), element('p', 'note', 'Reading…')];
  const end = (why: string): void => {
    const dropped = reply.droppedMessages && `the oldest ${reply.droppedMessages} messages no longer fit`;
    note.textContent = [reply.usage && rates(reply.usage), dropped, why].filter(Boolean).join(' · ');
  };
  const [reasoning, thought] = [element('details', 'note'), element('p', 'thought')];
  reasoning.append(element('summary', '', 'Reasoning'), thought);
  log.append(element('p', 'user', text), answer, note);
  log.scrollTop = log.scrollHeight;
  try {
    for await (const event of reply.events()) {
      following(() => {
        if (event.type === 'text') answer.append(event.text);
        if (event.type === 'reasoning') {
          if (!reasoning.parentNode) answer.before(reasoning);
          thought.append(event.text);
        }
        end('');
      });
    }
    end(reply.finishReason === 'length' ? 'cut off at its greatest length' : '');
  } catch (thrown) {
    if (signal.aborted) return end('stopped');
    following(() => note.replaceWith(element('p', 'error', messageOf(thrown))));
    message.value ||= text;
  }
}

form.onsubmit = async (event) => {
  event.preventDefault();
  if (replying) return replying.abort();
  const text = message.value;
  if (!current || !text.trim()) return;
  replying = new AbortController();
  const [{ model, chat }, { signal }] = [current, replying];
  // A screen reader then reads the reply once, not at every piece.
  [message.value, send.textContent, log.ariaBusy] = ['', 'Stop', 'true'];
  await show(text, model.hasChatTemplate ? chat.stream(text, { signal }) : model.complete(text, { signal }), signal);
  [replying, send.textContent, log.ariaBusy] = [undefined, 'Send', 'false'];
};

message.onkeydown = (event) => {
  if (event.key !== 'Enter' || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!replying) form.requestSubmit();
};

document.addEventListener('keydown', ({ key }) => key === 'Escape' && replying?.abort());
clear.onclick = () => converseWith(current?.model);

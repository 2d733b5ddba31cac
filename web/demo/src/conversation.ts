import type { Chat, Model, Reply, Usage } from 'tokmill';
import { byId, element, messageOf } from './page.js';
import { addPictures, hasPictures, takePictures, thumbnail } from './pictures.js';

const log = byId('log');
const form = byId<HTMLFormElement>('ask');
const message = byId<HTMLTextAreaElement>('message');
const send = byId<HTMLButtonElement>('send');
const clear = byId<HTMLButtonElement>('clear');

type Conversation = { model: Model; chat: Chat };

let current: Conversation | undefined;
let replying: AbortController | undefined;
/** The line under the newest reply. */
let note = element('p');

/** Starts a new conversation, or with no model locks it. */
export function converseWith(model: Model | undefined): void {
  replying?.abort();
  current = model && { model, chat: model.chat() };
  for (const control of [message, send, clear]) control.disabled = !model;
  message.placeholder = !model ? 'Load a model to start' : model.hasChatTemplate ? 'Message' : 'Text to continue';
  byId('attach').hidden = !model?.takesImages;
  if (!model) return;
  log.replaceChildren();
  message.focus();
}

/** Says what the newest reply is waiting for. */
export function showReading(text = 'Reading…'): void {
  if (replying && !replying.signal.aborted) note.textContent = text;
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

function start({ model, chat }: Conversation, text: string, images: File[], signal: AbortSignal): Reply {
  // A model without a template says why it refuses pictures.
  const isChat = model.hasChatTemplate || images.length > 0;
  return isChat ? chat.stream(text, { images, signal }) : model.complete(text, { signal });
}

async function show(text: string, pictures: File[], reply: Reply, signal: AbortSignal): Promise<void> {
  const question = element('p', 'user', text);
  question.prepend(...pictures.map(thumbnail));
  // A picture takes its room only once it has loaded.
  question.addEventListener('load', () => (log.scrollTop = log.scrollHeight), { capture: true });
  const answer = element('p', 'assistant');
  note = element('p', 'note');
  showReading();
  const end = (why: string): void => {
    const dropped = reply.droppedMessages && `the oldest ${reply.droppedMessages} messages no longer fit`;
    note.textContent = [reply.usage && rates(reply.usage), dropped, why].filter(Boolean).join(' · ');
  };
  const [reasoning, thought] = [element('details', 'note'), element('p', 'thought')];
  reasoning.append(element('summary', '', 'Reasoning'), thought);
  log.append(question, answer, note);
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
    following(() => {
      note.replaceWith(element('p', 'error', messageOf(thrown)));
      // The turn can be sent again, ahead of anything that has been typed since.
      message.value = [text, message.value].filter(Boolean).join('\n');
      addPictures(pictures);
    });
  }
}

form.onsubmit = async (event) => {
  event.preventDefault();
  if (replying) return replying.abort();
  const text = message.value;
  if (!current || !(text.trim() || hasPictures())) return;
  replying = new AbortController();
  const { signal } = replying;
  const pictures = takePictures();
  // A screen reader then reads the reply once, not at every piece.
  [message.value, send.textContent, log.ariaBusy] = ['', 'Stop', 'true'];
  await show(text, pictures, start(current, text, pictures, signal), signal);
  [replying, send.textContent, log.ariaBusy] = [undefined, 'Send', 'false'];
};

message.onkeydown = (event) => {
  if (event.key !== 'Enter' || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!replying) form.requestSubmit();
};

document.addEventListener('keydown', ({ key }) => key === 'Escape' && replying?.abort());
clear.onclick = () => converseWith(current?.model);

// Says how much of a message to cut, in units that a person can count.

import type { Overflow } from 'tokmill';
import type { Loaded } from '../models/loader.js';
import { setting } from '../settings.js';
import type { Content } from '../storage/items.js';
import { count } from '../words.js';

/** The advice leaves this share of the context for the reply. */
const REPLY_SHARE = 0.15;
/** Longer "words" mean a script without spaces, or data. Such a text is counted in characters. */
const LONGEST_MEAN_WORD = 15;
/** A longer text's tokens are estimated from its start. */
const SAMPLE_CHARACTERS = 400_000;
/** The package counts up to 256 KiB exactly, and a character can take three bytes. */
const COUNTED_CHARACTERS = 80_000;

/** To two digits. */
function roundDown(number: number): number {
  const step = 10 ** Math.max(0, Math.floor(Math.log10(number)) - 1);
  return Math.floor(number / step) * step;
}

async function tokensIn({ model }: Loaded, text: string): Promise<number> {
  const sample = text.slice(0, SAMPLE_CHARACTERS);
  return sample === '' ? 0 : ((await model.tokenize(sample)).length * text.length) / sample.length;
}

export async function explainTooLong(loaded: Loaded, { text, pictures }: Content, overflow: Overflow): Promise<string> {
  const own = await tokensIn(loaded, text);
  // The package only estimates a very long text, and the difference of two estimates means nothing.
  const isEstimated = text.length > COUNTED_CHARACTERS;
  const others = isEstimated ? await tokensIn(loaded, setting('system')) : overflow.tokens - own;
  const room = overflow.limit * (1 - REPLY_SHARE) - others;
  if (room <= 0 || own <= room) {
    const cures = [
      pictures.length > 0 && 'send fewer pictures',
      setting('system') !== '' && 'shorten the system prompt under Settings',
      'load a model with a larger context',
    ];
    return `${loaded.title} has no room left for this message. To make room, ${cures.filter(Boolean).join(', or ')}.`;
  }
  const words = text.match(/\S+/g)?.length ?? 0;
  const hasWords = text.length <= words * LONGEST_MEAN_WORD;
  const unit = hasWords ? 'word' : 'character';
  const length = hasWords ? words : Array.from(text).length;
  const kept = roundDown((length * room) / own);
  const advice = `Cut about ${(length - kept).toLocaleString('en')} of its ${count(length, unit)}`;
  return `This message is too long for ${loaded.title}. ${advice}, which leaves ${kept.toLocaleString('en')}.`;
}

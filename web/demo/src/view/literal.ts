// Where Markdown would drop characters that a model most likely meant, they are shown as written.

import type { StateInline, Token } from 'markdown-it';

const LITERALS = [
  // Products and powers, such as 2*3*4 and 2**8.
  /(?<=[\w)])\*(?=[\w(])|(?<=\d)\*\*(?=\d)/,
  // Python's __init__.
  /__+/,
  // TeX's brackets and spaces, and the start of a network path.
  /\\[()[\]{}\\,;!]/,
  // A link to nowhere.
  /!?\[[^\]\n]{0,200}\]\(\s*(<>)?\s*\)/,
];
const LITERAL = new RegExp(LITERALS.map(({ source }) => source).join('|'), 'y');

/** An inline rule of markdown-it. */
export function keepLiteral(state: StateInline, isSilent: boolean): boolean {
  LITERAL.lastIndex = state.pos;
  const text = LITERAL.exec(state.src)?.[0];
  if (!text || state.pos + text.length > state.posMax) return false;
  if (!isSilent) state.pending += text;
  state.pos += text.length;
  return true;
}

function countCells(line = ''): number {
  return line
    .trim()
    .replace(/^\||\|$/g, '')
    .split(/(?<!\\)\|/).length;
}

/** Whether a table among `tokens` has a row with more cells than its header. Markdown drops those. */
export function losesCells(tokens: Token[], lines: string[]): boolean {
  let columns = 0;
  return tokens.some(({ type, map }) => {
    if (!map) return false;
    if (type === 'table_open') columns = countCells(lines[map[0]]);
    return type === 'tr_open' && countCells(lines[map[0]]) > columns;
  });
}

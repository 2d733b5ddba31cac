// A model's text as Markdown. Raw HTML stays text, and nothing in it makes the browser fetch anything.

import MarkdownIt, { type RendererRule, type Token } from 'markdown-it';
import { copy } from './clipboard.js';
import { editText, element } from './dom.js';
import { keepLiteral, losesCells } from './literal.js';

// The definition of a reference would vanish from the text.
const markdown = new MarkdownIt({ html: false, linkify: true, breaks: true }).disable('reference');
const { escapeHtml } = markdown.utils;

markdown.inline.ruler.before('escape', 'literal', keepLiteral);
markdown.validateLink = (url) => /^(https?:\/\/|mailto:)/i.test(url);

const renderCode: RendererRule = (tokens, index) => {
  const { info, content } = tokens[index] as Token;
  const caption = `<figcaption><span>${escapeHtml(info.trim())}</span><button type="button" class="ghost">Copy</button></figcaption>`;
  const code = `<pre tabindex="0"><code>${escapeHtml(content.replace(/\n$/, ''))}</code></pre>`;
  return `<figure class="code" dir="ltr">${caption}${code}</figure>`;
};
markdown.renderer.rules.fence = renderCode;
markdown.renderer.rules.code_block = renderCode;

/** An image is only a link to it. */
markdown.renderer.rules.image = (tokens, index, _options, _env, renderer) => {
  const image = tokens[index] as Token;
  const url = String(image.attrGet('src'));
  const label = `Image: ${escapeHtml(image.content || url)}`;
  const isInLink = tokens.slice(0, index).findLast(({ type }) => type.startsWith('link_'))?.type === 'link_open';
  if (isInLink) return label;
  const attrs = renderer.renderAttrs({ attrs: [['href', url], ...linkAttributes(url)] });
  return `<a${attrs}>${label}</a>`;
};

/** A link shows where it leads, and opens beside the chat. */
function linkAttributes(url: string): [string, string][] {
  return Object.entries({ title: url, target: '_blank', rel: 'noopener noreferrer' });
}

function decorate(token: Token): void {
  // `dir="auto"` passes over children that have a `dir`, so inner blocks get their direction from the style sheet.
  if (token.block && token.level === 0 && token.nesting === 1) token.attrSet('dir', 'auto');
  // A list would otherwise be numbered anew.
  if (token.type === 'list_item_open' && token.info) token.attrSet('value', token.info);
  if (token.type === 'link_open') {
    for (const [name, value] of linkAttributes(String(token.attrGet('href')))) token.attrSet(name, value);
  }
  token.children?.forEach(decorate);
}

function renderBlock(tokens: Token[], lines: string[]): string {
  if (!losesCells(tokens, lines)) return markdown.renderer.render(tokens, markdown.options, {});
  const [start, end] = tokens[0]?.map ?? [];
  return `<p class="as-written" dir="auto">${escapeHtml(lines.slice(start, end).join('\n'))}</p>`;
}

/** The HTML of each top-level block, which is one element. */
function blocksOf(text: string): string[] {
  const tokens = markdown.parse(text, {});
  const lines = text.split(/\r\n?|\n/);
  const blocks: string[] = [];
  let start = 0;
  for (const [index, token] of tokens.entries()) {
    decorate(token);
    if (token.level > 0 || token.nesting === 1) continue;
    blocks.push(renderBlock(tokens.slice(start, index + 1), lines));
    start = index + 1;
  }
  return blocks;
}

function parseBlock(html: string): Element {
  const template = element('template');
  template.innerHTML = html;
  return template.content.firstElementChild as Element;
}

/** Makes `shown` like `wanted`, and keeps the nodes that it can. A selection and a scroll position live in those. */
function patch(shown: ChildNode, wanted: ChildNode): void {
  if (shown instanceof Text && wanted instanceof Text) {
    editText(shown, wanted.data);
  } else if (!shown.cloneNode().isEqualNode(wanted.cloneNode())) {
    shown.replaceWith(wanted);
  } else if (shown.nodeName !== 'BUTTON') {
    const children = Array.from(wanted.childNodes);
    while (shown.childNodes.length > children.length) shown.lastChild?.remove();
    for (const [index, child] of children.entries()) patchChild(shown, index, child);
  }
}

function patchChild(parent: Node, index: number, wanted: ChildNode): void {
  const shown = parent.childNodes[index];
  if (shown) patch(shown, wanted);
  else parent.appendChild(wanted);
}

/** Gives a function that shows a text in `root`. As the text grows, only the blocks that change are touched. */
export function markdownIn(root: HTMLElement): (text: string) => void {
  let shownText = '';
  let shownBlocks: string[] = [];
  root.classList.add('markdown');
  root.onclick = ({ target }) => {
    if (!(target instanceof HTMLButtonElement)) return;
    void copy(target.closest('.code')?.querySelector('code')?.textContent ?? '', target);
  };
  return (text) => {
    if (text === shownText) return;
    const blocks = blocksOf(text);
    while (root.childNodes.length > blocks.length) root.lastChild?.remove();
    for (const [index, html] of blocks.entries()) {
      if (html !== shownBlocks[index]) patchChild(root, index, parseBlock(html));
    }
    shownText = text;
    shownBlocks = blocks;
  };
}

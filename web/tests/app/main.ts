// An app for the bundlers to build. The tests call its functions, which between them need every file of the package.

import { type LoadOptions, load, loadEmbedder, type TurnOptions } from 'tokmill';

async function answer(name: string, options: LoadOptions, message: string, turn: TurnOptions, pictures: string[] = []) {
  const model = await load(name, options);
  const images = await Promise.all(pictures.map(async (url) => (await fetch(url)).blob()));
  let text = '';
  for await (const piece of model.chat().stream(message, { ...turn, images })) text += piece;
  model.dispose();
  return { text, threads: model.threads };
}

async function embed(name: string, options: LoadOptions, text: string) {
  const embedder = await loadEmbedder(name, options);
  const { vector } = await embedder.embed(text);
  embedder.dispose();
  return { vector: [...vector], threads: embedder.threads };
}

Object.assign(globalThis, { answer, embed });

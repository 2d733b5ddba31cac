// Lets a worker read its messages between two steps. A timer would wait 4 ms, which is a good part of a token.

const waiting: (() => void)[] = [];
/** There is one for all the steps. Making a channel costs as much as several kernels, while every thread waits. */
let channel: MessageChannel | undefined;

export function nextTask(): Promise<void> {
  // Node.js reads a port until it is empty, so a channel that is refilled at once would keep other messages waiting.
  const { setImmediate } = globalThis as { setImmediate?: (callback: () => void) => void };
  if (setImmediate) return new Promise((resolve) => setImmediate(resolve));

  if (!channel) {
    channel = new MessageChannel();
    channel.port1.onmessage = () => waiting.shift()?.();
  }
  channel.port2.postMessage(null);
  return new Promise((resolve) => waiting.push(resolve));
}

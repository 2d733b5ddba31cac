// What the provider's three kinds of model have in common.

import type { JSONObject, SharedV3ProviderOptions, SharedV3Warning } from '@ai-sdk/provider';
import type { Holder } from './holder.js';

export const PROVIDER = 'tokmill';

export abstract class ProvidedModel<T> {
  readonly specificationVersion = 'v3';
  readonly provider = PROVIDER;
  readonly modelId: string;
  /** @internal */
  protected readonly holder: Holder<T>;

  /** @internal */
  constructor(modelId: string, holder: Holder<T>) {
    this.modelId = modelId;
    this.holder = holder;
  }

  // The AI SDK calls a model through a proxy, so these classes can have no `#private` members.

  /** Loads the model ahead of the first call, and gives it. */
  load({ signal }: { signal?: AbortSignal } = {}): Promise<T> {
    return this.holder.use(signal, async (model) => model);
  }

  /** Frees the model's memory. If it was named by its source, a later call loads it again. */
  dispose(): void {
    this.holder.dispose();
  }
}

interface Call {
  headers?: Record<string, string | undefined>;
  providerOptions?: SharedV3ProviderOptions;
}

/** The members of `providerOptions.tokmill` that are `known`. The runtime checks their values. */
export function ownOptions<Options>(
  call: Call,
  known: readonly (keyof Options & string)[],
): { options: Options; warnings: SharedV3Warning[] } {
  const options: JSONObject = {};
  const warnings: SharedV3Warning[] = [];
  for (const [name, value] of Object.entries(call.providerOptions?.[PROVIDER] ?? {})) {
    if ((known as readonly string[]).includes(name)) options[name] = value;
    else warnings.push(unsupported(`providerOptions.${PROVIDER}.${name}`, `The options are ${known.join(', ')}.`));
  }
  // The AI SDK adds a user agent by itself.
  const headers = Object.keys(call.headers ?? {}).filter((name) => name.toLowerCase() !== 'user-agent');
  if (headers.length > 0) warnings.push(unsupported('headers', 'A call makes no HTTP request.'));
  return { options: options as Options, warnings };
}

export function unsupported(feature: string, details: string): SharedV3Warning {
  return { type: 'unsupported', feature, details };
}

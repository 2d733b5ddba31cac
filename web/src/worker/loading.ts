// From what a load names to files on hand. Nothing is downloaded, and no cached copy replaced, unless it will run.

import { TokmillError } from '../errors.js';
import type { Failure, Loading } from '../protocol.js';
import type { Files, ModelFolder } from './files.js';
import { report } from './serve.js';
import { find } from './sources.js';

/** The files of a load. */
export interface Parts {
  files: Files;
  draft?: Files;
}

/** Reads the headers. It throws, or gives a `failure`, if the files will not run. */
type Examine<Finding> = (parts: Parts) => Promise<Finding>;

export async function findAll({ model, draftModel, access }: Loading): Promise<Parts> {
  return { files: await find(model, access), draft: draftModel && (await find(draftModel, access, 'draft')) };
}

/** The cached copies that stand in for new files which will not run, if there are any. */
function fallBack({ files, draft }: Parts, why: unknown): Parts | undefined {
  const earlierFiles = files.fallBack(why);
  const earlierDraft = draft?.fallBack(why);
  return (earlierFiles ?? earlierDraft) && { files: earlierFiles ?? files, draft: earlierDraft ?? draft };
}

function failureOf(finding: unknown): Failure | undefined {
  return (finding as { failure?: Failure } | undefined)?.failure;
}

/** The parts that a load would take, which are the newest unless those will not run, and what their headers show. */
export async function settle<Finding>(
  newest: Parts,
  examine: Examine<Finding>,
): Promise<{ parts: Parts; finding: Finding }> {
  let earlier: Parts | undefined;
  try {
    const finding = await examine(newest);
    const failure = failureOf(finding);
    earlier = failure && fallBack(newest, failure.message);
    if (!earlier) return { parts: newest, finding };
  } catch (thrown) {
    earlier = fallBack(newest, thrown);
    if (!earlier) throw thrown;
  }
  return { parts: earlier, finding: await examine(earlier) };
}

async function runnable(newest: Parts, examine: Examine<unknown>): Promise<Parts> {
  if (!newest.files.needsCheck && !newest.draft?.needsCheck) return newest;
  const { parts, finding } = await settle(newest, examine);
  const failure = failureOf(finding);
  if (failure) throw new TokmillError(failure.code, failure.message);
  return parts;
}

/** Downloads what is missing, and reports its progress. */
export async function obtain(
  newest: Parts,
  examine: Examine<unknown>,
): Promise<{ folder: ModelFolder; draft?: ModelFolder }> {
  const { files, draft } = await runnable(newest, examine);
  const onDownload = (done: number, total: number): void => report('download', done, total);
  return { folder: await files.obtain(onDownload), draft: await draft?.obtain(onDownload) };
}

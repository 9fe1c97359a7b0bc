// The profile, as crates/formats/src/html/data.rs packs it. Times are milliseconds; -1 is no parent.

import { lazy } from "#model/cache.js";
import { distances, indices, json, numbers, readSections } from "#model/columns.js";
import { HEAP_UNITS, unpackBlocks, weigh } from "#model/heap.js";

/** @import { HeapFacts } from "#model/heap.js" */

/**
 * @typedef {object} Image One program in one process.
 * @property {number} start
 * @property {string} program
 * @property {string} brief The program, with the argument that tells most.
 * @property {string} command
 * @property {boolean} forked
 * @property {string | null} unfollowed Why it has no samples.
 *
 * @typedef {object} Process
 * @property {number} pid
 * @property {number | null} parent
 * @property {number} start
 * @property {number} end
 * @property {string} ending Empty if it was not seen to end.
 * @property {boolean} failed
 * @property {[ms: number, bytes: number][]} resident Each size holds until the next.
 * @property {Image[]} images
 *
 * @typedef {object} Facts
 * @property {number} duration
 * @property {string} measure
 * @property {string} unit Of the weights, which are in millions of it, or in whole samples.
 * @property {string[]} names Of functions.
 * @property {string[]} kinds Of functions: a language, or "unnamed", "marker" or "program".
 * @property {string[]} files
 * @property {Process[]} processes
 * @property {{process: number, tid: number, name: string, samples: number}[]} threads
 * @property {{state: string, labels: [string, string][]}[]} contexts
 * @property {HeapFacts | null} heap
 * @property {[thread: number, start: number, end: number][]} path Whose time the critical path is.
 * @property {boolean} isPathShown When the page opens.
 * @property {{lines: number, calls: number, sites: number, samples: number}} lengths
 *
 * @typedef {object} Excerpt What one function has in one file.
 * @property {Record<number, string>} lines By number.
 * @property {string | null} remark Why they are missing, or may not be the lines that ran.
 *
 * @typedef {Record<number, Record<number, Excerpt>>} Sources By function, and then by file.
 *
 * @typedef {Awaited<ReturnType<typeof unpack>>} Profile
 */

/** The states of a thread that the page knows, from the busiest to the least busy. */
export const STATES = ["running", "queued", "interpreter-lock", "blocked"];

/**
 * What the first screen does not need is a function, which decodes it on its first call.
 * @param {string} base64
 */
export async function unpack(base64) {
  const [head, source, ...columns] = await readSections(base64);
  const [files, lineNumbers, callParents, funcs, siteParents, siteCalls, siteLines] = columns;
  const [steps, values, contexts, sampleSites] = columns.slice(7);
  /** @type {Facts} */
  const facts = json(head);
  const { lengths } = facts;
  const samples = {
    time: numbers(steps, lengths.samples),
    weight: numbers(values, lengths.samples),
    context: indices(contexts, lengths.samples),
    site: indices(sampleSites, lengths.samples),
  };

  // A thread's samples are those from its own entry up to the next.
  const firstSample = new Int32Array(facts.threads.length + 1);
  const contextTotal = new Float64Array(facts.contexts.length);
  let timed = false;
  facts.threads.forEach((thread, id) => {
    const { time, weight, context } = samples;
    const end = firstSample[id] + thread.samples;
    let us = 0;
    for (let at = firstSample[id]; at < end; at++) {
      us += time[at];
      time[at] = us / 1e3;
      weight[at] /= 1e6;
      contextTotal[context[at]] += weight[at];
    }
    firstSample[id + 1] = end;
    timed ||= us > 0;
  });
  const blocks = facts.heap && unpackBlocks(facts.heap, columns.slice(11));
  return {
    ...facts,
    blocks,
    /** Whether the samples are the blocks. */
    isOfHeap: false,
    samples,
    firstSample,
    contextTotal,
    timed: timed || Boolean(blocks) || facts.processes.some(({ resident }) => resident.length > 0),
    total: contextTotal.reduce((sum, weight) => sum + weight, 0),
    /** A sample of time covers the time before it. Any other is an instant. */
    hasLengths: facts.unit === "nanoseconds",
    calls: { parent: distances(callParents, lengths.calls), func: indices(funcs, lengths.calls) },
    /** The tree of calls again, with the lines of a function kept apart. */
    sites: {
      call: distances(siteCalls, lengths.sites),
      parent: lazy(() => distances(siteParents, lengths.sites)),
      line: lazy(() => indices(siteLines, lengths.sites)),
    },
    lines: lazy(() => ({
      file: indices(files, lengths.lines),
      number: numbers(lineNumbers, lengths.lines),
    })),
    /** @type {() => Sources | null} */
    sources: lazy(() => json(source)),
  };
}

/**
 * The profile in each of its measures. They share their functions, calls and threads.
 * @param {Profile} profile
 * @returns {Map<string, () => Profile>}
 */
export function measuresOf(profile) {
  const { heap, blocks } = profile;
  const measures = new Map([[profile.measure, () => profile]]);
  if (!heap || !blocks) return measures;
  for (const [measure, unit] of Object.entries(HEAP_UNITS)) {
    const derive = () => {
      const { weightOf } = weigh(heap, blocks, measure, []);
      const weight = blocks.value.map((_, at) => weightOf(at));
      const { context, site, first: firstSample } = blocks;
      const samples = { time: blocks.time.map((ns) => ns / 1e6), weight, context, site };
      const total = weight.reduce((sum, own) => sum + own, 0);
      const kind = { measure, unit, isOfHeap: true, hasLengths: false };
      return { ...profile, ...kind, samples, firstSample, total };
    };
    measures.set(measure, lazy(derive));
  }
  return measures;
}

// Unpacks what crates/formats/src/html/data.rs packed. Times are milliseconds; -1 is no parent.

/**
 * @typedef {object} Program
 * @property {number} start
 * @property {string} program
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
 * @property {Program[]} images
 *
 * @typedef {object} Facts
 * @property {number} duration
 * @property {string} unit Of the weights, which are in millions of it, or in whole samples.
 * @property {string[]} names Of functions.
 * @property {string[]} kinds Of functions: a language, or "unnamed", "marker" or "program".
 * @property {string[]} files
 * @property {Process[]} processes
 * @property {{process: number, tid: number, name: string}[]} threads
 * @property {{state: string, labels: [string, string][]}[]} contexts
 *
 * @typedef {Awaited<ReturnType<typeof unpack>>} Profile
 */

/** @param {string} base64 */
async function inflate(base64) {
  const text = atob(base64);
  const packed = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) packed[at] = text.charCodeAt(at);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

class Columns {
  #bytes;
  #at = 0;

  /** @param {Uint8Array} bytes */
  constructor(bytes) {
    this.#bytes = bytes;
  }

  /**
   * @template {Int32Array | Float64Array} T
   * @param {T} values
   */
  #fill(values) {
    const bytes = this.#bytes;
    let at = this.#at;
    for (let index = 0; index < values.length; index++) {
      let value = 0;
      let scale = 1;
      for (; bytes[at] >= 128; at++, scale *= 128) value += (bytes[at] - 128) * scale;
      values[index] = value + bytes[at++] * scale;
    }
    this.#at = at;
    return values;
  }

  #length() {
    return this.#fill(new Float64Array(1))[0];
  }

  numbers() {
    return this.#fill(new Float64Array(this.#length()));
  }

  indices() {
    return this.#fill(new Int32Array(this.#length()));
  }

  /**
   * Indices that are stored as distances back from each one's own position.
   * @param {boolean} zeroIsNone
   */
  distances(zeroIsNone) {
    const values = this.indices();
    for (let id = 0; id < values.length; id++) {
      values[id] = zeroIsNone && values[id] === 0 ? -1 : id - values[id];
    }
    return values;
  }
}

/** @param {string} base64 */
export async function unpack(base64) {
  const bytes = await inflate(base64);
  const end = bytes.indexOf(10);
  /** @type {Facts} */
  const facts = JSON.parse(new TextDecoder().decode(bytes.subarray(0, end)));
  const read = new Columns(bytes.subarray(end + 1));
  const lines = { file: read.indices(), number: read.numbers() };
  const calls = { parent: read.distances(true), func: read.indices() };
  const sites = { parent: read.distances(true), call: read.distances(false), line: read.indices() };
  const counts = read.indices();
  const time = read.numbers();
  const weight = read.numbers();
  const samples = { time, weight, context: read.indices(), site: read.indices() };

  // A thread's samples are those from its own entry up to the next.
  const firstSample = new Int32Array(counts.length + 1);
  let timed = false;
  let total = 0;
  counts.forEach((count, thread) => {
    firstSample[thread + 1] = firstSample[thread] + count;
    let us = 0;
    for (let at = firstSample[thread]; at < firstSample[thread + 1]; at++) {
      us += time[at];
      time[at] = us / 1e3;
      weight[at] /= 1e6;
      total += weight[at];
    }
    timed ||= us > 0;
  });
  // A sample of time covers the time before it. Any other is an instant.
  const hasLengths = facts.unit === "nanoseconds";
  return { ...facts, lines, calls, sites, samples, firstSample, timed, total, hasLengths };
}

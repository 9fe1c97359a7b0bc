// Which rows the timeline has: the process tree, with runs of one program folded together.

/** @import { Process, Profile } from "#model/profile.js" */

/**
 * @typedef {object} Row
 * @property {string} key
 * @property {"all" | "fold" | "process" | "thread"} kind
 * @property {number} depth
 * @property {number[]} processes
 * @property {number[]} threads
 * @property {boolean} canUnfold
 */

/** So many brief siblings that run one program become one row; so do `CROWD` of any length. */
const FEW = 3;
const CROWD = 12;
/** A process is brief if it lives for less than this part of the recording. */
const BRIEF = 1 / 3;

/** @param {Process} process */
export function programOf(process) {
  return process.images.at(-1)?.program ?? "[unknown]";
}

/**
 * The last program that a process ran, with what it was given: `cc1 big.c`.
 * @param {Process} process
 */
export function briefCommandOf(process) {
  return process.images.at(-1)?.brief ?? "[unknown]";
}

export class ProcessTree {
  /** @param {Profile} profile */
  constructor(profile) {
    this.profile = profile;
    this.children = profile.processes.map(() => /** @type {number[]} */ ([]));
    this.threads = profile.processes.map(() => /** @type {number[]} */ ([]));
    this.roots = /** @type {number[]} */ ([]);
    profile.processes.forEach(({ parent }, process) => {
      // Processes come in order of birth. Trusting only earlier parents rules out cycles.
      (parent !== null && parent < process ? this.children[parent] : this.roots).push(process);
    });
    profile.threads.forEach(({ process }, thread) => {
      const isSampled = profile.firstSample[thread] < profile.firstSample[thread + 1];
      if (isSampled) this.threads[process].push(thread);
    });
  }

  /** @param {number[]} processes */
  withDescendants(processes) {
    const all = new Set(processes);
    for (const process of all) for (const child of this.children[process]) all.add(child);
    return [...all];
  }

  /**
   * The rows, from the top.
   * @param {string[]} unfolded
   * @param {Float64Array} [threadTotal] If it is given, the heaviest siblings come first.
   */
  rows(unfolded, threadTotal) {
    const order = threadTotal ? this.#heaviestFirst(threadTotal) : () => 0;
    /** @type {Row[]} */
    const rows = [];
    const pending = this.#siblings(this.roots, 0).sort(order).reverse();
    if (this.profile.processes.length > 1) {
      const all = this.#row([...this.profile.processes.keys()], 0);
      rows.push({ ...all, key: "all", kind: "all", canUnfold: false });
    }
    for (let row = pending.pop(); row; row = pending.pop()) {
      rows.push(row);
      for (const below of this.#below(row, unfolded.includes(row.key)).sort(order).reverse()) {
        pending.push(below);
      }
    }
    return rows;
  }

  /**
   * A process is weighed with its descendants, so that a driver rises with its compiler. Threads
   * stay above child processes.
   * @param {Float64Array} threadTotal
   * @returns {(a: Row, b: Row) => number}
   */
  #heaviestFirst(threadTotal) {
    /** @type {(ids: number[], totals: Float64Array) => number} */
    const sum = (ids, totals) => ids.reduce((total, id) => total + totals[id], 0);
    const totals = new Float64Array(this.threads.length);
    for (let id = totals.length - 1; id >= 0; id--) {
      totals[id] = sum(this.threads[id], threadTotal) + sum(this.children[id], totals);
    }
    /** @param {Row} row */
    const weigh = (row) =>
      row.kind === "thread" ? sum(row.threads, threadTotal) : sum(row.processes, totals);
    return (a, b) =>
      Number(b.kind === "thread") - Number(a.kind === "thread") || weigh(b) - weigh(a);
  }

  /**
   * @param {Row} row
   * @param {boolean} isUnfolded
   * @returns {Row[]}
   */
  #below(row, isUnfolded) {
    const depth = row.depth + 1;
    if (row.kind === "thread") return [];
    if (row.kind === "fold" && isUnfolded) return row.processes.map((id) => this.#row([id], depth));
    /** @type {Row[]} */
    const threads = (isUnfolded ? row.threads : []).map((id) => {
      return { ...row, key: `t${id}`, kind: "thread", depth, threads: [id], canUnfold: false };
    });
    const children = row.processes.flatMap((process) => this.children[process]);
    return threads.concat(
      this.#siblings(
        children.sort((a, b) => a - b),
        depth,
      ),
    );
  }

  /**
   * @param {number[]} ids
   * @param {number} depth
   */
  #siblings(ids, depth) {
    const { processes, duration } = this.profile;
    /** @type {Map<string, number[]>} */
    const byProgram = new Map();
    for (const id of ids) {
      const program = programOf(processes[id]);
      if (!byProgram.get(program)?.push(id)) byProgram.set(program, [id]);
    }
    /** @param {number} id */
    const isBrief = (id) => processes[id].end - processes[id].start < duration * BRIEF;
    const groups = [...byProgram.values()].flatMap((same) => [
      { members: same.filter(isBrief), foldsFrom: FEW },
      { members: same.filter((id) => !isBrief(id)), foldsFrom: CROWD },
    ]);
    return groups
      .flatMap(({ members, foldsFrom }) =>
        members.length >= foldsFrom ? [members] : members.map((id) => [id]),
      )
      .sort((a, b) => a[0] - b[0])
      .map((members) => this.#row(members, depth));
  }

  /**
   * @param {number[]} processes
   * @param {number} depth
   * @returns {Row}
   */
  #row(processes, depth) {
    const threads = processes.flatMap((process) => this.threads[process]);
    const kind = processes.length > 1 ? "fold" : "process";
    // Each exec starts a new thread in the profile, but to the user it is the same one.
    const tids = new Set(threads.map((thread) => this.profile.threads[thread].tid));
    const canUnfold = kind === "fold" || tids.size > 1;
    return { key: kind[0] + processes[0], kind, depth, processes, threads, canUnfold };
  }
}

// What the timeline says about each of its rows.

import { briefCommandOf, programOf } from "#model/processes.js";
import { timeText } from "#ui/format.js";

/**
 * @import { Row } from "#model/processes.js"
 * @import { Profile } from "#model/profile.js"
 */

/**
 * A row's label, and the lines of its tooltip.
 * @param {Profile} profile
 * @param {Row} row
 */
export function describeRow(profile, row) {
  const plain = { ending: "", failed: false, unfollowed: false };
  const processes = row.processes.map((id) => profile.processes[id]);
  const [first] = processes;
  if (row.kind === "all") {
    const details = [`All ${processes.length} processes`];
    return { ...plain, name: "All processes", aside: String(processes.length), details };
  }
  if (row.kind === "thread") {
    const { name, tid } = profile.threads[row.threads[0]];
    const details = [name || "[unnamed]", `Thread ${tid} of process ${first.pid}`];
    return { ...plain, name: details[0], aside: `thread ${tid}`, details };
  }

  const reasons = new Set(
    processes.flatMap(({ images }) => images.flatMap((i) => i.unfollowed ?? [])),
  );
  const why = [...reasons].map((reason) => `Not followed: ${reason}`);
  const failures = processes.filter(({ failed }) => failed).length;
  const marks = { failed: failures > 0, unfollowed: reasons.size > 0 };
  if (row.kind === "fold") {
    const name = programOf(first);
    const details = [`${processes.length} runs of ${name}`, "Unfold the row to see each.", ...why];
    const ending = failures ? `${failures} failed` : "";
    return { ...marks, name: `${name} ×${processes.length}`, aside: "", ending, details };
  }
  // Between fork and exec a child runs its parent's program, which says nothing about it.
  const own = first.images.filter(
    ({ forked }, index) => !forked || index === first.images.length - 1,
  );
  const details = [
    own.at(-1)?.command || "[unknown]",
    `Process ${first.pid}, from ${timeText(first.start)} to ${timeText(first.end)}`,
    ...own.slice(-8, -1).map(({ command }) => `Before exec: ${command}`),
    first.ending ? `Ending: ${first.ending}` : "It was not seen to end.",
    ...why,
  ];
  const earlier = own.slice(-3, -1).map(({ program }) => program);
  const name = [...earlier, briefCommandOf(first)].join(" → ");
  return { ...marks, name, aside: String(first.pid), ending: first.ending, details };
}

// Shortens text in the middle. A function's name keeps its class and its method longest.

/** @typedef {(text: string) => boolean} Fits */

/** @type {Record<string, string>} */
const CLOSERS = { "<": ">", "(": ")", "[": "]", "{": "}" };
/** Brackets that are part of a name: C++'s operators, and the arrow of a function's type. */
const OPERATOR = /^(?:operator ?(?:\(\)|\[\]|<=>|<<=?|>>=?|->\*?|[<>]=?)|->)/;
/** A part that says nothing without the one before it: a closure, a lambda or an `impl` block. */
const ANONYMOUS = /^(?:::|\.)?(?:\{|<(?:locals|lambda|\w+comp|genexpr)>|func\d+$|\$_\d|'lambda)/;
/** What tells Java's overloads apart, such as `(ILjava/util/Map;)Ljava/lang/String;`. */
const JVM_DESCRIPTOR = /\([^() ]*\)\[*(?:[BCDFIJSVZ]|L[^;]+;)$/;
/** What ends the name of a lambda's class, as in `Cart$$Lambda/0x000078e2c8001234.apply`. */
const JVM_CLASS_ADDRESS = /[./]0x[\da-f]+(?=\.)/;
/** A shorter stump of a class tells nothing. */
const LEAST_LETTERS = 3;

/**
 * The text, or as much of its start and its end as fits.
 * @param {string} text
 * @param {Fits} fits
 */
export function cutMiddle(text, fits) {
  if (fits(text)) return text;
  const letters = [...text];
  /** @param {number} count */
  const keeping = (count) => {
    // A few letters read better from the start alone.
    const tail = count < 8 ? 0 : Math.floor(count / 2);
    return [...letters.slice(0, count - tail), "…", ...letters.slice(letters.length - tail)].join(
      "",
    );
  };
  let [most, tooMany] = [0, letters.length];
  while (tooMany - most > 1) {
    const count = (most + tooMany) >> 1;
    if (fits(keeping(count))) most = count;
    else tooMany = count;
  }
  return most > 0 ? keeping(most) : "";
}

/**
 * Gives up, in this order: template arguments and parameters, packages and namespaces, the middle
 * of the class, the class, and the middle of the method.
 * @param {string} name
 * @param {Fits} fits
 */
export function shortenName(name, fits) {
  if (fits(name)) return name;
  const parts = splitName(name.replace(JVM_DESCRIPTOR, "(…)").replace(JVM_CLASS_ADDRESS, ""));
  if (fits(parts.join(""))) return parts.join("");

  // What follows the last named part, such as a closure, counts as part of the method.
  const named = [...parts.keys()].filter((index) => !ANONYMOUS.test(parts[index]));
  const methodAt = named.at(-1) ?? 0;
  const classAt = named.at(-2) ?? methodAt;
  for (let first = 2; first <= classAt; first++) {
    const text = `${parts[0]}…${withoutSeparator(parts.slice(first).join(""))}`;
    if (fits(text)) return text;
  }
  const [owner, method] = [parts.slice(classAt, methodAt), parts.slice(methodAt)];
  const whole = withoutSeparator([...owner, ...method].join(""));
  if (fits(whole)) return whole;

  const [bareOwner, bareMethod] = [owner.slice(0, 1), method].map((some) =>
    some.join("").replace(/ ?<…>|\(…\)| \(.*\)$/g, ""),
  );
  const stump = cutMiddle(withoutSeparator(bareOwner), (text) => fits(text + bareMethod));
  const isTelling = stump.length > LEAST_LETTERS || (stump !== "" && !stump.includes("…"));
  return isTelling && fits(stump + bareMethod)
    ? (stump + bareMethod).replace("….", "…")
    : cutMiddle(withoutSeparator(bareMethod), fits);
}

/** @param {string} part */
function withoutSeparator(part) {
  return part.replace(/^(?:::|[./#])/, "");
}

/**
 * The parts of a qualified name, each with the separator before it, and with its template arguments
 * and parameters left out.
 * @param {string} name
 * @returns {string[]}
 */
function splitName(name) {
  // The dots in `libz.so.1+0xaa60` separate nothing.
  if (/\+0x[\da-f]+$/.test(name)) return [name];
  const parts = [""];
  for (let at = 0; at < name.length; ) {
    const token = tokenAt(name, at);
    const [before, isBracketed] = [name[at - 1] ?? "", token.length > 1 && token[0] in CLOSERS];
    at += token.length;
    // In Rust's `parse::<T>`, the brackets are not a part of their own.
    if (token === "::" && name[at] === "<" && !name.startsWith("<impl ", at)) continue;
    if (/^(?:::|[./#])$/.test(token) && before && at < name.length) parts.push(token);
    else parts[parts.length - 1] += isBracketed ? shortenBracketed(token, before) : token;
  }
  // GCC's clones, such as `parse.part.0`, are not methods of the function.
  const cloneAt = parts.findIndex((part) => /^\.(?:part|isra|constprop|cold|llvm)$/.test(part));
  return cloneAt > 0 ? [...parts.slice(0, cloneAt - 1), parts.slice(cloneAt - 1).join("")] : parts;
}

/**
 * An operator, `::`, a pair of brackets with all that is between them, or else one letter.
 * @param {string} name
 * @param {number} start
 */
function tokenAt(name, start) {
  const [opener, closer] = [name[start], CLOSERS[name[start]]];
  if (name.startsWith("::", start)) return "::";
  if (!closer) return OPERATOR.exec(name.slice(start, start + 12))?.[0] ?? opener;
  for (let at = start, depth = 0; at < name.length; at++) {
    if (name[at] === opener) depth++;
    else if (name[at] === closer && name[at - 1] !== "-" && --depth === 0) {
      return name.slice(start, at + 1);
    }
  }
  return name.slice(start);
}

/**
 * @param {string} token With its brackets.
 * @param {string} before The letter before it.
 */
function shortenBracketed(token, before) {
  const [opener, inside] = [token[0], token.slice(1, -1)];
  // Of Rust's `<path::Type<T> as path::Trait>`, the type is the class.
  if (opener === "<" && before === "" && /::| as /.test(inside)) {
    const type = inside.replace(/ as .*/, "");
    return withoutSeparator(splitName(type).at(-1) ?? "");
  }
  // After a space, round brackets hold the file that tells namesakes apart.
  const follows = { "<": /[\w>)\] :]/, "(": /[^ .:]/ }[opener];
  const isArguments = follows?.test(before) && inside.length > 1;
  return isArguments ? `${opener}…${CLOSERS[opener]}` : token;
}

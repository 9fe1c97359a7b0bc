// Reads the container that crates/formats/src/html/data.rs writes.

/** @param {string} base64 */
function decodeBase64(base64) {
  // Several times faster than the loop, but browsers have had it only since 2025.
  if ("fromBase64" in Uint8Array && typeof Uint8Array.fromBase64 === "function") {
    return /** @type {Uint8Array<ArrayBuffer>} */ (Uint8Array.fromBase64(base64));
  }
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return bytes;
}

/**
 * The sections of a container: gzip around runs of bytes, each of which follows its length.
 * @param {string} base64
 */
export async function readSections(base64) {
  const packed = new ReadableStream({
    start(controller) {
      controller.enqueue(decodeBase64(base64));
      controller.close();
    },
  });
  const plain = new Response(packed.pipeThrough(new DecompressionStream("gzip")));
  const buffer = await plain.arrayBuffer();
  const sections = [];
  for (let at = 0; at < buffer.byteLength; ) {
    const length = new DataView(buffer).getUint32(at, true);
    sections.push(new Uint8Array(buffer, at + 4, length));
    at += 4 + length;
  }
  return sections;
}

/** @param {Uint8Array} section */
export function json(section) {
  return JSON.parse(new TextDecoder().decode(section));
}

/**
 * A column of varints that may be as large as 2⁵³.
 * @param {Uint8Array} section
 * @param {number} length
 */
export function numbers(section, length) {
  const values = new Float64Array(length);
  for (let index = 0, at = 0; index < length; index++) {
    let value = 0;
    let scale = 1;
    for (; section[at] >= 128; at++, scale *= 128) value += (section[at] - 128) * scale;
    values[index] = value + section[at++] * scale;
  }
  return values;
}

/**
 * A column of varints below 2³¹.
 * @param {Uint8Array} section
 * @param {number} length
 */
export function indices(section, length) {
  const values = new Int32Array(length);
  for (let index = 0, at = 0; index < length; index++) {
    let value = 0;
    let shift = 0;
    for (; section[at] >= 128; at++, shift += 7) value |= (section[at] & 127) << shift;
    values[index] = value | (section[at++] << shift);
  }
  return values;
}

/**
 * A column of indices, each stored as its distance back from its own position. So -1 can be stored.
 * @param {Uint8Array} section
 * @param {number} length
 */
export function distances(section, length) {
  const values = indices(section, length);
  for (let index = 0; index < length; index++) values[index] = index - values[index];
  return values;
}

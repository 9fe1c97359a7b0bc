// The colours of languages and states, which the theme holds as CSS variables of those names.

/**
 * Gives each kind of function or state that the theme has no colour for a hue, by its name.
 * @param {string[]} words
 */
export function addMissingColours(words) {
  const root = document.documentElement;
  const theme = getComputedStyle(root);
  for (const word of [...new Set(words)].filter((word) => !theme.getPropertyValue(`--${word}`))) {
    const hue = [...word].reduce((sum, letter) => (sum * 31 + letter.charCodeAt(0)) % 360, 0);
    root.style.setProperty(`--${word}`, `light-dark(hsl(${hue} 70% 78%), hsl(${hue} 50% 34%))`);
  }
}

/**
 * Puts a dot before an element's contents.
 * @template {HTMLElement} T
 * @param {T} target
 * @param {string} word
 */
export function withSwatch(target, word) {
  target.classList.add("swatch");
  target.style.setProperty("--colour", `var(--${word})`);
  return target;
}

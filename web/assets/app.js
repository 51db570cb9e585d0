// What every page has: the theme, the keys, and tidy addresses from forms.
"use strict";

(() => {
  const THEMES = ["system", "light", "dark"];
  const root = document.documentElement;

  try {
    root.dataset.theme = localStorage.getItem("theme") ?? "system";
  } catch {
    // A browser may refuse storage; the theme then follows the system.
  }

  /** @param {HTMLElement} button */
  function offerThemes(button) {
    const describe = () => {
      button.title = button.ariaLabel = `Theme: ${root.dataset.theme ?? "system"}`;
    };
    describe();
    button.addEventListener("click", () => {
      const theme = THEMES[(THEMES.indexOf(root.dataset.theme ?? "system") + 1) % THEMES.length] ?? "system";
      root.dataset.theme = theme;
      describe();
      localStorage.setItem("theme", theme);
    });
  }

  /**
   * Focuses the main link of a neighbouring `data-row`, so that Enter opens it.
   * @param {1 | -1} step
   */
  function move(step) {
    const rows = [...document.querySelectorAll("[data-row]")].filter((row) => row.checkVisibility());
    const current = rows.findLastIndex((row) => row.contains(document.activeElement));
    const row = rows[current < 0 ? 0 : current + step];
    const target = row?.querySelector("a.name") ?? row?.querySelector("a, summary, button") ?? row;
    if (target instanceof HTMLElement) target.focus();
  }

  /** @type {Record<string, () => void>} */
  const keys = {
    j: () => move(1),
    k: () => move(-1),
    "/": () => document.getElementById("search")?.focus(),
    "?": () => document.getElementById("keys")?.togglePopover(),
  };

  document.addEventListener("keydown", (event) => {
    const hasOwnKeys = event.target instanceof Element && event.target.closest("input, select, textarea, video");
    const selects = event.shiftKey && event.key.startsWith("Arrow");
    // Some layouts type a bracket with AltGr or Option.
    const modified = event.metaKey || ((event.ctrlKey || event.altKey) && !"[]".includes(event.key));
    const link = document.querySelector(`a[aria-keyshortcuts="${CSS.escape(event.key)}"]`);
    const action = link instanceof HTMLElement ? () => link.click() : keys[event.key];
    if (!action || hasOwnKeys || selects || modified) return;
    event.preventDefault();
    action();
  });

  // Empty fields would clutter an address that people paste.
  document.addEventListener("formdata", ({ target, formData }) => {
    if (!(target instanceof Element && target.matches(".filters"))) return;
    for (const [name, value] of [...formData]) {
      if (value === "") formData.delete(name);
    }
  });

  document.addEventListener("DOMContentLoaded", () => {
    const button = document.getElementById("theme");
    if (button) offerThemes(button);
    for (const place of document.querySelectorAll("[data-origin]")) place.textContent = location.origin;
  });
})();

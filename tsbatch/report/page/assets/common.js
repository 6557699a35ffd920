"use strict";
// What the page's scripts share. Text only ever enters the page as text nodes, or escaped for plotly.js.

const count = (number) => number.toLocaleString("en-US");
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// Reverses `pack_bytes` of html.py. The result can be read as text, as JSON or as a blob.
function unpack(packed) {
  const text = atob(packed);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")));
}

// The address says what the reader is looking at, as #place?choice=value, so that a link reopens it.
const address = {
  get place() {
    return location.hash.slice(1).split("?")[0];
  },
  get choices() {
    return new URLSearchParams(location.hash.split("?").slice(1).join("?"));
  },
  of(place, choices) {
    return `#${place}${choices.size ? "?" : ""}${choices}`;
  },
  // Records choices that were made in `element`. A value may be a list, and an empty one is left out.
  record(element, changes) {
    const choices = this.choices;
    for (const [name, values] of Object.entries(changes)) {
      choices.delete(name);
      for (const value of [values].flat()) if (value !== "") choices.append(name, value);
    }
    history.replaceState(history.state, "", this.of(element.closest("section, figure, .topic, [id$='/table']").id, choices));
  },
};

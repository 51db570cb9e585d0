/**
 * Keeps the latest items, and counts those that it let go.
 * @template Item
 */
class RollingBuffer {
  /** @type {Item[]} */
  items = [];
  dropped = 0;
  #capacity;

  /** @param {number} capacity */
  constructor(capacity) {
    this.#capacity = capacity;
  }

  /** @param {Item} item */
  push(item) {
    this.items.push(item);
    if (this.items.length > this.#capacity) {
      this.items.shift();
      this.dropped += 1;
    }
  }
}

/** @param {RollingBuffer<string>} lines */
function asLog(lines) {
  const notice = lines.dropped > 0 ? [`[${lines.dropped} earlier entries dropped]`] : [];
  return [...notice, ...lines.items, ""].join("\n");
}

exports.RollingBuffer = RollingBuffer;
exports.asLog = asLog;

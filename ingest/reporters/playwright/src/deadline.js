/**
 * The promise's value, or undefined if it is rejected or late.
 * @template Value
 * @param {number} limitMs
 * @param {Promise<Value>} promise
 * @returns {Promise<Value | undefined>}
 */
function within(limitMs, promise) {
  return new Promise((resolve) => {
    const timer = setTimeout(resolve, limitMs, undefined);
    promise.then(resolve, () => resolve(undefined)).finally(() => clearTimeout(timer));
  });
}

module.exports = { within };

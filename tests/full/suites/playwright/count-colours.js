// Prints how many pixels of an image are magenta, and how many green.

const { readFileSync } = require("node:fs");
const { PNG } = require("pngjs");

const { data } = PNG.sync.read(readFileSync(process.argv[2]));
const pixels = Array.from({ length: data.length / 4 }, (_, index) => data.readUIntBE(index * 4, 3));
const count = (colour) => pixels.filter((pixel) => pixel === colour).length;
console.log(`${count(0xff00ff)} ${count(0x00ff00)}`);

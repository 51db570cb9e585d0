"""Prints how many pixels of an image are magenta, and how many green."""

import sys

from PIL import Image

with Image.open(sys.argv[1]) as image:
    colours = image.convert("RGB").getcolors(image.width * image.height) or []
counts = {colour: count for count, colour in colours}
print(counts.get((255, 0, 255), 0), counts.get((0, 255, 0), 0))

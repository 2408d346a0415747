"""Redraw the README's picture: python docs/images/make.py"""

from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image

import betahat as bh

rng = np.random.default_rng(7)
sq_ft, age = rng.uniform(600, 3000, 400), rng.uniform(0, 80, 400)
rooms, baths = (
    np.round(sq_ft / each + spread * rng.normal(size=400)).clip(1) for each, spread in ((450, 0.7), (1100, 0.6))
)
price = 50 + 0.2 * sq_ft + 9 * baths - 0.8 * age + 0.02 * sq_ft * rng.normal(size=400)  # larger houses vary more
fit = bh.ols("price ~ .", {"price": price, "sq_ft": sq_ft, "rooms": rooms, "baths": baths, "age": age})

fit.plot().savefig(drawn := BytesIO(), format="png", dpi=130)
# A palette makes the file a third of the size.
small = Image.open(drawn).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
small.save(Path(__file__).with_name("checks.png"), optimize=True)

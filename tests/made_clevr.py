"""A small folder in CLEVR v1.0's format, with flat drawings in place of its renderings."""

import json
import random

from PIL import Image, ImageDraw

COLOURS = ("gray", "red", "blue", "green", "brown", "purple", "cyan", "yellow")


def thing(rng, **changes):
    x, y, size = rng.uniform(-3, 3), rng.uniform(-3, 3), rng.choice(["small", "large"])
    right, front = 0.656 * x + 0.754 * y, 0.754 * x - 0.656 * y
    return {
        "color": rng.choice(COLOURS),
        "size": size,
        "rotation": rng.uniform(0, 360),
        "shape": rng.choice(["cube", "sphere", "cylinder"]),
        "3d_coords": [x, y, 0.35 if size == "small" else 0.7],
        "material": rng.choice(["rubber", "metal"]),
        "pixel_coords": [round(240 + 46 * right), round(150 + 24 * front), 11 - front],
    } | changes


def picture(objects, scale):
    image = Image.new("RGBA", (480 // scale, 320 // scale), (110, 110, 110, 255))
    pen = ImageDraw.Draw(image)
    for own in sorted(objects, key=lambda own: -own["pixel_coords"][2]):
        (x, y, _), r = own["pixel_coords"], 70 * own["3d_coords"][2]
        wide = 0.6 * r if own["shape"] == "cylinder" else r
        box = [edge / scale for edge in (x - wide, y - r, x + wide, y + r)]
        (pen.ellipse if own["shape"] == "sphere" else pen.rectangle)(box, own["color"])
    return image


def make_clevr(folder, train=150, val=30, scale=10):
    """Every third scene has more than three objects. Gives the others' objects, by their images' paths."""
    rng, kept = random.Random(0), {}
    (folder / "scenes").mkdir(parents=True)
    for split, count in (("train", train), ("val", val)):
        (folder / "images" / split).mkdir(parents=True)
        scenes = []
        for index in range(count):
            objects = [thing(rng) for _ in range(3 if index % 3 else rng.randint(4, 10))]
            name = f"CLEVR_{split}_{index:06}.png"
            picture(objects, scale).save(folder / "images" / split / name)
            scenes.append(
                {
                    "image_index": index,
                    "objects": objects,
                    "relationships": {side: [[] for _ in objects] for side in ("right", "behind", "front", "left")},
                    "image_filename": name,
                    "split": split,
                    "directions": {"right": [0.656, 0.754, 0.0], "front": [0.754, -0.656, 0.0]},
                }
            )
            if len(objects) == 3:
                kept[f"images/{split}/{name}"] = objects
        document = {"info": {"split": split, "version": "1.0"}, "scenes": scenes}
        (folder / "scenes" / f"CLEVR_{split}_scenes.json").write_text(json.dumps(document))
    return kept

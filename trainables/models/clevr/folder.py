"""Reads and checks a CLEVR v1.0 folder. Free of torch, so that a launch can do so before anything starts.

It reads scenes/CLEVR_train_scenes.json and scenes/CLEVR_val_scenes.json, and from images/train and images/val the
images that have exactly three objects. Run ids depend on what `fingerprint` lists, so the folder can be moved.

The paper doesn't say how objects become latents. Here each latent is scaled to [0, 1], and a choice among names is its
place in a list. The objects are in order from the nearest to the camera to the farthest, as the model composes them.
"""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

OBJECTS = 3
#: The test split has no scenes file.
SPLITS = ("train", "val")
DOWNLOAD = "Download https://dl.fbaipublicfiles.com/clevr/CLEVR_v1.0.zip (18 GB), and unpack it."

#: An object's latents, each in [0, 1].
LATENTS = ("x", "y", "shape", "color", "size", "rotation", "material")
_CHOICES = {
    "shape": ("cube", "sphere", "cylinder"),
    "color": ("gray", "red", "blue", "green", "brown", "purple", "cyan", "yellow"),
    "size": ("small", "large"),
    "material": ("rubber", "metal"),
}
#: Objects stand within this distance of the middle, along x and along y.
_REACH = 3
#: The last bytes of every whole PNG file. Before them is the checksum of its last chunk.
_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"


@dataclass(frozen=True)
class Scene:
    #: Within the folder.
    image: str
    #: Of each object, from the nearest to the camera to the farthest.
    latents: tuple[tuple[float, ...], ...]


def fingerprint(folder: Path) -> str:
    """Lists the scenes, with each image's size and last checksum. To hash the images whole would read gigabytes."""
    scenes = read_scenes(folder)
    marks = [_mark(folder / scene.image) for scene in scenes]
    if lacking := [scene.image for scene, mark in zip(scenes, marks, strict=True) if mark is None]:
        raise ValueError(
            f"{len(lacking):,} of the {len(scenes):,} images of three objects are missing or cut short in {folder}, "
            f"such as {lacking[0]}. {DOWNLOAD} CLEVR_v1.0_no_images.zip is not enough."
        )
    return json.dumps([[scene.image, scene.latents, mark] for scene, mark in zip(scenes, marks, strict=True)])


def _mark(image: Path) -> str | None:
    """Returns a PNG file's size and last checksum, or None if it is missing or cut short."""
    if not image.is_file():
        return None
    with image.open("rb") as file:
        size = file.seek(0, 2)
        file.seek(max(0, size - len(_PNG_END) - 4))
        end = file.read()
    return f"{size} {end[:4].hex()}" if end.endswith(_PNG_END) else None


def read_scenes(folder: Path) -> tuple[Scene, ...]:
    """Reads the scenes that have three objects, sorted by their images' names."""
    if folder.is_file():
        raise ValueError(f"{folder} is a file. Unpack CLEVR_v1.0.zip, and name the folder CLEVR_v1.0 that it holds.")
    if not folder.is_dir():
        raise ValueError(f"there is no folder {folder}. {DOWNLOAD}")
    scenes = sorted((scene for split in SPLITS for scene in _read_split(folder, split)), key=lambda scene: scene.image)
    if not scenes:
        raise ValueError(f"no scene in {folder} has exactly {OBJECTS} objects. {DOWNLOAD}")
    return tuple(scenes)


def _read_split(folder: Path, split: str) -> list[Scene]:
    def keep(entry: dict[str, Any]) -> Any:
        """Shrinks or drops each scene as it is parsed, since the whole file would take a gigabyte."""
        if "objects" not in entry:
            return entry
        if len(entry["objects"]) != OBJECTS:
            return None
        by_depth = sorted(entry["objects"], key=lambda thing: thing["pixel_coords"][2])
        return Scene(f"images/{split}/{entry['image_filename']}", tuple(map(_latents, by_depth)))

    name = f"scenes/CLEVR_{split}_scenes.json"
    if not (folder / name).is_file():
        meant = [near for near in (folder / "CLEVR_v1.0", *folder.parents[:2]) if (near / name).is_file()]
        raise ValueError(f"{folder} has no {name}. " + (f"Did you mean {meant[0]}?" if meant else DOWNLOAD))
    try:
        return [s for s in json.loads((folder / name).read_bytes(), object_hook=keep)["scenes"] if isinstance(s, Scene)]
    except (ValueError, LookupError, TypeError) as error:
        cause = f"it lacks the key {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{folder / name} is cut short, or not in CLEVR's format: {cause}. {DOWNLOAD}") from None


def _latents(thing: dict[str, Any]) -> tuple[float, ...]:
    def share(key: str) -> float:
        if thing[key] not in _CHOICES[key]:
            raise ValueError(f"the {key} {thing[key]!r} is none of {', '.join(_CHOICES[key])}")
        return _CHOICES[key].index(thing[key]) / (len(_CHOICES[key]) - 1)

    x, y = ((place + _REACH) / (2 * _REACH) for place in thing["3d_coords"][:2])
    # It runs up to 360, but CLEVR's generator gave it to Blender as radians.
    turn = thing["rotation"] / math.tau % 1
    return x, y, share("shape"), share("color"), share("size"), turn, share("material")

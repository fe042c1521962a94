"""On folders that are made here in CLEVR's format."""

import json
import math
import random
import shutil

import numpy as np
import pytest
import torch
from made_clevr import COLOURS, make_clevr, thing
from packs import CPU, curve, members, plain_loop, train
from PIL import Image

from catsweep.trainables.models.clevr.config import ClevrConfig
from catsweep.trainables.models.clevr.folder import fingerprint, read_scenes
from catsweep.trainables.models.clevr.model import Clevr
from catsweep.trainables.models.clevr.scenes import split
from catsweep.trainables.outputs import sort_outputs

SMALL = {"image_size": 8, "width": 8, "channels": 2, "batch_size": 16, "epochs": 3, "eval_every": 1, "lr": 1e-2}
VAL = "scenes/CLEVR_val_scenes.json"
IMAGE = "images/val/CLEVR_val_000001.png"


@pytest.fixture
def copy(clevr, tmp_path):
    return shutil.copytree(clevr, tmp_path / "CLEVR_v1.0")


def change_scenes(folder, change):
    document = json.loads((folder / VAL).read_bytes())
    change(document["scenes"])
    (folder / VAL).write_text(json.dumps(document))


def test_an_objects_latents_are_read_and_the_nearest_comes_first(copy):
    known = {"3d_coords": [-3, 1.5, 0.7], "shape": "cylinder", "color": "red", "size": "large", "material": "rubber"}
    known |= {"rotation": 4.5 * math.pi, "pixel_coords": [1, 1, 9.0]}
    others = [
        thing(random.Random(0), pixel_coords=[1, 1, depth], color=c) for depth, c in ((12, "gray"), (7, "yellow"))
    ]
    change_scenes(copy, lambda scenes: scenes[1].update(objects=[known, *others]))
    (scene,) = (scene for scene in read_scenes(copy) if scene.image == IMAGE)
    assert scene.latents[1] == pytest.approx((0, 0.75, 1, 1 / 7, 1, 0.25, 0))
    assert [latents[3] for latents in scene.latents] == [1, 1 / 7, 0]


@pytest.mark.parametrize("params", [{}, {"gap": True}, {"distance": "euclidean", "delta": 0.7}])
def test_the_three_object_scenes_are_split_by_the_papers_rule(params, tmp_path):
    def distance(own):
        offsets = [own["3d_coords"][0] / 6, own["3d_coords"][1] / 6, own["rotation"] % math.tau / math.tau - 0.5]
        offsets += [(own["shape"] != "sphere") / 2, (COLOURS.index(own["color"]) - 3) / 7, own["size"] == "large"]
        return math.hypot(*offsets) if "distance" in params else max(map(abs, offsets))

    def on_support(objects):
        nearest = min(objects, key=lambda own: own["pixel_coords"][2])
        in_gap = "gap" in params and -1.2 <= nearest["3d_coords"][0] <= 1.2
        return min(map(distance, objects)) < params.get("delta", 0.495) and not in_gap

    made, scenes = make_clevr(tmp_path, 300, 60, scale=40), read_scenes(tmp_path)
    parts = split(torch.tensor([scene.latents for scene in scenes]), ClevrConfig(folder="", **params))
    train, held_out, ood = ([scenes[i].image for i in rows] for rows in parts.values())
    assert sorted(train + held_out + ood) == sorted(made) and len(made) == 240
    assert {*train, *held_out} == {name for name, objects in made.items() if on_support(objects)}
    assert len(held_out) == len(train + held_out) // 10 > 2


@pytest.mark.slow
def test_full_size_images_come_with_their_latents_at_128(tmp_path):
    made = make_clevr(tmp_path, 30, 15, scale=1)
    config = ClevrConfig(folder=str(tmp_path), width=8, channels=2, delta=0.6, gap=True, gap_width=0.05)
    data = Clevr.data(config, CPU)
    assert data.train["images"].shape[1:] == (3, 128, 128) and data.train["latents"].shape[1:] == (3, 7)
    by_x = {round(min(own["3d_coords"][0] for own in objects), 3): name for name, objects in made.items()}
    for part in (data.train, *data.held_out.values()):
        name = by_x[round(part["latents"][-1, :, 0].min().item() * 1.5, 3)]
        whole = torch.tensor(np.array(Image.open(tmp_path / name))[..., :3]).permute(2, 0, 1).float()
        assert (torch.nn.functional.adaptive_avg_pool2d(whole, 128) - part["images"][-1]).abs().mean() < 0.2
    model = Clevr(config)
    assert [len(decoder.stages) for decoder in model.decoders] == [5] * 3
    model.loss(data.train, {}).backward()
    assert all(parameter.grad.any() for parameter in model.parameters())
    with torch.no_grad():
        assert sort_outputs(model.evaluate(data, config)).metrics.keys() == ClevrConfig.metrics.keys()


def test_a_pack_follows_a_plain_loop(clevr):
    pack = members(SMALL | {"folder": str(clevr)}, (0, {}), (1, {"data_seed": 1}))
    finished, _ = train(Clevr, pack)
    for member in pack:
        losses, scores = plain_loop(Clevr, member)
        assert finished[member.run_id].provenance["mode"].startswith("packed")
        assert curve(finished[member.run_id]) == pytest.approx(losses, rel=2e-4)
        assert curve(finished[member.run_id], "r2_ood")[-1] == pytest.approx(scores["r2_ood"].item(), rel=1e-3)


def test_a_folder_counts_by_the_scenes_and_images_that_are_used(clevr, copy):
    (copy / "images/val/CLEVR_val_000000.png").unlink()  # it has more objects
    (copy / VAL).write_text(json.dumps(json.loads((copy / VAL).read_text()), indent=1), encoding="utf-8-sig")
    assert fingerprint(copy) == fingerprint(clevr)
    shutil.copy(copy / "images/val/CLEVR_val_000002.png", copy / IMAGE)
    other_image = fingerprint(copy)
    change_scenes(copy, lambda scenes: scenes[1]["objects"][0].update(rotation=1.0))
    assert len({fingerprint(clevr), other_image, fingerprint(copy)}) == 3


def cut(path):
    path.write_bytes(path.read_bytes()[:-30])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "there is no folder"),
        (lambda f: shutil.rmtree(f / "images"), "120 of the 120 images .* missing.*no_images.zip is not enough"),
        (lambda f: shutil.rmtree(f / "images/val"), f"20 of the 120 .* such as {IMAGE}"),
        (lambda f: cut(f / IMAGE), f"1 of the 120 .* cut short .* {IMAGE}"),
        (lambda f: (f / IMAGE).write_bytes(b""), "1 of the 120"),
        (lambda f: (f / VAL).unlink(), f"has no {VAL}"),
        (lambda f: cut(f / VAL), f"{VAL} is cut short"),
        (lambda f: (f / VAL).write_text("[]"), "not in CLEVR's format"),
        (lambda f: change_scenes(f, lambda s: s[1]["objects"][0].pop("rotation")), "lacks the key 'rotation'"),
        (lambda f: change_scenes(f, lambda s: s[1]["objects"][0].update(color="pink")), "'pink' is none of gray"),
    ],
)
def test_a_missing_or_partial_folder_says_what_to_download(copy, damage, message):
    damage(copy)
    with pytest.raises(ValueError, match=message) as error:
        fingerprint(copy)
    assert "Download https://dl.fbaipublicfiles.com/clevr/CLEVR_v1.0.zip" in str(error.value)


def test_a_path_near_the_folder_is_pointed_to_it(clevr):
    for near in (clevr.parent, clevr / "scenes", clevr / "images/val"):
        with pytest.raises(ValueError, match=f"Did you mean {clevr}[?]"):
            fingerprint(near)
    with pytest.raises(ValueError, match="is a file"):
        fingerprint(clevr / VAL)


def test_an_image_that_is_damaged_inside_is_named(copy):
    whole = (copy / IMAGE).read_bytes()
    (copy / IMAGE).write_bytes(whole[:45] + bytes(40) + whole[85:])
    with pytest.raises(ValueError, match=f"{IMAGE} can't be read"):
        Clevr.data(ClevrConfig(folder=str(copy), **SMALL), CPU)


@pytest.mark.parametrize(("delta", "advice"), [(0.1, "Raise delta"), (2, "Lower delta")])
def test_a_support_with_nothing_on_one_side_is_refused(clevr, delta, advice):
    with pytest.raises(ValueError, match=advice):
        Clevr.data(ClevrConfig(folder=str(clevr), delta=delta, **SMALL), CPU)

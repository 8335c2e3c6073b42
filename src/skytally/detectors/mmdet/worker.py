"""Serves one MMDetection model over stdin and stdout.

This script runs in MMDetection's environment, where skytally is not installed.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

PROPOSALS = 2000
PROPOSALS_PER_OBJECT = 8  # a two-stage model spends several on each
NO_CAP = 100_000
PAD_VALUE = 114


def mappings(node: Any) -> Iterator[Any]:
    """Every dict in a config, at any depth."""
    if isinstance(node, dict):
        yield node
        node = list(node.values())
    for child in node if isinstance(node, list | tuple) else ():
        yield from mappings(child)


def lift_caps(model: Any, conf: float) -> int | None:
    """Raise a model config's output limits, and return the limit that remains."""
    test = model.get("test_cfg") or {}
    if "num_queries" in model:
        model.test_cfg = {**test, "max_per_img": model.num_queries}
        return model.num_queries
    if proposals := model.get("rpn_head", {}).get("num_proposals"):  # Sparse R-CNN's queries
        test["rcnn"]["max_per_img"] = proposals
        return proposals
    if "topk" in test or "num_dets" in test:  # heat maps, whose peaks are ranked
        test.update({key: PROPOSALS for key in ("topk", "max_per_img") if key in test})
        return test.get("topk") or test["corner_topk"]
    for part in mappings(test):
        limit = PROPOSALS if part is test.get("rpn") else NO_CAP
        part.update(
            {key: max(part[key], limit) for key in ("nms_pre", "max_per_img") if key in part}
        )
        if "score_thr" in part:
            part["score_thr"] = conf
    return test["rpn"]["max_per_img"] // PROPOSALS_PER_OBJECT if test.get("rpn") else None


def load(asked: dict[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
    """The model, its preprocessing, and what the detector must know of them."""
    import torch
    from mmcv.transforms import Compose
    from mmdet.registry import MODELS
    from mmdet.utils import get_test_pipeline_cfg, register_all_modules
    from mmengine import Config
    from mmengine.model import revert_sync_batchnorm

    if asked["device"] != "cpu" and not torch.cuda.is_available():
        sys.exit(f"its torch sees no GPU for --device {asked['device']}. Use --device cpu.")
    register_all_modules()
    sys.path += [os.curdir, str(Path(asked["config"]).parent)]  # for the config's custom imports
    config = Config.fromfile(asked["config"])
    notes = config.get("skytally", "{}")
    conf = json.loads(notes).get("conf", 0.25)  # at which its pixel size may be searched for
    cap = lift_caps(config.model, conf if asked["conf"] is None else min(conf, asked["conf"]))
    model = revert_sync_batchnorm(MODELS.build(config.model))  # never initialised: no download
    saved = torch.load(asked["checkpoint"], map_location="cpu", weights_only=False)
    weights = {k.removeprefix("module."): v for k, v in saved.get("state_dict", saved).items()}
    shapes = {name: tensor.shape for name, tensor in weights.items()}
    unfit = [name for name, p in model.named_parameters() if shapes.get(name) != p.shape]
    if unfit:
        sys.exit(f"it does not fit {asked['config']}, at {unfit[0]}. Give its own config.")
    model.load_state_dict(weights, strict=False)

    reading, *steps = get_test_pipeline_cfg(config)
    steps = [step for step in steps if not str(step["type"]).endswith("LoadAnnotations")]
    scales = [min(s["scale"]) for s in steps if isinstance(s.get("scale"), list | tuple)]
    count = next(part["num_classes"] for part in mappings(config.model) if "num_classes" in part)
    meta = saved.get("meta", {})
    lists = [*mappings(meta.get("dataset_meta")), meta, *mappings(config.get("test_dataloader"))]
    named = (part.get("classes") or part.get("CLASSES") or () for part in lists)
    numbers = [str(number) for number in range(count)] if count > 1 else ["vehicle"]
    facts = {
        "classes": next((list(names) for names in named if len(names) == count), numbers),
        "tile_px": asked["tile_px"] or config.get("tile_px") or [*scales, 640][0],
        "cap": cap,
        "notes": notes,
    }
    floats = reading.get("to_float32", False)
    prepare = Compose([{"type": "mmdet.LoadImageFromNDArray", "to_float32": floats}, *steps])
    return model.to(asked["device"]).eval(), prepare, facts


def serve() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever the libraries print goes to the log
    requests = sys.stdin.buffer
    model, prepare, facts = load(json.loads(requests.readline()))
    print(json.dumps(facts), file=replies, flush=True)

    import numpy as np
    import torch
    from mmengine.dataset import pseudo_collate

    while line := requests.readline():
        batch = []
        for rows, columns, bands in json.loads(line):
            rgb = np.frombuffer(requests.read(rows * columns * bands), np.uint8)
            # Padded to a whole tile, so that the config's resizing has one scale for all.
            side = max(facts["tile_px"], rows, columns)
            bgr = np.full((side, side, bands), PAD_VALUE, np.uint8)
            bgr[:rows, :columns] = rgb.reshape(rows, columns, bands)[..., ::-1]
            batch.append(prepare({"img": bgr, "img_id": 0}))
        with torch.no_grad():
            results = [sample.pred_instances for sample in model.test_step(pseudo_collate(batch))]
        tables = [torch.column_stack([r.bboxes, r.scores, r.labels]).tolist() for r in results]
        print(json.dumps(tables), file=replies, flush=True)


if __name__ == "__main__":
    serve()

import pickle
import subprocess
import sys

import numpy as np
import pytest

from skytally.errors import MissingBackendError, ModelError

from .red_models import BLUE, RED, crowd, load_on_scene_pixels, picture

# A RetinaNet as users write one, cap and pretrained URL included, on a backbone that sees red.
CONFIG = """
custom_imports = dict(imports=["red_backbone"])
model = dict(
    type="RetinaNet",
    data_preprocessor=dict(type="DetDataPreprocessor", bgr_to_rgb=True),
    backbone=dict(type="Red", init_cfg=dict(type="Pretrained", checkpoint="torchvision://resnet50")),
    neck=None,
    bbox_head=dict(
        type="RetinaHead", num_classes=1, in_channels=1, feat_channels=1, stacked_convs=0,
        anchor_generator=dict(
            type="AnchorGenerator", scales=[2], ratios=[1.0], strides=[8], center_offset=0.5
        ),
        loss_cls=dict(type="FocalLoss", use_sigmoid=True),
    ),
    test_cfg=dict(
        nms_pre=200, score_thr=0.05, nms=dict(type="nms", iou_threshold=0.5), max_per_img=100
    ),
)
test_dataloader = dict(dataset=dict(pipeline=[
    dict(type="LoadImageFromFile"),
    dict(type="Resize", scale=(1333, 640), keep_ratio=True),
    dict(type="LoadAnnotations", with_bbox=True),
    dict(type="PackDetInputs"),
]))
"""
BACKBONE = """
import torch
from mmdet.registry import MODELS
from mmengine.model import BaseModule

@MODELS.register_module()
class Red(BaseModule):
    def forward(self, image):
        return (torch.nn.functional.max_pool2d(image[:, :1] - image[:, 2:], 8) / 255,)
"""
WEIGHTS = """
import torch
scores = torch.zeros(1, 1, 3, 3)
scores[0, 0, 1, 1] = 10
state = {
    "bbox_head.retina_cls.weight": scores, "bbox_head.retina_cls.bias": torch.tensor([-8.0]),
    "bbox_head.retina_reg.weight": torch.zeros(4, 1, 3, 3),
    "bbox_head.retina_reg.bias": torch.zeros(4),
}
torch.save({"state_dict": state, "meta": {"dataset_meta": {"classes": ["car"]}}}, "red.pth")
"""


def test_a_missing_environment_names_the_command(tmp_path, monkeypatch):
    (tmp_path / "m.pth").touch()
    (tmp_path / "m.py").touch()
    for python in (tmp_path / "nowhere", sys.executable):
        monkeypatch.setenv("SKYTALLY_MMDET_PYTHON", str(python))
        with pytest.raises(MissingBackendError, match="micromamba create"):
            load_on_scene_pixels(tmp_path / "m.pth")


@pytest.mark.slow
def test_mmdetection_finds_the_red_car_and_passes_its_cap(mmdet, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "code").mkdir()
    (tmp_path / "code/config.py").write_text(CONFIG)
    (tmp_path / "code/red_backbone.py").write_text(BACKBONE)
    subprocess.run([mmdet, "-c", WEIGHTS], check=True)
    detector = pickle.loads(pickle.dumps(load_on_scene_pixels("code/config.py,red.pth")))
    spots = [(100, 50, RED), (200, 100, BLUE)]
    one, many = detector([picture(spots, 500, 300), picture(crowd(400))])
    np.testing.assert_allclose(one.xyxy, [[92, 44, 108, 60]], atol=0.1)
    assert (one.classes, len(many)) == (("car",), 400)

    detector._worker.kill()
    with pytest.raises(ModelError, match="stopped"):
        detector([picture([])])
    (tmp_path / "code/config.py").write_text(CONFIG.replace("num_classes=1", "num_classes=3"))
    with pytest.raises(ModelError, match="does not fit"):
        load_on_scene_pixels("code/config.py,red.pth")


STOCK = """
import shutil, sys, torch, mmdet
from mmdet.registry import MODELS
from mmdet.utils import register_all_modules
from mmengine import Config
register_all_modules()
config = Config.fromfile(f"{mmdet.__path__[0]}/.mim/configs/{sys.argv[1]}")
config.dump("stock.py")
model = MODELS.build(config.model)
if hasattr(model, "rpn_head"):
    model.rpn_head.init_weights()
torch.save(model.state_dict(), "stock.pth")
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "cap"),
    [
        ("sparse_rcnn/sparse-rcnn_r50_fpn_1x_coco.py", 80),
        ("centernet/centernet_r18_8xb16-crop512-140e_coco.py", 1600),
    ],
)
def test_other_stock_designs_run_and_declare_their_caps(mmdet, tmp_path, config, cap):
    subprocess.run([mmdet, "-c", STOCK, config], check=True, cwd=tmp_path)
    detector = load_on_scene_pixels(tmp_path / "stock.pth", classes="all", tile_px=256, gsd_m=0.3)
    assert detector.spec.max_detections == cap
    assert len(detector([picture([], 256, 256)])) == 1

"""Other backbones, as tiny random ViTs whose oracle is timm's own forward pass."""

import json
import re
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import timm
import torch
from huggingface_hub import errors as hub_errors
from safetensors.torch import load_file, save_file
from timm.layers import SwiGLUPacked

import napari_pluto as pluto
from faulty_device import Heard
from made import tissue
from napari_pluto.analysis.embed.analysis import Embed
from napari_pluto.errors import ModelError
from napari_pluto.models.backbone import files
from napari_pluto.models.backbone.checkpoint import read_checkpoint
from napari_pluto.models.backbone.embedding_settings import EmbeddingSettings, backbone_identity
from napari_pluto.models.backbone.encoder.encoder import load_encoder
from napari_pluto.models.backbone.starting_weights import REPOSITORY, find_backbone_file
from napari_pluto.models.cards import find_head
from napari_pluto.models.runtime import fallback
from napari_pluto.progress import SILENT
from napari_pluto.project.project import store_for
from napari_pluto.slide.opening import array_slide

PLAIN = "vit_small_patch16_224"
TINY = {"img_size": 32, "patch_size": 8, "embed_dim": 48, "depth": 2, "num_heads": 3}
MEAN, STD = [0.7, 0.55, 0.7], [0.2, 0.3, 0.15]
PIXELS = np.stack([tissue(32), tissue(200)[:32, :32]])
SWIGLU = {"mlp_layer": SwiGLUPacked, "act_layer": torch.nn.SiLU, "mlp_ratio": 5.3375, "init_values": 1.0}


@pytest.fixture(autouse=True)
def float32(monkeypatch):
    monkeypatch.setattr(fallback, "fastest_dtype", lambda device: torch.float32)
    monkeypatch.setattr(fallback, "gains_from_int8", lambda device: False)


def random_vit(architecture=PLAIN, **arguments):
    torch.manual_seed(0)
    vit = timm.create_model(architecture, **TINY | arguments).eval().requires_grad_(False)
    for parameter in vit.parameters():
        parameter += 0.1 * torch.randn_like(parameter)
    return vit


def timm_config(architecture=PLAIN, **arguments):
    return {"architecture": architecture, "model_args": TINY | arguments, "pretrained_cfg": {"mean": MEAN, "std": STD}}


def write_folder(folder, weights, config, preprocessor=None):
    folder.mkdir(exist_ok=True)
    save_file({name: tensor.clone() for name, tensor in weights.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    if preprocessor:
        (folder / "preprocessor_config.json").write_text(json.dumps(preprocessor))
    return folder


@pytest.fixture
def folder(tmp_path):
    return write_folder(tmp_path / "vit", random_vit().state_dict(), timm_config())


def embed(backbone, **fields):
    return load_encoder(EmbeddingSettings(backbone=backbone, **{"tile_size": 32} | fields), "cpu").embed(PIXELS)


def assert_matches(found, vit, mean=MEAN, std=STD, atol=1e-3):
    tokens = vit.forward_features(torch.tensor((PIXELS / 255 - mean) / std).float().permute(0, 3, 1, 2))
    first = tokens[:, 0] if vit.cls_token is not None else vit.forward_head(tokens, pre_logits=True)
    np.testing.assert_allclose(found, torch.cat([first, tokens[:, vit.num_prefix_tokens :].mean(1)], 1), atol=atol)


@pytest.mark.parametrize(
    ("architecture", "unstated"),
    [
        pytest.param(PLAIN, {}, id="Lunit"),
        pytest.param("vit_large_patch16_224", {"init_values": 1.0}, id="UNI"),
        pytest.param("vit_giant_patch14_224", SWIGLU | {"reg_tokens": 8, "no_embed_class": True}, id="UNI2"),
        pytest.param("vit_huge_patch14_224", SWIGLU | {"reg_tokens": 4}, id="Virchow2"),
        ("vit_giant_patch14_reg4_dinov2", {}),
        ("vit_base_patch16_clip_quickgelu_224", {}),
        ("vit_base_patch16_siglip_224", {}),
        ("vit_medium_patch16_gap_256", {}),
        ("vit_relpos_small_patch16_224", {}),
        ("deit_tiny_distilled_patch16_224", {}),
        ("vit_small_patch16_dinov3", {}),
    ],
)
def test_a_timm_folder_matches_timm(tmp_path, architecture, unstated):
    vit = random_vit(architecture, **unstated)
    assert_matches(embed(write_folder(tmp_path / "vit", vit.state_dict(), timm_config(architecture))), vit)


def as_transformers(vit, kind):
    is_dinov2 = kind != "vit"
    names = {
        "^patch_embed.proj": "embeddings.patch_embeddings.projection",
        "^pos_embed": "embeddings.position_embeddings",
        "^cls_token": "embeddings.cls_token",
        "^reg_token": "embeddings.register_tokens",
        "^norm": "layernorm",
        "^blocks": "encoder.layer",
        "attn.proj": "attention.output.dense",
        r"ls(\d).gamma": r"layer_scale\1.lambda1",
    }
    if not is_dinov2:
        names |= {"norm1": "layernorm_before", "norm2": "layernorm_after"}
        names |= {"mlp.fc1": "intermediate.dense", "mlp.fc2": "output.dense", "^": "vit.", "^vit.head": "classifier"}
    elif vit.num_reg_tokens:
        names |= {"fc1": "weights_in", "fc2": "weights_out"}
    weights, stored = {}, vit.state_dict()
    if vit.num_reg_tokens:
        stored["pos_embed"] = torch.cat([torch.ones_like(vit.cls_token), vit.pos_embed], dim=1)
        stored["cls_token"] = vit.cls_token - 1
    for name, tensor in stored.items():
        for pattern, replacement in names.items():
            name = re.sub(pattern, replacement, name)
        if "qkv" in name:
            for part, chunk in zip(("query", "key", "value"), tensor.chunk(3), strict=True):
                weights[name.replace("attn.qkv", f"attention.attention.{part}")] = chunk
        else:
            weights[name] = tensor
    return weights


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        ("vit", {}),
        ("dinov2", {"init_values": 1.0}),
        ("dinov2_with_registers", SWIGLU | {"reg_tokens": 4, "no_embed_class": True}),
    ],
)
def test_a_transformers_folder_matches_timm(tmp_path, kind, arguments):
    vit = random_vit(**arguments)
    config = {"model_type": kind, "num_hidden_layers": 2, "num_attention_heads": 3}
    config["use_swiglu_ffn"] = "mlp_layer" in arguments
    folder = write_folder(tmp_path / "vit", as_transformers(vit, kind), config, {"image_mean": MEAN, "image_std": STD})
    assert_matches(embed(folder), vit)
    (folder / "preprocessor_config.json").write_text('{"do_normalize": false}')
    assert_matches(embed(folder / "model.safetensors"), vit, 0, 1)


def test_other_tile_and_patch_sizes_are_resized_as_timm_does(tmp_path):
    vit = random_vit(img_size=64)
    folder = write_folder(tmp_path / "vit", vit.state_dict(), timm_config(img_size=64))
    kernel = timm.layers.resample_patch_embed(vit.patch_embed.proj.weight, [16, 16], interpolation="bilinear")
    vit.set_input_size((32, 32), (16, 16))
    vit.requires_grad_(False).patch_embed.proj.weight.copy_(kernel)
    assert_matches(embed(folder, patch_size=16), vit)
    with pytest.raises(ModelError, match="36 px cannot be cut into patches of 8"):
        embed(folder, tile_size=36)
    with pytest.raises(ModelError, match="has 2 blocks"):
        embed(folder, depth=3)


def test_one_file_can_carry_its_own_configuration(tmp_path):
    vit, path = random_vit(), tmp_path / "backbone.safetensors"
    save_file(vit.state_dict(), path, {files.CONFIG_KEY: json.dumps(timm_config() | {"format_version": 1})})
    assert_matches(embed(path), vit)
    save_file(vit.state_dict(), path, {files.CONFIG_KEY: json.dumps(timm_config() | {"format_version": 3})})
    with pytest.raises(ModelError, match="newer napari-pluto"):
        embed(path)


def test_a_bare_file_says_what_was_assumed(tmp_path):
    vit, path = random_vit(embed_dim=192), tmp_path / "bare.safetensors"
    save_file(vit.state_dict(), path)
    with pytest.warns(UserWarning, match="ImageNet's mean"):
        assert_matches(embed(path), vit, timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)
    save_file(random_vit().state_dict(), path)
    with pytest.raises(ModelError, match="attention heads"):
        embed(path)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_bare_copy_of_the_starting_backbone_is_that_backbone(tmp_path):
    copy = shutil.copy(find_backbone_file(), tmp_path / "copy.safetensors")
    np.testing.assert_allclose(embed(copy, patch_size=16), embed(REPOSITORY), atol=1e-4)


def test_shards_and_pytorch_tensors_load_but_other_pickles_do_not(folder):
    expected, weights = embed(folder), load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    torch.save(weights, folder / "pytorch_model.bin")
    np.testing.assert_array_equal(embed(folder), expected)
    torch.save(weights | {"origin": Path("elsewhere")}, folder / "pytorch_model.bin")
    with pytest.raises(ModelError, match="more than tensors"):
        embed(folder)
    with pytest.raises(ModelError, match="save_file"):
        embed((folder / "pytorch_model.bin").rename(folder / "teacher.pth"))
    shards = {name: f"model-{number % 2}.safetensors" for number, name in enumerate(weights)}
    for shard in set(shards.values()):
        save_file({name: tensor for name, tensor in weights.items() if shards[name] == shard}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    np.testing.assert_array_equal(embed(folder), expected)


def test_identity_follows_weights_and_normalisation_but_not_place(folder, tmp_path):
    first = backbone_identity(str(folder))
    assert backbone_identity(str(shutil.copytree(folder, tmp_path / "moved"))) == first
    (folder / "config.json").write_text(json.dumps(timm_config() | {"pretrained_cfg": {"mean": STD, "std": STD}}))
    weights = random_vit().state_dict()
    weights["blocks.1.mlp.fc1.weight"][90, 20] += 1
    changed = write_folder(tmp_path / "changed", weights, timm_config())
    assert len({first, backbone_identity(str(folder)), backbone_identity(str(changed))}) == 3


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("cut", "damaged"),
        ("nan", "not numbers"),
        ("lost layer", "blocks.1.norm2.bias"),
        ("no weights", "no model.safetensors"),
        ("{", "cannot be read"),
        ("[]", "cannot be read"),
        ('{"model_type": "bert"}', "not a plain ViT"),
        ('{"architecture": "resnet50"}', "not a plain ViT"),
        ('{"architecture": "vit_of_the_future"}', "Upgrade timm"),
        (json.dumps(timm_config(depth=3)), "2 blocks"),
        (json.dumps(timm_config(num_heads=5)), "damaged"),
        (json.dumps(timm_config(checkpoint_path="other.pth")), "damaged"),
        (json.dumps(timm_config() | {"pretrained_cfg": {"mean": MEAN, "std": [0, 0, 0]}}), "std"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_backbone_is_named_in_a_line(folder, fault, words):
    path, weights = folder / "model.safetensors", random_vit().state_dict()
    if fault == "cut":
        path.write_bytes(path.read_bytes()[:-100])
    elif fault == "nan":
        save_file(weights | {"norm.bias": weights["norm.bias"] * torch.nan}, path)
    elif fault == "lost layer":
        save_file({name: tensor for name, tensor in weights.items() if name != words}, path)
    elif fault == "no weights":
        path.unlink()
    else:
        (folder / "config.json").write_text(fault)
    with pytest.raises(ModelError, match=rf"^{re.escape(str(folder))}[^\n]*{words}[^\n]*$"):
        embed(folder)


def test_a_missing_file_and_a_head_are_no_backbones(tmp_path):
    with pytest.raises(ModelError, match="no backbone at"):
        embed(tmp_path / "gone.safetensors")
    with pytest.raises(ModelError, match="is a head"):
        embed(find_head("nuclei"))


def hub_error(kind):
    return kind("refused", response=Mock(headers={}))


def test_a_hub_id_fetches_only_configuration_and_weights(folder, monkeypatch):
    asked = set()

    def download(repository, file, **_):
        asked.add((repository, file))
        return str(folder / file)

    monkeypatch.setattr(files, "hf_hub_download", download)
    assert_matches(embed("vit_made_up.tag"), random_vit())
    assert asked == {("timm/vit_made_up.tag", "config.json"), ("timm/vit_made_up.tag", "model.safetensors")}
    assert backbone_identity("someone/made-up") == backbone_identity(str(folder))


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (hub_error(hub_errors.GatedRepoError), "is gated"),
        (hub_error(hub_errors.RepositoryNotFoundError), "Check the name"),
        (hub_error(hub_errors.RemoteEntryNotFoundError), "no config.json"),
        (ConnectionError(), "on another machine"),
    ],
)
def test_the_hubs_refusals_come_with_a_cure(monkeypatch, error, words):
    monkeypatch.setattr(files, "hf_hub_download", Mock(side_effect=error))
    with pytest.raises(ModelError, match=rf"^[^\n]*{words}[^\n]*$"):
        backbone_identity("someone/made-up")


def test_a_dinov2_that_states_no_normalisation_is_warned_of_unless_it_is_the_starting_weights(tmp_path):
    config = {"model_type": "dinov2", "num_hidden_layers": 2, "num_attention_heads": 3}
    weights, heard = as_transformers(random_vit(init_values=1.0), "dinov2"), Heard()
    read_checkpoint(str(write_folder(tmp_path / "stated", weights, config, {"image_mean": MEAN})), heard)
    read_checkpoint(str(shutil.copy(find_backbone_file(), tmp_path / "meta.safetensors")), heard)
    assert heard.warnings == []
    read_checkpoint(str(write_folder(tmp_path / "unstated", weights, config)), heard)
    assert "ImageNet's mean" in heard.warnings[0]


@pytest.mark.filterwarnings("ignore:.*ImageNet's mean")
def test_embed_assumes_no_normalisation_but_for_a_head_or_a_project_that_began_with_it(tmp_path):
    vit, config = (
        random_vit(init_values=1.0),
        {"model_type": "dinov2", "num_hidden_layers": 2, "num_attention_heads": 3},
    )
    folder = write_folder(tmp_path / "unstated", as_transformers(vit, "dinov2"), config)
    settings = EmbeddingSettings(backbone=folder, tile_size=32)
    first, second = (array_slide(pixels, 0.5, name) for pixels, name in zip(PIXELS, "ab", strict=True))

    def features(slide, out):
        return pluto.embed(slide, settings, out=tmp_path / out, tissue_only=False).features()

    with pytest.raises(ModelError, match=r"no preprocessor_config\.json.*image_mean"):
        features(first, "old")
    for_head = Embed.from_settings(settings, tissue_only=False, is_for_head=True)
    for_head.run(store_for(first, tmp_path / "old"), SILENT)
    assumed = np.concatenate([features(first, "old"), features(second, "old")])
    (folder / "preprocessor_config.json").write_text(json.dumps({"image_mean": MEAN, "image_std": STD}))
    stated = np.concatenate([features(first, "new"), features(second, "new")])
    assert_matches(assumed, vit, timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD, atol=5e-3)
    assert_matches(stated, vit, atol=5e-3)

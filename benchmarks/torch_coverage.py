"""Which of timm's families compile whole with backend="cenote", and match eager?

    python benchmarks/torch_coverage.py        # a small model of each, in about ten minutes
    python benchmarks/torch_coverage.py levit_128s --mode infer

"Whole" is one graph in which no op is left to PyTorch. A difference is the norm of the error over
that of eager's answer, and must be under 1e-4 for the output, the buffers and the gradients. Where
rounding flips a ReLU, float32 gradients differ by more than that between any two programs. So then
the step is repeated in float64, and must match to 1e-8.
"""

import argparse
import copy
import warnings

import torch
from torch_compile import create, flat

# A model, and the side of its input if it takes none as small as 64.
FAMILIES = {
    **dict.fromkeys(
        (
            *("resnet10t", "mobilenetv3_small_050", "tinynet_e", "regnety_002", "ghostnet_050"),
            *("convnext_atto", "densenet121", "dla46_c", "dpn48b", "cs3darknet_focus_s"),
            *("ese_vovnet19b_slim_dw", "hardcorenas_a", "hgnetv2_b0", "repghostnet_050"),
            *("res2net50_48w_2s", "resnest14d", "rexnet_100", "selecsls42", "legacy_seresnet18"),
            *("skresnet18", "starnet_s050", "fasternet_t0", "inception_next_atto", "nf_regnet_b0"),
            *(
                "repvgg_a0",
                "vgg11_bn",
                "xception41",
                "resnetv2_18",
                "poolformer_s12",
                "repvit_m0_9",
            ),
            *(
                "mobilevit_xxs",
                "edgenext_xx_small",
                "efficientvit_b0",
                "pvt_v2_b0",
                "swiftformer_xs",
            ),
            *("focalnet_tiny_srf", "mambaout_femto"),
        ),
        64,
    ),
    "inception_v3": 192,  # batch norm over its last map of 1×1 would magnify any rounding
    **dict.fromkeys(("vit_tiny_patch16_224", "swin_tiny_patch4_window7_224", "levit_128s"), 224),
    "mixer_s32_224": 224,
}


def results(net, forward, images) -> list[torch.Tensor]:
    """The output, the buffers and the gradients."""
    torch.manual_seed(0)
    with torch.set_grad_enabled(net.training):
        y = forward(images)
    if net.training:
        torch.nn.functional.cross_entropy(y, torch.arange(len(y))).backward()
    gradients = (p.grad for p in net.parameters() if p.grad is not None)
    return [flat([y]), flat(b for b in net.buffers() if b.is_floating_point()), flat(gradients)]


def unsettle(net) -> None:
    """Weights and scales that start at or near 0 would hide what comes before them."""
    with torch.no_grad():
        for p in net.parameters():
            p.add_(torch.rand_like(p) * 0.2 * (p.squeeze().ndim <= 1 or not p.any()))


def differences(name: str, training: bool, dtype: torch.dtype) -> list[float]:
    torch.compiler.reset()
    net, side = create(f"timm/{name}").train(training).to(dtype), FAMILIES.get(name, 224)
    unsettle(net)
    images, twin = torch.randn(4 if side < 224 else 2, 3, side, side).to(dtype), copy.deepcopy(net)
    found = results(net, torch.compile(net, backend="cenote", fullgraph=True), images)
    pairs = zip(found, results(twin, twin, images), strict=True)
    return [float((ours - eager).norm() / (eager.norm() + 1e-30)) for ours, eager in pairs]


def verdict(name: str, training: bool) -> str:
    try:
        *forward, backward = errors = differences(name, training, torch.float32)
        if max(forward) <= 1e-4 < backward:
            exact = max(differences(name, training, torch.float64))
            word = "matches" if exact <= 1e-8 else "DIFFERS"
            return f"{word} ({backward:.0e}; in float64 {exact:.0e})"
    except Exception as error:
        return "FAILS: " + " ".join(str(error).split())[:300]
    return f"{'matches' if all(e <= 1e-4 for e in errors) else 'DIFFERS'} ({max(errors):.0e})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="timm's names")
    parser.add_argument("--mode", choices=["infer", "train"], help="by default both")
    options = parser.parse_args()
    warnings.filterwarnings("error", "cenote")
    names, passed = options.names or FAMILIES, 0
    for name in names:
        modes = [options.mode] if options.mode else ["infer", "train"]
        verdicts = {mode: verdict(name, mode == "train") for mode in modes}
        passed += all(text.startswith("matches") for text in verdicts.values())
        print(f"{name:30}", *(f"{mode}: {text}" for mode, text in verdicts.items()), flush=True)
    print(f"{passed} of {len(names)} compile whole and match")


if __name__ == "__main__":
    main()

"""Which of timm's families compile whole with backend="cenote", and match eager?

    python benchmarks/torch_coverage.py        # a small model of each, in about ten minutes
    python benchmarks/torch_coverage.py levit_128s --mode infer

"Whole" is one graph in which no op is left to PyTorch. A difference is the norm of the error over
that of the answer, which eager gives in float64. It passes if it is under 1e-4, or under ten times
eager's own in float32: gradients through batch norm at a small batch are that noisy.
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
    "inception_v3": 96,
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
    """Scales that start at or near 0 would hide their blocks."""
    with torch.no_grad():
        for p in net.parameters():
            p.add_(torch.rand_like(p) * 0.2 * (p.squeeze().ndim <= 1))


def verdict(name: str, training: bool) -> str:
    torch.compiler.reset()
    net, side = create(f"timm/{name}").train(training), FAMILIES.get(name, 224)
    unsettle(net)
    images = torch.randn(4 if side < 224 else 2, 3, side, side)
    single, double = copy.deepcopy(net), copy.deepcopy(net).double()
    try:
        found = results(net, torch.compile(net, backend="cenote", fullgraph=True), images)
    except Exception as error:
        return "FAILS: " + " ".join(str(error).split())[:300]
    trios = found, results(single, single, images), results(double, double, images.double())
    errors = [
        [float((y - exact).norm() / (exact.norm() + 1e-30)) for y in (ours, eager)]
        for ours, eager, exact in zip(*trios, strict=True)
    ]
    word = "matches" if all(ours <= max(1e-4, 10 * eager) for ours, eager in errors) else "DIFFERS"
    ours, eager = max(errors)
    return f"{word} ({ours:.0e}, eager {eager:.0e})"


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

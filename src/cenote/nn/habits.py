"""Names in `torch.nn` that are spelled otherwise here."""

NN = {
    **dict.fromkeys(("ParameterDict", "ParameterList"), "a plain dict or list of nn.Parameter"),
    **{
        f"{kind}Pad{rank}d": f"cenote.pad with mode={mode!r}, or a convolution's padding_mode="
        for kind, mode in {
            "Circular": "wrap",
            "Constant": "constant",
            "Reflection": "reflect",
            "Replication": "edge",
            "Zero": "constant",
        }.items()
        for rank in (1, 2, 3)
    },
    "Dropout1d": "nn.functional.dropout2d(x.unsqueeze(1), p, training).squeeze(1)",
    "Embedding": "weight[indices], with an nn.Parameter as the weight",
    "Hardtanh": "x.clamp(min, max)",
    "HuberLoss": "delta * nn.smooth_l1_loss(x, target, beta=delta)",
    "KLDivLoss": "target * (target.log() - x), summed",
    "Softmax2d": "nn.Softmax(), since channels are last",
    "Unflatten": "x.reshape(shape)",
    "UpsamplingBilinear2d": "nn.Upsample(mode='bilinear', align_corners=True)",
    "UpsamplingNearest2d": "nn.Upsample",
    "utils": "cenote.optim.clip_grad_norm_ and cenote.optim.clip_grad_value_",
}
FUNCTIONAL = {
    **{f"lp_pool{rank}d": f"nn.LPPool{rank}d" for rank in (1, 2, 3)},
    **dict.fromkeys(("upsample", "upsample_bilinear", "upsample_nearest"), "interpolate"),
    "embedding": "weight[indices]",
    "hardtanh": NN["Hardtanh"],
    "huber_loss": NN["HuberLoss"],
    "kl_div": NN["KLDivLoss"],
    "logsigmoid": "-softplus(-x)",
    "normalize": "x / x.square().sum(-1, keepdim=True).sqrt().clamp(min=eps)",
}
MODULE = {
    "cpu": "module.to('cpu')",
    "cuda": "module.to('gpu')",
    "double": "module.astype('float64')",
    "float": "module.astype('float32')",
    "get_submodule": "dict(module.named_modules())[path]",
    "half": "module.astype('float16')",
    "register_parameter": "setattr(module, name, parameter)",
}

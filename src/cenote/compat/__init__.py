"""Each framework's pooling, with its own names, defaults, layout and refusals.

    cenote.compat.torch.max_pool2d(x, kernel_size=3, stride=2, ceil_mode=True)
    cenote.compat.keras.AveragePooling2D(3, strides=2, padding="same")(x)

Arrays in give arrays out, and Tensors give Tensors. No framework is imported: every function only
translates its arguments to cenote's one window. Each module loads on first use.
"""

from typing import TYPE_CHECKING, Any

from cenote.support.importing import import_in_turn as _import_in_turn

__all__ = [
    "caffe",
    "darknet",
    "flax",
    "keras",
    "mlx",
    "mxnet",
    "onnx",
    "paddle",
    "qualia",
    "tensorflow",
    "torch",
]

if TYPE_CHECKING:
    from cenote.compat import (
        caffe,
        darknet,
        flax,
        keras,
        mlx,
        mxnet,
        onnx,
        paddle,
        qualia,
        tensorflow,
        torch,
    )
else:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(
                f"module 'cenote.compat' has no attribute {name!r}; it has {', '.join(__all__)}"
            )
        return _import_in_turn(f"cenote.compat.{name}")

    def __dir__() -> list[str]:
        return __all__

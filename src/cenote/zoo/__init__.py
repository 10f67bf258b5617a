"""Well-known image classifiers, their pretrained weights, and photos made ready for them.

`SAMPLE_PHOTO` is the path of the photo of a cat that comes with cenote.
"""

from cenote.support.importing import lazily as _lazily

__getattr__, __dir__ = _lazily(__name__, {})

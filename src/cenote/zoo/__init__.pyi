from cenote.zoo.catalog import names as names
from cenote.zoo.creation import create as create
from cenote.zoo.photos import SAMPLE_PHOTO as SAMPLE_PHOTO
from cenote.zoo.photos import imagenet_labels as imagenet_labels
from cenote.zoo.photos import preprocess as preprocess

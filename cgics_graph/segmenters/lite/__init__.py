"""The `lite` back end: small ungated models in place of SAM3."""

# The models are named here so that choosing a back end does not import transformers, which
# two threads cannot do at once.
DETECTOR = "facebook/detr-resnet-50"
FEATURES = "facebook/dinov2-small"
OUTLINER = "facebook/sam2.1-hiera-tiny"
WORDS = "sentence-transformers/all-MiniLM-L6-v2"
MATCHER = "google/siglip2-base-patch16-224"
NAMES = (DETECTOR, FEATURES, OUTLINER, WORDS, MATCHER)

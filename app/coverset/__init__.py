"""Sets of diagnoses for pathology images, with a coverage guarantee for every class."""

import os

__version__ = "0.1.0"

# These libraries read their switches on import, so this has to come first.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

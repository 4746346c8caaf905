"""The small real models that slow tests load."""

import pytest


def downloaded(repository):
    """Put a model into Hugging Face's cache, or skip the test. All else runs offline."""
    import huggingface_hub

    files = {"allow_patterns": ["*.json", "vocab.txt", "model.safetensors"]}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        try:
            huggingface_hub.snapshot_download(
                repository, ignore_patterns=["*/*/*", "onnx/*"], **files
            )
        except Exception as error:
            pytest.skip(f"{repository} cannot be downloaded: {error!r:.100}")
    return repository

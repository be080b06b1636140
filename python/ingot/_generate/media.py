"""Turns images and recordings into a model's inputs, with the checkpoint's own processor. This needs transformers."""

import math
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from ingot._errors import Error

Floats = npt.NDArray[np.float32]


def _read_image(source: Any) -> Any:
    from PIL import Image, ImageOps

    if isinstance(source, np.ndarray):
        source = Image.fromarray(source)
    if not isinstance(source, Image.Image):
        try:
            with Image.open(source) as file:
                source = ImageOps.exif_transpose(file)
        except (OSError, Image.DecompressionBombError) as error:
            raise Error(f"can't read the image {source}: {getattr(error, 'strerror', None) or error}") from error
    if source.mode.startswith("I;16"):
        source = Image.fromarray((np.asarray(source) >> 8).astype(np.uint8))
    # What is transparent shows as white, as it does on a page.
    return Image.alpha_composite(Image.new("RGBA", source.size, "white"), source.convert("RGBA")).convert("RGB")


def _read_audio(source: Any, rate: int) -> Floats:
    if not isinstance(source, str | os.PathLike):
        samples = np.asarray(source)
        if samples.ndim != 1 or samples.dtype.kind != "f":
            raise Error(f"a recording is a file, or one axis of floats from -1 to 1 at {rate} samples a second")
        return samples.astype(np.float32)
    import scipy.signal
    import soundfile

    try:
        with Path(source).open("rb") as file:
            channels, own_rate = soundfile.read(file, dtype="float32", always_2d=True)
    except (OSError, soundfile.LibsndfileError) as error:
        reason = error.strerror if isinstance(error, OSError) else error.error_string
        raise Error(f"can't read the recording {source}: {reason}") from error
    common = math.gcd(rate, own_rate)
    return np.asarray(scipy.signal.resample_poly(channels.mean(1), rate // common, own_rate // common), np.float32)


class Media:
    """`loader` is the Auto class of transformers for the method that will be called."""

    def __init__(self, files: Mapping[str, str], loader: str) -> None:
        import transformers

        with tempfile.TemporaryDirectory(prefix="ingot-") as folder:
            for name, text in files.items():
                Path(folder, name).write_text(text, encoding="utf-8")
            try:
                self._processor = getattr(transformers, loader).from_pretrained(folder, trust_remote_code=False)
            except (OSError, ValueError) as error:
                raise Error(f"transformers can't load the package's processor: {error}") from error

    def features(self, audio: Any) -> Floats:
        extractor = self._processor
        rate = extractor.sampling_rate
        samples = _read_audio(audio, rate)
        if not len(samples):
            raise Error("the recording is empty")
        # The extractor would drop the rest without a word.
        if len(samples) > (most := getattr(extractor, "n_samples", len(samples))):
            raise Error(
                f"the recording lasts {len(samples) / rate:.1f} s, but this model hears {most / rate:g} s at a time; "
                "cut it into parts"
            )
        inputs = extractor(samples, sampling_rate=rate, return_tensors="np")
        return np.asarray(inputs[extractor.model_input_names[0]], np.float32)

    def pixels(self, image: Any) -> Floats:
        return np.asarray(self._processor([_read_image(image)])["pixel_values"], np.float32)

    def tokens_and_tiles(self, text: str, images: Sequence[Any], add_special_tokens: bool) -> tuple[list[int], Floats]:
        """The processor gives each image's place in the text as many tokens as the image's tiles take."""
        try:
            inputs = self._processor(
                text=[text], images=[[_read_image(image) for image in images]], add_special_tokens=add_special_tokens
            )
        except ValueError as error:
            raise Error(f"the model's processor refuses the prompt: {error}") from error
        if not np.all(np.asarray(inputs.get("pixel_attention_mask", True))):
            raise Error("the model's processor has padded an image, but the engine takes only whole tiles")
        return [int(token) for token in inputs["input_ids"][0]], np.asarray(inputs["pixel_values"], np.float32)

    @property
    def image_marker(self) -> str:
        return str(getattr(self._processor, "image_token", ""))

"""Tiny seeded models of each kind give the greedy tokens of transformers."""

import importlib.util

import numpy as np
import pytest
import torch
from PIL import Image

import ingot
from generation import checkpoints

PROMPTS = [np.random.default_rng(length).integers(60, checkpoints.VOCABULARY, length).tolist() for length in (1, 13)]


def needs(module):
    return pytest.mark.skipif(importlib.util.find_spec(module) is None, reason=f"needs {module}")


@pytest.mark.parametrize(
    ("family", "rows"), [(checkpoints.qwen3, 2), (checkpoints.gemma2, 1), (checkpoints.gemma3, 2), (checkpoints.t5, 2)]
)
def test_text(build, arch, family, rows):
    built = build(family, arch, f"--max-batch={rows}")
    generator = ingot.Generator.load(built.package)
    for prompts in (PROMPTS[:rows], PROMPTS[::-1][:rows], PROMPTS[1:]):
        answers = generator.generate_batch(prompts, max_new_tokens=16)
        assert [answer.tokens for answer in answers] == [built.greedy(prompt, 16) for prompt in prompts]
    assert len(set(answers[0].tokens)) > 2, "so dull an answer shows little"


def tone(hertz, rate=16000):
    return (0.4 * np.sin(2 * np.pi * hertz * np.arange(rate * 3 // 4) / rate)).astype(np.float32)


@pytest.fixture
def whisper(build, arch):
    return build(checkpoints.whisper, arch, "--max-batch=2")


def test_speech_with_its_forced_and_suppressed_tokens(whisper):
    def due(samples, **options):
        features = whisper.processor(samples, sampling_rate=16000, return_tensors="pt").input_features
        return whisper.model.generate(features, max_new_tokens=10, **options)[0].tolist()

    generator, recordings = ingot.Generator.load(whisper.root), [tone(200), tone(3000)]
    answers = generator.generate_batch(["", ""], audio=recordings, max_new_tokens=10)
    assert [answer.tokens for answer in answers] == [due(samples) for samples in recordings]
    for language in ("de", "fr"):
        answer = generator.generate(f"<|{language}|>", audio=tone(200), max_new_tokens=10)
        assert answer.tokens == due(tone(200), language=language)
    for prompt, audio, words in [
        ("", np.zeros(16001, np.float32), "hears 1 s at a time"),
        ("", None, "needs one recording"),
        ("Transcribe this", tone(200), "takes no instructions"),
    ]:
        with pytest.raises(ingot.Error, match=words):
            generator.generate(prompt, audio=audio)


@needs("soundfile")
def test_a_recording_is_mixed_down_and_resampled(tmp_path):
    import soundfile

    from ingot._generate.media import _read_audio

    soundfile.write(tmp_path / "stereo.wav", np.stack([2 * tone(440, 44100), 0 * tone(440, 44100)], 1), 44100, "PCM_24")
    np.testing.assert_allclose(_read_audio(tmp_path / "stereo.wav", 16000)[50:-50], tone(440)[50:-50], atol=2e-3)
    (tmp_path / "notes.wav").write_text("no sound")
    with pytest.raises(ingot.Error, match=r"can't read the recording .*notes\.wav"):
        _read_audio(tmp_path / "notes.wav", 16000)


@needs("num2words")
def test_images_are_cached_by_their_content(build, arch, tmp_path):
    built = build(checkpoints.smolvlm, arch, max_tokens=128)
    generator = ingot.Generator.load(built.root)
    cached = []
    for seed, question in ((0, "What?"), (0, "Who?"), (1, "Who?")):
        image = Image.fromarray(np.random.default_rng(seed).integers(256, size=(12, 30, 3), dtype=np.uint8))
        image.save(tmp_path / "photo.png")
        messages = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": question}]}]
        text = built.processor.apply_chat_template(messages, add_generation_prompt=True)
        inputs = built.processor(text=text, images=[image], return_tensors="pt")
        assert inputs["pixel_values"].shape[1] > 1, "the image must make several tiles"
        with torch.no_grad():
            due = built.model.generate(**inputs, max_new_tokens=10)[0, inputs["input_ids"].shape[1] :].tolist()
        answer = generator.generate(question, images=tmp_path / "photo.png", max_new_tokens=10)
        assert answer.tokens == due
        cached.append(answer.cached_tokens > answer.prompt_tokens - 10)
    assert cached == [False, True, False]
    assert generator.generate(PROMPTS[1], max_new_tokens=10).tokens == built.greedy(PROMPTS[1], 10)

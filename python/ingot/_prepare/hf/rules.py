"""What a checkpoint's generation_config asks of each token that is drawn."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from transformers import PreTrainedModel

from ingot._prepare.errors import PrepareError
from ingot._prepare.events import Events

# Each with the value at which it does nothing. These would change even the greedy tokens.
_REFUSED = {
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1,
    "exponential_decay_length_penalty": None,
    "guidance_scale": 1,
    "no_repeat_ngram_size": 0,
    "return_timestamps": False,
    "sequence_bias": None,
    "stop_strings": None,
    "watermarking_config": None,
}
_REFUSED_WITHOUT_ENCODER = {"forced_bos_token_id": None, "min_length": 0}
# These choose another search, or another way to thin out the distribution, or the last token of an answer that is cut.
_IGNORED = {
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
    "forced_eos_token_id": None,
    "min_p": 0,
    "num_beams": 1,
    "penalty_alpha": 0,
    "top_h": None,
    "typical_p": 1,
}
_USUAL_TOP_K = 50  # transformers takes this if a checkpoint samples and names none.


@dataclasses.dataclass(frozen=True)
class Rules:
    stop_tokens: Sequence[int] = ()
    decoder_start: int | None = None
    choices: Sequence[Sequence[int]] = ()
    """The tokens that each of the first steps chooses among, greedily."""
    prompt_steps: int = 0
    """So many of those steps complete the decoder's prompt, as Whisper's language does, and aren't in the answer."""
    banned: Sequence[int] = ()
    banned_first: Sequence[int] = ()
    """In the step that follows the choices."""
    min_steps: int = 0
    """No stop token comes before so many others."""
    repetition_penalty: float = 1
    temperature: float = 0
    top_k: int = 0
    top_p: float = 1


def _listed(tokens: int | Sequence[int] | None) -> list[int]:
    return [] if tokens is None else [tokens] if isinstance(tokens, int) else list(tokens)


def _in_use(config: Any, neutral: dict[str, Any]) -> list[str]:
    return [name for name, value in neutral.items() if getattr(config, name, None) not in (None, value)]


def _language_token(config: Any) -> int:
    from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

    name = str(config.language).lower()
    token = name if name in config.lang_to_id else f"<|{TO_LANGUAGE_CODE.get(name, name)}|>"
    if token not in config.lang_to_id:
        raise PrepareError(f"generation_config.json has the language {config.language!r}, which the model lacks")
    return int(config.lang_to_id[token])


def _decoder_prompt(model: PreTrainedModel) -> list[list[int]]:
    """The choices after the start token of a speech model: its language, its task, and that it gives no times."""
    config: Any = model.generation_config
    language, task = getattr(config, "language", None), getattr(config, "task", None)
    forced = getattr(config, "forced_decoder_ids", None) or getattr(model.config, "forced_decoder_ids", None)
    if language or task:
        tokens = [_language_token(config) if language else None]
        tokens += [config.task_to_id[task or "transcribe"]] if hasattr(config, "task_to_id") else []
    else:
        if [position for position, _ in forced or []] != list(range(1, len(forced or []) + 1)):
            raise PrepareError(f"forced_decoder_ids must give the positions from 1 on without a gap, but is {forced}")
        tokens = [token for _, token in forced or [(1, None)]]
    choices = [[token] for token in tokens if token is not None]
    if tokens[0] is None and (languages := getattr(config, "lang_to_id", None)):
        choices.insert(0, list(languages.values()))
    if (untimed := getattr(config, "no_timestamps_token_id", None)) is not None and choices[-1:] != [[untimed]]:
        choices.append([untimed])
    return choices


def read(model: PreTrainedModel, events: Events) -> Rules:
    config: Any = model.generation_config
    has_encoder = model.config.is_encoder_decoder
    refused = _in_use(config, _REFUSED if has_encoder else _REFUSED | _REFUSED_WITHOUT_ENCODER)
    bad_words = config.bad_words_ids or []
    if any(len(word) > 1 for word in bad_words):
        refused.append("bad_words_ids of several tokens")
    if refused:
        raise PrepareError(
            f"the checkpoint's generation_config asks for {', '.join(refused)}, which Ingot's generator can't do; "
            "to generate without that, remove it from generation_config.json in a copy of the checkpoint"
        )
    if ignored := _in_use(config, _IGNORED):
        events.note(f"the generator draws one token at a time, and ignores the checkpoint's {', '.join(ignored)}")

    stop_tokens = _listed(config.eos_token_id)
    prompt = _decoder_prompt(model) if has_encoder else []
    starts = _listed(config.decoder_start_token_id) or _listed(config.bos_token_id)
    if has_encoder and not starts:
        raise PrepareError("the checkpoint's generation_config has no decoder_start_token_id")
    rules = Rules(
        stop_tokens=stop_tokens,
        decoder_start=starts[0] if has_encoder else None,
        choices=prompt or ([] if config.forced_bos_token_id is None else [[config.forced_bos_token_id]]),
        prompt_steps=len(prompt),
        banned=[*_listed(config.suppress_tokens), *(word[0] for word in bad_words if word[0] not in stop_tokens)],
        banned_first=_listed(config.begin_suppress_tokens),
        min_steps=len(prompt) + config.min_new_tokens if config.min_new_tokens else (config.min_length or 1) - 1,
        repetition_penalty=config.repetition_penalty or 1,
    )
    if not config.do_sample:
        return rules
    return dataclasses.replace(
        rules,
        temperature=1 if config.temperature is None else config.temperature,
        top_k=_USUAL_TOP_K if config.top_k is None else config.top_k,
        top_p=config.top_p or 1,
    )
